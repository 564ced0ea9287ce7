/* sortPieces(pieces): all their numbers, in order. */
#include <string.h>

#include "numbers.h"

int dandelion_main(void) {
    dandelion_set pieces = dandelion_input(0);
    size_t count = 0;
    for (size_t i = 0; i < pieces.count; i++) count += count_of(pieces.items[i]);
    uint32_t *all = dandelion_alloc(count * sizeof *all), *next = all;
    for (size_t i = 0; i < pieces.count; next += count_of(pieces.items[i++])) memcpy(next, pieces.items[i].data, pieces.items[i].size);
    dandelion_output(0, (dandelion_item){.data = sort(all, count), .size = count * sizeof *all});
    return 0;
}
