/*
 * The library OS stands under a program's C library in place of the kernel. It lives in the program's own
 * context, and is as untrusted as the program: a bad pointer just makes the call fault.
 *
 * It runs on the program's stack. Like a kernel it leaves vector registers and the thread pointer
 * alone, and it holds no pointer in its initial data, so it needs no relocation.
 *
 * Nothing may depend on the inputs before await_inputs has returned, for that is where the snapshot
 * is taken. Functions that give a long give a negative errno on failure.
 */
#ifndef DANDELION_LIBOS_H
#define DANDELION_LIBOS_H

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#pragma GCC visibility push(hidden)

#include "../common/platform.h"

enum { PAGE = 4096, FIRST_PROCESS_ID = 2, USER_ID = 1000, MAX_DESCRIPTORS = 1024, MAX_NAME = 255 };

/* The time of every file, and where a deterministic clock starts. */
enum { YEAR_2000 = 946684800 };

static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t larger(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t whole_pages(size_t size) { return (size + PAGE - 1) & -(size_t)PAGE; }
static inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
static inline bool same(const char *text, size_t size, const char *other) {
    return strlen(other) == size && memcmp(text, other, size) == 0;
}
static inline void say(const char *text) { dandelion_log_bytes(text, strlen(text)); }

/* start.c: the life of the program. The numbers and the manifest are those of `abi::program`. */

enum { EXIT_STDIN_ITEMS = 260, EXIT_PAUSED = 261 };
enum { PAUSES = 1, JOINS_LINES = 2, JOINS_BYTES = 4, DETERMINISTIC = 8, FROZEN = 16, FIXED_HASH_KEYS = 32 };
enum { IS_RUNTIME = 64, SHARES_START_UP = 128 };
enum { ASKED_CLOCK = 1, ASKED_RANDOM = 2, ASKED_PROCESS_ID = 4, GRANTED = 7 };
enum { ASKED_SOCKET = 8, ASKED_PROCESS = 16, ASKED_THREAD = 32, ASKED_OTHER = 64 };
enum { MAX_ARCHIVES = 7 };
#define NO_KEY (1ull << 32)

/* Addresses are given as distances from the manifest. */
extern const struct manifest {
    size_t entry, headers, header_count, flags;
    size_t input_count, output_count, argument_count, variable_count;
    struct {
        size_t start, size;
    } archives[MAX_ARCHIVES];
    char strings[]; /* as many of each as counted above, in that order, each ending in a NUL */
} manifest;

const char *set_name(bool is_output, size_t set);
long set_number(bool is_output, const char *name, size_t size);
bool has_inputs(void);
void await_inputs(void);
void note_asked(uint64_t what);
void observe(uint64_t what); /* to be called before anything is shown of the implicit inputs */
void begin_script(void);
void end_start_up(void);
DANDELION_NORETURN void end_call(int code);
DANDELION_NORETURN void end_program(int code);

/* memory.c */

void open_heap(void);
void close_heap(void);
void *allocate(size_t size); /* not zeroed; NULL if there is none */
void release(void *memory, size_t size);
void *resize(void *memory, size_t size, size_t new_size);
long move_break(uintptr_t end);
long map_memory(uintptr_t address, size_t size, int flags);
long unmap_memory(uintptr_t address, size_t size);
long remap_memory(uintptr_t address, size_t size, size_t new_size, int flags);
long advise_memory(uintptr_t address, size_t size, int advice);
long out_of_memory(long error);

/* tree.c: files and folders */

typedef enum { PLAIN, NOTHING, ZEROS, RANDOM, STANDARD_INPUT, STANDARD_OUTPUT, STANDARD_ERROR } device;

typedef struct node {
    struct node *parent, *first_child, *last_child, *next, *previous, *next_in_bucket;
    struct node *bookmark; /* the child at which the last listing stopped */
    char *name, *data;
    size_t name_size, size;
    size_t capacity; /* 0 if the data is borrowed */
    size_t number, order;
    uint32_t mode, opens;
    device device;
    uint8_t set;
    bool is_read_only;
    bool is_incomplete; /* a write to it has failed */
    bool is_unfilled; /* stands for input `set`, or for its index, and nobody has looked yet */
} node;

/* Where a path leads: `found`, or else the name that is missing from `parent`. */
typedef struct {
    node *parent, *found;
    const char *name;
    size_t name_size;
    bool must_be_folder;
} place;

extern node *root, *working_folder, *out_folder;

void plant_tree(void);
node *child(node *folder, const char *name, size_t size);
node *add_node(node *folder, const char *name, size_t size, uint32_t mode);
void remove_node(node *entry);
long move_node(node *entry, node *folder, const char *name, size_t size);
void close_node(node *entry);
long resolve(node *start, const char *path, bool creates, place *result);
long set_size(node *file, size_t size, size_t written_from);
size_t path_from(const node *top, const node *entry, char *end);

/* inputs.c and outputs.c */

void fill_input(node *entry);
size_t read_standard_input(char *buffer, size_t size);
uint64_t hash_bytes(uint64_t hash, const void *data, size_t size);
uint64_t hash_inputs(void);
bool needs_escape(unsigned char byte);
int hex_pair(const char *text, const char *end);
long output_folder(const char *name, size_t size, uint32_t *key);
long write_standard_output(const char *data, size_t size);
long add_output(size_t set, const dandelion_item *item, long flags);
void lose_file(const node *folder);
void gather_outputs(void);

/* descriptors.c and paths.c */

struct iovec;
struct pollfd;

void open_standard_streams(void);
long open_node(node *entry, int flags);
node *node_of(int descriptor);
long close_descriptor(int descriptor);
long duplicate(int descriptor, int lowest, bool exactly);
long control(int descriptor, int command, long argument);
long transfer(int descriptor, bool writes, const struct iovec *parts, size_t count, long position);
long seek(int descriptor, long offset, int whence);
long truncate_descriptor(int descriptor, long size, bool only_grows);
long list_folder(int descriptor, char *buffer, size_t size);
long map_file(uintptr_t address, size_t size, int rights, int flags, int descriptor, size_t offset);
long poll_descriptors(struct pollfd *entries, size_t count);

long open_path(int folder, const char *path, int flags, uint32_t mode);
long look_up(int folder, const char *path, int flags, node **found);
long describe(int folder, const char *path, struct stat *status, int flags);
long check_access(int folder, const char *path, int mode);
long change_mode(int folder, const char *path, uint32_t mode, int flags);
long make_folder(int folder, const char *path, uint32_t mode);
long remove_path(int folder, const char *path, int flags);
long rename_path(int from_folder, const char *from, int to_folder, const char *to, unsigned flags);
long change_folder(int folder, const char *path, int flags);
long current_folder(char *buffer, size_t size);

/* clock.c and random.c */

#define implicit __dandelion_stderr.implicit_inputs

void set_clock(void);
long wait_for(const struct timespec *time, long clock, bool is_deadline);
long serve_clock(long number, const long *arguments);
void random_bytes(char *buffer, size_t size);
long get_random(char *buffer, size_t size, unsigned flags);
void note_libc_start(bool has_begun);
void fix_hash_keys(void);
long process_id(void);

/* process.c: all else that a program asks of a kernel */

long serve_process(long number, const long *arguments);
long refuse_call(long number);
long wait_for_nothing(const struct timespec *timeout, const uint64_t *mask);

/* serve.c */

long serve(long number, const long *arguments);

/* The folder of each processor */

extern const char machine_name[];
void pause_program(void);
/* To the code around it a signal is part of a system call, which keeps the floating-point state. */
void call_handler(void (*handler)(int, siginfo_t *, void *), int signal, siginfo_t *info, void *context);
long serve_processor(long number, const long *arguments);

#pragma GCC visibility pop

#endif
