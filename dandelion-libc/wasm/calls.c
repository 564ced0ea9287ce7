/* The library OS's own system calls for a Wasm module, made of what the `wasm` backend lets it import. */
#include <dandelion.h>

#include "../common/calls.h"

#define IMPORT(name) __attribute__((import_module("dandelion"), import_name(#name))) int dandelion_##name

/* Each gives a WASI errno. */
IMPORT(set_count)(long is_output, long *count);
IMPORT(item_count)(long set, long *count);
IMPORT(item_sizes)(long set, long index, dandelion_item *item);
IMPORT(item_copy)(long set, long index, const char *name, void *data);
IMPORT(item_add)(long set, long item, long flags);
IMPORT(call_start)(long request, long size, long *number);
IMPORT(call_reply)(long number, long buffer, long room, long *size);
IMPORT(call_cancel)(long number);

enum { MAX_SETS = 64, ALIGNMENT = 128 };

/* The first use of malloc makes the memory grow, which takes longer than all the rest of a short call. */
static void *take(size_t size) {
    static _Alignas(ALIGNMENT) char first[8192];
    static size_t used;
    if (size > sizeof first - used) {
        uintptr_t start = (uintptr_t)dandelion_alloc(size < SIZE_MAX - ALIGNMENT ? size + ALIGNMENT : size);
        return (void *)((start + ALIGNMENT - 1) & -ALIGNMENT);
    }
    void *memory = first + used;
    used += (size + ALIGNMENT - 1) & -ALIGNMENT;
    return memory;
}

static long input(long set, const dandelion_item **result) {
    static dandelion_item *copies[MAX_SETS];
    long count;
    if (dandelion_item_count(set, &count) != 0) return -1;
    if (copies[set] == NULL) {
        copies[set] = take((size_t)count * sizeof(dandelion_item));
        for (long index = 0; index < count; index++) {
            dandelion_item *item = &copies[set][index];
            dandelion_item_sizes(set, index, item);
            item->data = take(item->size + item->name_size);
            item->name = (char *)item->data + item->size;
            dandelion_item_copy(set, index, item->name, item->data);
        }
    }
    *result = copies[set];
    return count;
}

static long or_error(int error, const long *result) { return error == 0 ? *result : -error; }

long dandelion_syscall(long number, long first, long second, long third) {
    switch (number) {
    case DANDELION_SYS_COUNT: return dandelion_set_count(first, &second) == 0 ? second : -1;
    case DANDELION_SYS_INPUT: return input(first, (const dandelion_item **)second);
    case DANDELION_SYS_OUTPUT: return dandelion_item_add(first, second, third) == 0 ? 0 : -1;
    case DANDELION_SYS_CALL: return or_error(dandelion_call_start(first, second, &third), &third);
    case DANDELION_SYS_REPLY: return or_error(dandelion_call_reply(first, second, third, &third), &third);
    case DANDELION_SYS_CANCEL: return dandelion_call_cancel(first) == 0 ? 0 : -1;
    default: return -1;
    }
}
