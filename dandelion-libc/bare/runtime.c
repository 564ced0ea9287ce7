/* dandelion.h for a bare function, on top of the tables that the platform lays out. */
#include <string.h>

#include "../common/items.h"
#include "platform.h"

enum { ALIGNMENT = 16 };

static void (*leave)(void) EVERY_CALL;

extern void (*const __init_array_start[])(void), (*const __init_array_end[])(void);

/*
 * The platform starts us with an aligned stack, and the address that ends the call. The
 * name `main` is taken so that code which has one fails to link, and becomes a program.
 */
__asm__(".text\n"
        ".globl _start, main\n"
        "main:\n"
        "_start:\n"
#ifdef __aarch64__
        "    mov x0, x30\n"
        "    bl __dandelion_start\n"
#else
        "    mov (%rsp), %rdi\n"
        "    call __dandelion_start\n"
#endif
);

__attribute__((used)) void __dandelion_start(void (*exit_address)(void)) {
    leave = exit_address;
    for (void (*const *constructor)(void) = __init_array_start; constructor < __init_array_end; constructor++) {
        (*constructor)();
    }
    dandelion_exit(dandelion_main());
}

static DANDELION_NORETURN void end_call(int code) {
    platform.exit_code = code;
    leave();
    __builtin_unreachable();
}

void *dandelion_alloc(size_t size) {
    char *start = platform.heap_start + (-(uintptr_t)platform.heap_start & (ALIGNMENT - 1));
    if (size > (size_t)(platform.heap_end - start)) end_call(EXIT_OUT_OF_MEMORY);
    platform.heap_start = start + size;
    return start;
}

static void *copy_of(const void *data, size_t size) {
    return size > 0 ? memcpy(dandelion_alloc(size), data, size) : NULL;
}

size_t dandelion_input_count(void) { return platform.input_count; }

size_t dandelion_output_count(void) { return platform.output_count; }

dandelion_set dandelion_input(size_t set) {
    if (set >= platform.input_count) __dandelion_no_such_input(set);
    return input_set(set);
}

void dandelion_output(size_t set, dandelion_item item) {
    if (set >= platform.output_count) __dandelion_no_such_output(set);
    /* The stack lies above the heap, and will have been reused by the time that outputs are read. */
    if ((uintptr_t)item.name >= (uintptr_t)platform.heap_end) item.name = copy_of(item.name, item.name_size);
    if ((uintptr_t)item.data >= (uintptr_t)platform.heap_end && !is_in_window(item.data)) item.data = copy_of(item.data, item.size);
    __dandelion_add_output(set, (item_entry){item.name, item.name_size, item.data, item.size, item.key});
}

void dandelion_output_bytes(size_t set, const void *data, size_t size) {
    dandelion_output(set, (dandelion_item){.data = copy_of(data, size), .size = size});
}

void dandelion_exit(int code) {
    __dandelion_finish_outputs();
    end_call(code);
}
