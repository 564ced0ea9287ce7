/* The tables that the platform lays out, as a bare function sees them. */
#ifndef DANDELION_PLATFORM_H
#define DANDELION_PLATFORM_H

#include <dandelion.h>

/* What every call writes lies together, so that one page is restored for it. */
#define EVERY_CALL __attribute__((used, section(".data.dandelion")))

enum { EXIT_OUT_OF_MEMORY = 259, MAX_SETS = 64 };

typedef struct {
    const char *name;
    size_t name_size;
    size_t first_item;
} set_entry;

/* A dandelion_item whose padding counts. */
typedef struct {
    const char *name;
    size_t name_size;
    const void *data;
    size_t size;
    uint64_t key;
} item_entry;

_Static_assert(sizeof(dandelion_item) == sizeof(item_entry), "inputs are handed out as they lie");

extern struct system_data {
    int exit_code;
    char *heap_start, *heap_end;
    size_t input_count;
    const set_entry *input_sets;
    size_t output_count;
    set_entry *output_sets;
    const dandelion_item *input_items;
    item_entry *output_items;
} __dandelion_system_data;

/* Whether `data` lies in a large input, which the platform has mapped read-only outside the heap. */
static inline int is_in_window(const void *data) { return (uintptr_t)data >> 33 == 0x7FF; }

/* The platform reads this even after a crash, so it is right after every write. */
extern struct standard_error {
    char *text;
    size_t size;
} __dandelion_stderr;

#define platform __dandelion_system_data

static inline dandelion_set input_set(size_t set) {
    size_t first = platform.input_sets[set].first_item;
    return (dandelion_set){platform.input_items + first, platform.input_sets[set + 1].first_item - first};
}

/* Adds an item to a set, in any order of sets; and hands all of them to the platform. */
void __dandelion_add_output(size_t set, item_entry item);
void __dandelion_finish_outputs(void);

#endif
