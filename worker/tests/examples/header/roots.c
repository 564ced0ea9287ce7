/* Uses both dandelion.h and the C library. */
#include <dandelion.h>
#include <math.h>
#include <stdio.h>

enum { ROOM = 32 };

int dandelion_main(void) {
    dandelion_set numbers = dandelion_input(0);
    for (size_t i = 0; i < numbers.count; i++) {
        dandelion_item item = numbers.items[i];
        int64_t number;
        if (!dandelion_parse_number(item, &number)) dandelion_fail("not a number");
        if (number == 0) dandelion_output_number(dandelion_output_count(), 0);
        item.data = dandelion_alloc(ROOM);
        item.size = (size_t)snprintf(item.data, ROOM, "%.1f", sqrt((double)number));
        item.key = (uint32_t)number;
        dandelion_output(0, item);
    }
    printf("%zu in, %zu out\n", dandelion_input_count(), dandelion_output_count());
    return 0;
}
