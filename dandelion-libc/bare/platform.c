/* The table of outputs, and standard error. Their memory comes from dandelion_alloc. */
#include "platform.h"

#include <string.h>

enum { LOG_SIZE = 32 << 10 };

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

/* Replaces the first half of a full log with a line that counts what has been dropped. */
static size_t slide(char *log) {
    static const char before[] = "dandelion: dropped ", after[] = " earlier lines of this call\n";
    static size_t dropped;
    size_t cut = LOG_SIZE / 2, at = sizeof before - 1, power = 1;
    while (cut < LOG_SIZE * 3 / 4 && log[cut - 1] != '\n') cut++;
    dropped -= dropped > 0; /* The note is no line of the call's. */
    for (size_t i = 0; i < cut; i++) dropped += log[i] == '\n';
    dropped += dropped == 0;
    memcpy(log, before, at);
    while (power <= dropped / 10) power *= 10;
    for (; power > 0; power /= 10) log[at++] = (char)('0' + dropped / power % 10);
    memcpy(log + at, after, sizeof after - 1);
    at += sizeof after - 1;
    memmove(log + at, log + cut, LOG_SIZE - cut);
    return at + LOG_SIZE - cut;
}

void dandelion_log_bytes(const void *data, size_t size) {
    /* Not on the heap, which may be what ran out. */
    static char log[LOG_SIZE];
    __dandelion_stderr.text = log;
    for (const char *text = data; size > 0;) {
        if (__dandelion_stderr.size == LOG_SIZE) __dandelion_stderr.size = slide(log);
        size_t room = LOG_SIZE - __dandelion_stderr.size, part = size < room ? size : room;
        memcpy(log + __dandelion_stderr.size, text, part);
        __dandelion_stderr.size += part;
        text += part;
        size -= part;
    }
}
