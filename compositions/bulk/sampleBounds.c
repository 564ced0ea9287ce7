/* sampleBounds(chunks): the least number of each range, so that the ranges are about equally full. */
#include "numbers.h"

enum { PER_CHUNK = 16 * RANGES };

int dandelion_main(void) {
    dandelion_set chunks = dandelion_input(0);
    uint32_t *samples = dandelion_alloc(chunks.count * PER_CHUNK * sizeof *samples), bounds[RANGES] = {0};
    size_t taken = 0;
    for (const dandelion_item *chunk = chunks.items; chunk < chunks.items + chunks.count; chunk++) {
        size_t count = count_of(*chunk);
        for (size_t i = 0; count > 0 && i < PER_CHUNK; i++) samples[taken++] = ((uint32_t *)chunk->data)[i * count / PER_CHUNK];
    }
    samples = sort(samples, taken);
    for (size_t range = 1; taken > 0 && range < RANGES; range++) bounds[range] = samples[range * taken / RANGES];
    dandelion_output_bytes(0, bounds, sizeof bounds);
    return 0;
}
