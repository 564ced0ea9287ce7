/*
 * The interface of a Dandelion function in C or C++: sets of items in, sets of items out, and a heap.
 *
 * Define main or dandelion_main, and build with `dandelion cc`. No call sees what another did, so
 * nothing needs freeing. Code with dandelion_main that takes no more from the C library than memcpy,
 * memmove, memset, memcmp, memchr and strlen becomes a bare function, the fastest kind. All other
 * code becomes a program, which has the whole library, and may use this header beside its files.
 *
 * Sets are numbered from 0, in the order in which the function's inputs or outputs are declared.
 * Asking for a set that is not declared fails the call.
 */
#ifndef DANDELION_H
#define DANDELION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DANDELION_NORETURN __attribute__((__noreturn__))

/* Bytes with a name and a key. Neither the name nor the data ends in a NUL. */
typedef struct {
    const char *name; /* UTF-8; may be NULL if name_size is 0 */
    size_t name_size;
    void *data; /* an input's data is this call's own copy, aligned to 128 bytes */
    size_t size;
    uint32_t key;
} dandelion_item;

/* An ordered list of items. */
typedef struct {
    const dandelion_item *items;
    size_t count;
} dandelion_set;

/* The function itself, unless there is a main. Its result is the exit code: 0 for success. */
int dandelion_main(void);

/* How many input and output sets are declared. */
size_t dandelion_input_count(void);
size_t dandelion_output_count(void);

/* An input set. */
dandelion_set dandelion_input(size_t set);

/* The only item of an input set. Fails the call if it has none, or several. */
dandelion_item dandelion_input_item(size_t set);

/*
 * Adds an item to an output set, in any order of sets. Leave its name and data as they are from then
 * on, unless they lie on the stack: a bare function copies only those, though a program copies all.
 * In a `for each`, a program's unnamed item with key 0 takes the loop's key; a bare function's keeps 0.
 */
void dandelion_output(size_t set, dandelion_item item);

/* These add a copy, as an unnamed item with key 0: of bytes, of a string, or of a number in decimal. */
void dandelion_output_bytes(size_t set, const void *data, size_t size);
void dandelion_output_text(size_t set, const char *text);
void dandelion_output_number(size_t set, int64_t number);

/* Reads an item as a decimal number, with any white space around it. False if it is not one. */
bool dandelion_parse_number(dandelion_item item, int64_t *number);

/* Zeroed memory, aligned to 16 bytes. If there is not enough, the call ends with out_of_memory. */
void *dandelion_alloc(size_t size);

/* Adds to standard error, whose end is kept however the call ends. */
void dandelion_log(const char *text);
void dandelion_log_bytes(const void *data, size_t size);

/* Ends the call with an exit code. */
DANDELION_NORETURN void dandelion_exit(int code);

/* Adds a line to standard error, and ends the call with exit code 1. */
DANDELION_NORETURN void dandelion_fail(const char *message);

/*
 * Calls of the I/O functions, functions and compositions that the setting `calls` names. Code that uses
 * these becomes a program. All the memory that it has changed is kept while it waits, so free each result.
 */

/* The outputs of a call, or its failure. The data of each item is followed by a NUL, and is not aligned. */
typedef struct {
    const char *code;    /* NULL for success, or else a code such as "not_found" */
    const char *message; /* what went wrong; empty for success */
    const char *log;     /* the standard error of a callee that has failed */
    const dandelion_set *outputs;
    size_t output_count;
    void *memory; /* these two are for dandelion_free_result */
    size_t memory_size;
} dandelion_result;

/* A call that is under way. Pass it once to dandelion_finish or dandelion_cancel. */
typedef struct {
    int descriptor; /* in native code, `poll` finds it readable when the reply is there; negative if it did not start */
} dandelion_pending;

/* Calls `name`, and waits. Inputs beyond `count` are empty sets, and an item with key 0 has no key of its own. */
dandelion_result dandelion_call(const char *name, const dandelion_set *inputs, size_t count);

/* The same with one string for each input, and then NULL. */
__attribute__((__sentinel__)) dandelion_result dandelion_call_text(const char *name, ...);

/* Copies the inputs, and returns at once. The calls that have been started are made concurrently at the next wait. */
dandelion_pending dandelion_start(const char *name, const dandelion_set *inputs, size_t count);

/* Waits for a call. One that did not start gives its failure here. */
dandelion_result dandelion_finish(dandelion_pending pending);

/* Gives up on a call. What it has already changed stays changed. */
void dandelion_cancel(dandelion_pending pending);

/* Returns a result that is a success. For a failure, it ends the function as dandelion_fail does. */
dandelion_result dandelion_check(dandelion_result result);

/* The data of an output's first item, as a string. NULL if there is no such item. */
const char *dandelion_result_text(dandelion_result result, size_t output);

/* Frees a result with all its items and texts. */
void dandelion_free_result(dandelion_result result);

#ifdef __cplusplus
}
#endif

#endif
