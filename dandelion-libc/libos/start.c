/* Starts the program as a kernel would, pauses it for the snapshot, and ends it. */
#include "libos.h"

#include <elf.h>

DANDELION_NORETURN void enter_program(uintptr_t *stack, const void *entry);
DANDELION_NORETURN void leave_context(void);

static bool inputs_have_arrived EVERY_CALL;

/* While this is set, the clock and random bytes are the deployment's, and do not end start-up. */
static bool runtime_is_starting EVERY_CALL;

static const char *skip_strings(const char *text, size_t count) {
    while (count-- > 0) text += strlen(text) + 1;
    return text;
}

const char *set_name(bool is_output, size_t set) {
    return skip_strings(manifest.strings, is_output ? manifest.input_count + set : set);
}

long set_number(bool is_output, const char *name, size_t size) {
    const char *other = set_name(is_output, 0);
    for (size_t set = 0; set < (is_output ? manifest.output_count : manifest.input_count); set++) {
        if (same(name, size, other)) return (long)set;
        other = skip_strings(other, 1);
    }
    return -ENOENT;
}

bool has_inputs(void) { return inputs_have_arrived; }

void await_inputs(void) {
    if (inputs_have_arrived) return;
    if (manifest.flags & PAUSES) {
        bool had_run_out = platform.exit_code == EXIT_OUT_OF_MEMORY;
        close_heap();
        platform.exit_code = EXIT_PAUSED;
        pause_program();
        if (had_run_out) platform.exit_code = EXIT_OUT_OF_MEMORY;
        open_heap();
    }
    inputs_have_arrived = true;
    runtime_is_starting = false;
    set_clock();
}

void note_asked(uint64_t what) {
    if (!runtime_is_starting) __dandelion_stderr.asked |= what;
}

void observe(uint64_t what) {
    if (!runtime_is_starting) await_inputs();
    note_asked(what);
}

void begin_script(void) { runtime_is_starting &= (manifest.flags & SHARES_START_UP) != 0; }

void end_start_up(void) {
    runtime_is_starting = false;
    __dandelion_stderr.asked &= GRANTED;
}

void end_call(int code) {
    platform.exit_code = code;
    leave_context();
}

void end_program(int code) {
    /* A program that fails after it was refused memory has most likely failed for that reason. */
    if (code != 0 && platform.exit_code == EXIT_OUT_OF_MEMORY) end_call(EXIT_OUT_OF_MEMORY);
    /* One that never looks at its inputs has done all of its work by the snapshot. */
    await_inputs();
    gather_outputs();
    end_call(code);
}

DANDELION_NORETURN void start_program(void) {
    runtime_is_starting = manifest.flags & IS_RUNTIME;
    set_clock();
    open_heap();
    plant_tree();
    open_standard_streams();

    /* Programs write to their arguments, so those are copied. */
    size_t strings = manifest.argument_count + manifest.variable_count;
    const char *first = set_name(true, manifest.output_count);
    size_t size = (size_t)(skip_strings(first, strings) - first);
    char *text = memcpy(dandelion_alloc(size), first, size);
    char *random = memset(dandelion_alloc(16), 0xA5, 16);

    const char *base = (const char *)&manifest;
    const uintptr_t auxiliary[][2] = {
        {AT_PHDR, (uintptr_t)(base + manifest.headers)},
        {AT_PHENT, sizeof(Elf64_Phdr)},
        {AT_PHNUM, manifest.header_count},
        {AT_ENTRY, (uintptr_t)(base + manifest.entry)},
        {AT_PAGESZ, PAGE},
        {AT_CLKTCK, 100},
        {AT_UID, USER_ID},
        {AT_EUID, USER_ID},
        {AT_GID, USER_ID},
        {AT_EGID, USER_ID},
        {AT_SECURE, 0},
        {AT_RANDOM, (uintptr_t)random},
        {AT_EXECFN, (uintptr_t)text},
        {AT_NULL, 0},
    };
    uintptr_t *stack = __builtin_alloca_with_align((strings + 3) * sizeof *stack + sizeof auxiliary, 128), *next = stack;
    *next++ = manifest.argument_count;
    for (int list = 0; list < 2; list++) {
        for (size_t left = list == 0 ? manifest.argument_count : manifest.variable_count; left > 0; left--) {
            *next++ = (uintptr_t)text;
            text += strlen(text) + 1;
        }
        *next++ = 0;
    }
    memcpy(next, auxiliary, sizeof auxiliary);
    enter_program(stack, base + manifest.entry);
}
