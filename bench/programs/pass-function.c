/* The first input is a number of bytes to write, or `sum` or `forward` for what to do with the second. */
#include <dandelion.h>

#include "pass.h"

int dandelion_main(void) {
    dandelion_item order = dandelion_input_item(0);
    int64_t size;
    if (dandelion_parse_number(order, &size)) {
        dandelion_item filled = {.data = dandelion_alloc((size_t)size), .size = (size_t)size};
        fill(filled.data, filled.size / 8);
        dandelion_output(0, filled);
    } else if (*(const char *)order.data == 's') {
        dandelion_item item = dandelion_input_item(1);
        dandelion_output_number(0, (int64_t)sum(item.data, item.size / 8));
    } else {
        dandelion_output(0, dandelion_input_item(1));
    }
    return 0;
}
