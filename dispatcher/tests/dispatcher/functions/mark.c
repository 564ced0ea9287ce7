/* Adds the byte MARK to its one item, which shows what has run. */
#include <dandelion.h>

int dandelion_main(void) {
    dandelion_item item = dandelion_input_item(0);
    char *marked = dandelion_alloc(item.size + 1);
    __builtin_memcpy(marked, item.data, item.size);
    marked[item.size] = MARK;
    dandelion_output_bytes(0, marked, item.size + 1);
    return 0;
}
