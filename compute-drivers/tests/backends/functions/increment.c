/* Adds one to each number. Fails at 1000, and drops 2000. */
#include <dandelion.h>

int dandelion_main(void) {
    dandelion_set input = dandelion_input(0);
    for (size_t i = 0; i < input.count; i++) {
        int64_t number;
        if (!dandelion_parse_number(input.items[i], &number)) dandelion_fail("not a number");
        if (number == 1000) dandelion_fail("a thousand");
        if (number != 2000) dandelion_output_number(0, number + 1);
    }
    return 0;
}
