/* Runs an example's functions in a plain process, with no isolation and no copies. Include it once. */
#pragma once
#include <dandelion.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SETS = 8 };

/* One call. Its outputs point into its inputs and into its blocks. */
typedef struct {
    dandelion_set inputs[MAX_SETS];
    struct {
        dandelion_item *items;
        size_t count;
    } outputs[MAX_SETS];
    void **blocks;
    jmp_buf failure;
} call;

static _Thread_local call *current;

dandelion_set dandelion_input(size_t set) { return current->inputs[set]; }

dandelion_item dandelion_input_item(size_t set) { return current->inputs[set].items[0]; }

void dandelion_fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    longjmp(current->failure, 1);
}

void *dandelion_alloc(size_t size) {
    void **block = calloc(1, 16 + size);
    *block = current->blocks, current->blocks = block;
    return (char *)block + 16;
}

void dandelion_output(size_t set, dandelion_item item) {
    size_t count = current->outputs[set].count++;
    current->outputs[set].items = realloc(current->outputs[set].items, (count + 1) * sizeof item);
    current->outputs[set].items[count] = item;
}

void dandelion_output_bytes(size_t set, const void *data, size_t size) {
    dandelion_output(set, (dandelion_item){.data = memcpy(dandelion_alloc(size), data, size), .size = size});
}

void dandelion_output_text(size_t set, const char *text) { dandelion_output_bytes(set, text, strlen(text)); }

void dandelion_output_number(size_t set, int64_t number) {
    char digits[24];
    dandelion_output_bytes(set, digits, (size_t)sprintf(digits, "%lld", (long long)number));
}

static bool make_call(call *it, int (*function)(void)) {
    current = it;
    if (setjmp(it->failure) != 0) return false;
    return function() == 0;
}

static void free_call(call *it) {
    for (void **next; it->blocks != NULL; it->blocks = next) next = *it->blocks, free(it->blocks);
    for (int set = 0; set < MAX_SETS; set++) free(it->outputs[set].items);
}
