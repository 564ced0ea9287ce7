/* Adds up a set of decimal numbers. The sum of none is 0. */
#include <dandelion.h>

int dandelion_main(void) {
    dandelion_set numbers = dandelion_input(0);
    int64_t sum = 0, number;
    for (size_t i = 0; i < numbers.count; i++) {
        if (!dandelion_parse_number(numbers.items[i], &number)) dandelion_fail("an item is not a whole number");
        if (__builtin_add_overflow(sum, number, &sum)) dandelion_fail("the sum does not fit in 64 bits");
    }
    dandelion_output_number(0, sum);
    return 0;
}
