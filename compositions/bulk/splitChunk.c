/* splitChunk(chunk, bounds): the numbers of each range, with the range as their key. */
#include "numbers.h"

static size_t range_of(uint32_t number, const uint32_t *bounds) {
    size_t range = 0;
    for (size_t step = RANGES / 2; step > 0; step /= 2) range += step * (number >= bounds[range + step]);
    return range;
}

int dandelion_main(void) {
    const uint32_t *numbers = dandelion_input_item(0).data, *bounds = dandelion_input_item(1).data;
    size_t count = count_of(dandelion_input_item(0)), counts[RANGES] = {0};
    for (size_t i = 0; i < count; i++) counts[range_of(numbers[i], bounds)]++;
    uint32_t *next[RANGES];
    for (size_t range = 0; range < RANGES; range++) next[range] = dandelion_alloc(counts[range] * sizeof *numbers);
    for (size_t i = 0; i < count; i++) *next[range_of(numbers[i], bounds)]++ = numbers[i];
    for (uint32_t range = 0; range < RANGES; range++) {
        size_t size = counts[range] * sizeof *numbers;
        dandelion_output(0, (dandelion_item){.data = next[range] - counts[range], .size = size, .key = range});
    }
    return 0;
}
