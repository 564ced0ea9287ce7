/* Adds one to a 64-bit number, and prints a line. */
#include <dandelion.h>

int dandelion_main(void) {
    dandelion_item item = dandelion_input_item(0);
    if (item.size != sizeof(uint64_t)) return 1;
    ++*(uint64_t *)item.data;
    dandelion_log("INFO added one to the number that this call was given, as usual\n");
    dandelion_output(0, item);
    return 0;
}
