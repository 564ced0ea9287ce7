/*
 * Keeps locks from counting as readings of the clock, which would end start-up and bar `memoize`.
 *
 * Since 3.11, CPython works out a deadline whenever it takes a lock, even one that it will not wait for.
 * So a reading of the monotonic clock by the interpreter itself is at first not counted. It is forgiven
 * if an untimed wait on a semaphore follows, and else counted late. The module `time` counts at once.
 */
#include "runtime.h"

enum { SECOND = 1000000000 };

static struct {
    uintptr_t start, size;
} interpreter;

static bool is_in_time_module, has_uncounted_reading;

/* The C library's own functions. */
static struct {
    int (*clock_gettime)(int clock, struct timespec *time);
    int (*sem_trywait)(void *semaphore), (*sem_wait)(void *semaphore);
} next;

/* Another library's constructor may need them before any of our code has run. */
static void find_next(void) {
    if (next.sem_wait != NULL) return;
    next.clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    next.sem_trywait = dlsym(RTLD_NEXT, "sem_trywait");
    next.sem_wait = dlsym(RTLD_NEXT, "sem_wait");
}

static int read_clock(int clock, struct timespec *time) {
    find_next();
    return next.clock_gettime(clock, time);
}

void settle_clock(void) {
    if (!has_uncounted_reading) return;
    has_uncounted_reading = false;
    read_clock(CLOCK_MONOTONIC, &(struct timespec){0});
}

EXPORTED int clock_gettime(int clock, struct timespec *time) {
    bool is_from_interpreter = (uintptr_t)__builtin_return_address(0) - interpreter.start < interpreter.size;
    if (clock != CLOCK_MONOTONIC || !is_from_interpreter || is_in_time_module) return read_clock(clock, time);
    settle_clock();
    has_uncounted_reading = true;
    long now = dandelion_syscall(DANDELION_SYS_DEADLINE_BASE, 0, 0, 0);
    *time = (struct timespec){now / SECOND, now % SECOND};
    return 0;
}

EXPORTED int sem_trywait(void *semaphore) {
    find_next();
    has_uncounted_reading = false;
    return next.sem_trywait(semaphore);
}

EXPORTED int sem_wait(void *semaphore) {
    find_next();
    has_uncounted_reading = false;
    return next.sem_wait(semaphore);
}

/* The functions of `time` that can show the monotonic clock. */
#define READERS(X) X(monotonic) X(monotonic_ns) X(perf_counter) X(perf_counter_ns) X(clock_gettime) X(clock_gettime_ns)

#define WRAP(name)                                                           \
    static PyCFunction original_##name;                                      \
    static PyObject *counted_##name(PyObject *module, PyObject *arguments) { \
        is_in_time_module = true;                                            \
        PyObject *time = original_##name(module, arguments);                 \
        is_in_time_module = false;                                           \
        return time;                                                         \
    }
READERS(WRAP)

static int find_interpreter(struct dl_phdr_info *object, size_t size, void *function) {
    (void)size;
    for (const program_header *header = object->headers; header < object->headers + object->count; header++) {
        uintptr_t start = object->base + header->address;
        if (header->type == PT_LOAD && (uintptr_t)function - start < header->size) {
            interpreter.start = start;
            interpreter.size = header->size;
        }
    }
    return interpreter.size != 0;
}

bool exempt_locks(void) {
    PyObject *time = PyImport_ImportModule("time");
    if (time == NULL) return false;
    for (PyMethodDef *method = PyModule_GetDef(time)->methods; method->name != NULL; method++) {
        /* A reader that is called in another way is still counted late. */
        if (method->flags != METH_NOARGS && method->flags != METH_O && method->flags != METH_VARARGS) continue;
#define REPLACE(reader)                         \
    if (strcmp(method->name, #reader) == 0) {   \
        original_##reader = method->function;   \
        method->function = counted_##reader;    \
    }
        READERS(REPLACE)
    }
    dl_iterate_phdr(find_interpreter, (void *)Py_BytesMain);
    return true;
}
