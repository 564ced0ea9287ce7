#include <dandelion.h>

int dandelion_main(void) {
    dandelion_item text = dandelion_input_item(0);
    const char *from = text.data;
    char *loud = dandelion_alloc(text.size);
    for (size_t i = 0; i < text.size; i++) loud[i] = from[i] >= 'a' && from[i] <= 'z' ? from[i] - 32 : from[i];
    dandelion_output_bytes(0, loud, text.size);
    return 0;
}
