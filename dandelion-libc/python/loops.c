/*
 * Keeps an event loop running across the snapshot.
 *
 * Before 3.12, `_asyncio` takes a loop for stopped once the process id has changed, as it does in each call. So it is
 * given a constant. Nothing else in the interpreter depends on the id, but for `os.getpid`, which is replaced.
 */
#include "runtime.h"

static bool is_installed;

static int true_id(void) {
    static int (*next)(void);
    if (next == NULL) next = dlsym(RTLD_NEXT, "getpid");
    return next();
}

static bool holds(const struct dl_phdr_info *object, void *address) {
    for (const program_header *header = object->headers; header < object->headers + object->count; header++) {
        if (header->type == PT_LOAD && (uintptr_t)address - (object->base + header->address) < header->size) return true;
    }
    return false;
}

static int holds_caller(struct dl_phdr_info *object, size_t size, void *caller) {
    (void)size;
    if (!holds(object, caller)) return 0;
    return holds(object, (void *)Py_BytesMain) || strstr(object->name, "/_asyncio.") != NULL ? 1 : -1;
}

EXPORTED int getpid(void) {
    /* The search is slow, and there are few callers. */
    static struct {
        void *caller;
        bool is_interpreter;
    } known[16];
    void *caller = __builtin_return_address(0);
    if (!is_installed) return true_id();
    size_t at = 0;
    while (at < LENGTH(known) - 1 && known[at].caller != NULL && known[at].caller != caller) at++;
    if (known[at].caller != caller) {
        known[at].is_interpreter = dl_iterate_phdr(holds_caller, caller) == 1;
        known[at].caller = caller;
    }
    return known[at].is_interpreter ? 2 : true_id();
}

static PyObject *os_getpid(PyObject *module, PyObject *nothing) {
    (void)module, (void)nothing;
    return PyLong_FromLong(true_id());
}

bool keep_event_loops(void) {
    if (strncmp(Py_GetVersion(), "3.12", 4) >= 0) return true;
    PyObject *posix = PyImport_ImportModule("posix");
    if (posix == NULL) return false;
    for (PyMethodDef *method = PyModule_GetDef(posix)->methods; method->name != NULL; method++) {
        if (strcmp(method->name, "getpid") == 0) method->function = os_getpid, is_installed = true;
    }
    return true;
}
