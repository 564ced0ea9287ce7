/* keys(prefix, names): the names of JSON objects, one on each line. */
#include "text.h"

int dandelion_main(void) {
    builder lines = {0};
    dandelion_set names = dandelion_input(1);
    for (size_t i = 0; i < names.count; i++) FORMAT(&lines, "%%\n", input(0), text_of(names.items[i]));
    output(0, lines);
    return 0;
}
