/* Takes the size of the matrix, and gives the checksum of its product. */
#include <dandelion.h>

#include "product.h"

int dandelion_main(void) {
    int64_t size;
    if (!dandelion_parse_number(dandelion_input_item(0), &size) || size < 0 || size > 4096) return 1;
    size_t bytes = (size_t)(size * size) * sizeof(int64_t);
    dandelion_output_number(0, (int64_t)product((size_t)size, dandelion_alloc(bytes), dandelion_alloc(bytes)));
    return 0;
}
