/* splitList(list): an item for each of its strings. */
#include "text.h"

int dandelion_main(void) {
    for (text list = input(0), string; next_string(&list, &string);) dandelion_output_bytes(0, string.at, string.size);
    return 0;
}
