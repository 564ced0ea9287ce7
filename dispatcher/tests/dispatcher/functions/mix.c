/*
 * Gives outputs that depend on every name, key and byte of its inputs, and on their order.
 * With ONE each output is one item. With PICKY it fails on one input in eight.
 */
#include <dandelion.h>

static uint32_t state = 1;

static uint32_t stir(size_t value) {
    state = (state ^ (uint32_t)value) * 16777619u + 1;
    return state >> 16;
}

static void stir_bytes(const void *bytes, size_t size) {
    stir(size);
    for (size_t i = 0; i < size; i++) stir(((const unsigned char *)bytes)[i]);
}

int dandelion_main(void) {
    for (size_t input = 0; input < dandelion_input_count(); input++) {
        dandelion_set set = dandelion_input(input);
        stir(set.count);
        for (size_t i = 0; i < set.count; i++) {
            stir(set.items[i].key);
            stir_bytes(set.items[i].name, set.items[i].name_size);
            stir_bytes(set.items[i].data, set.items[i].size);
        }
    }
    if (PICKY && stir(0) % 8 == 0) return 1;
    for (size_t output = 0; output < dandelion_output_count(); output++) {
        for (uint32_t left = ONE ? 1 : stir(0) % 4; left > 0; left--) {
            uint32_t data = stir(0);
            dandelion_item item = {.name = "abc", .data = &data, .size = sizeof data};
            item.name_size = stir(0) % 3;
            item.key = stir(0) % 3;
            dandelion_output(output, item);
        }
    }
    return 0;
}
