/* Counts the occurrences of a pattern in one shard. */
#include <dandelion.h>

#include "count.h"

int dandelion_main(void) {
    dandelion_item shard = dandelion_input_item(0), given = dandelion_input_item(1);
    const char *pattern = given.data;
    size_t length = given.size;
    /* Bytes are compared as they are, so a pattern with a byte-order mark would match nothing. */
    if (length >= 3 && memcmp(pattern, "\xEF\xBB\xBF", 3) == 0) {
        dandelion_fail("the pattern is not plain text; save it as UTF-8 without a byte-order mark");
    }
    /* A pattern that comes from a file brings the end of its line along. */
    while (length > 0 && (pattern[length - 1] == '\n' || pattern[length - 1] == '\r')) length--;
    if (length == 0) dandelion_fail("the pattern is empty; give the text to count, such as ERROR");
    dandelion_output_number(0, (int64_t)count_occurrences(shard.data, shard.size, pattern, length));
    return 0;
}
