/* Adds one to a decimal number. */
#include <dandelion.h>

int dandelion_main(void) {
    int64_t number;
    if (!dandelion_parse_number(dandelion_input_item(0), &number)) return 1;
    dandelion_output_number(0, number + 1);
    return 0;
}
