/* The table of outputs, and standard error. Their memory comes from dandelion_alloc. */
#include "platform.h"

#include <string.h>

enum { LOG_KEPT = 16 << 10 };

struct system_data __dandelion_system_data EVERY_CALL;
struct standard_error __dandelion_stderr EVERY_CALL;

/* The outputs in the order of their adding, and the set of each. */
static struct {
    item_entry *items;
    uint8_t *sets;
    size_t count, capacity;
    bool out_of_order;
} outputs EVERY_CALL;

static void grow_outputs(void) {
    outputs.capacity = outputs.capacity > 0 ? 2 * outputs.capacity : 4;
    item_entry *items = dandelion_alloc(outputs.capacity * (sizeof *items + 1));
    uint8_t *sets = (uint8_t *)(items + outputs.capacity);
    for (size_t i = 0; i < outputs.count; i++) {
        items[i] = outputs.items[i];
        sets[i] = outputs.sets[i];
    }
    outputs.items = items;
    outputs.sets = sets;
}

void __dandelion_add_output(size_t set, item_entry item) {
    if (outputs.count == outputs.capacity) grow_outputs();
    outputs.out_of_order |= outputs.count > 0 && set < outputs.sets[outputs.count - 1];
    outputs.items[outputs.count] = item;
    outputs.sets[outputs.count++] = (uint8_t)set;
}

/* The platform wants the items of each set together. */
void __dandelion_finish_outputs(void) {
    set_entry *sets = platform.output_sets;
    for (size_t i = 0; i < outputs.count; i++) sets[outputs.sets[i] + 1].first_item++;
    for (size_t set = 0; set < platform.output_count; set++) sets[set + 1].first_item += sets[set].first_item;
    platform.output_items = outputs.items;
    if (outputs.out_of_order) {
        size_t placed[MAX_SETS] = {0};
        platform.output_items = dandelion_alloc(outputs.count * sizeof(item_entry));
        for (size_t i = 0; i < outputs.count; i++) {
            size_t set = outputs.sets[i];
            platform.output_items[sets[set].first_item + placed[set]++] = outputs.items[i];
        }
    }
}

void dandelion_log_bytes(const void *data, size_t size) {
    /* Not on the heap, which may be what ran out. Twice what is kept, so that it seldom slides. */
    static char log[2 * LOG_KEPT];
    if (size > LOG_KEPT) {
        data = (const char *)data + size - LOG_KEPT;
        size = LOG_KEPT;
    }
    if (__dandelion_stderr.size + size > sizeof log) {
        memmove(log, log + __dandelion_stderr.size - LOG_KEPT, LOG_KEPT);
        __dandelion_stderr.size = LOG_KEPT;
    }
    memcpy(log + __dandelion_stderr.size, data, size);
    __dandelion_stderr.text = log;
    __dandelion_stderr.size += size;
}
