/* Adds one to a 64-bit number. */
#include <dandelion.h>

/* The benchmark overwrites this in the file, to make many different binaries from one. */
const volatile char variant[] = "VARIANT?";

int dandelion_main(void) {
    dandelion_item item = dandelion_input_item(0);
    if (item.size != sizeof(uint64_t) || variant[0] == 0) return 1;
    ++*(uint64_t *)item.data;
    dandelion_output(0, item);
    return 0;
}
