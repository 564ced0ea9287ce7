/* dandelion.h for a program, which has a C library, on top of the library OS's own system calls. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "../common/calls.h"
#include "../common/items.h"

static long call(long number, long first, long second, long third) {
    long result = dandelion_syscall(number, first, second, third);
    if (result == -ENOSYS) dandelion_fail("this program uses dandelion.h; run it with `dandelion run`");
    return result;
}

size_t dandelion_input_count(void) { return (size_t)call(DANDELION_SYS_COUNT, 0, 0, 0); }

size_t dandelion_output_count(void) { return (size_t)call(DANDELION_SYS_COUNT, 1, 0, 0); }

dandelion_set dandelion_input(size_t set) {
    const dandelion_item *items = NULL;
    long count = call(DANDELION_SYS_INPUT, (long)set, (long)&items, 0);
    if (count < 0) __dandelion_no_such_input(set);
    return (dandelion_set){items, (size_t)count};
}

void dandelion_output(size_t set, dandelion_item item) {
    long flags = item.key != 0 ? DANDELION_OUTPUT_KEYED : 0;
    if (call(DANDELION_SYS_OUTPUT, (long)set, (long)&item, flags) < 0) __dandelion_no_such_output(set);
}

void dandelion_output_bytes(size_t set, const void *data, size_t size) {
    dandelion_output(set, (dandelion_item){.data = (void *)data, .size = size});
}

void *dandelion_alloc(size_t size) {
    void *memory = calloc(size > 0 ? size : 1, 1);
    if (memory == NULL) dandelion_fail("dandelion_alloc: out of memory");
    return memory;
}

void dandelion_log_bytes(const void *data, size_t size) { fwrite(data, 1, size, stderr); }

void dandelion_exit(int code) { exit(code); }
