/* Counts the occurrences of a pattern in a log that do not overlap, by Knuth, Morris and Pratt. */
#include "text.h"

/*
 * How much of the pattern is matched after one more byte. `border[n]` is the length of the longest
 * proper prefix of the pattern's first n bytes that is also their suffix.
 */
static size_t advance(const char *pattern, const size_t *border, size_t matched, char next) {
    while (matched > 0 && pattern[matched] != next) matched = border[matched];
    return matched + (pattern[matched] == next);
}

int dandelion_main(void) {
    text log = input_bytes(0), pattern = input_text(1);
    /* A pattern that comes from a file brings the end of its line along. */
    while (length(pattern) > 0 && (pattern.end[-1] == '\n' || pattern.end[-1] == '\r')) pattern.end--;
    size_t size = length(pattern);
    if (size == 0) dandelion_fail("the pattern is empty; give the text to count, such as ERROR");

    size_t *border = dandelion_alloc((size + 1) * sizeof *border);
    for (size_t n = 1; n < size; n++) border[n + 1] = advance(pattern.start, border, border[n], pattern.start[n]);

    int64_t count = 0;
    size_t matched = 0;
    for (const char *next = log.start; next < log.end; next++) {
        if (matched == 0 && (next = memchr(next, *pattern.start, (size_t)(log.end - next))) == NULL) break;
        matched = advance(pattern.start, border, matched, *next);
        if (matched == size) {
            count++;
            matched = 0;
        }
    }
    dandelion_output_number(0, count);
    return 0;
}
