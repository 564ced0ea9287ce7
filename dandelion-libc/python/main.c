/* Starts CPython, has _dandelion_start.py load the script, and runs it as a handler or a program. */
#include "runtime.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define LIBRARY L"/usr/lib/python3." Py_STRINGIFY(PY_MINOR_VERSION)
#define CHECK_ONLY "DANDELION_CHECK_ONLY"

static PyObject *start_module;

/* Linked in place of the clock from which every lock works out a deadline, which shows the script no time. */
int64_t __wrap__PyTime_GetMonotonicClock(void) { return dandelion_call(DANDELION_SYS_DEADLINE_BASE, 0, 0, 0); }

static void require(PyStatus status) {
    if (PyStatus_Exception(status)) Py_ExitStatusException(status);
}

static void start_interpreter(int argc, char **argv) {
    PyPreConfig early;
    PyPreConfig_InitIsolatedConfig(&early);
    early.utf8_mode = 1;
    require(Py_PreInitialize(&early));
    if (!add_modules()) require(PyStatus_NoMemory());

    PyConfig config;
    PyConfig_InitIsolatedConfig(&config);
    config.use_hash_seed = config.module_search_paths_set = 1;
    config.hash_seed = config.site_import = config.write_bytecode = 0;
    /* A write is only a copy here, and with no buffer there is nothing to flush after a call. */
    config.buffered_stdio = 0;
    require(PyConfig_SetString(&config, &config.home, L"/usr"));
    require(PyWideStringList_Append(&config.module_search_paths, LIBRARY));
    require(PyConfig_SetBytesArgv(&config, argc, argv));
    require(Py_InitializeFromConfig(&config));
    PyConfig_Clear(&config);
}

/* Prints the exception that has been raised. */
static void show_error(void) {
    /* The library OS takes a failure after a refused request for memory as running out of it. */
    if (PyErr_ExceptionMatches(PyExc_MemoryError)) (void)mmap(NULL, SIZE_MAX / 2, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (start_module == NULL || PyObject_CallMethod(start_module, "show", "OO", error, traceback ? traceback : Py_None) == NULL) {
        PyErr_Display(type, error, traceback);
        PyErr_Clear();
    }
}

/* Ends as Python does: with `atexit`, and with every file flushed. */
static _Noreturn void finish(bool has_succeeded) {
    if (!has_succeeded && PyErr_ExceptionMatches(PyExc_SystemExit)) PyErr_Print();
    if (!has_succeeded) show_error();
    Py_Exit(!has_succeeded);
}

static _Noreturn void refuse(void) {
    show_error();
    dandelion_call(DANDELION_SYS_REFUSE, 0, 0, 0);
    _exit(1);
}

/* Descriptors are allocated lowest first, so checking a few of them is enough. */
static bool has_open_files(void) {
    for (int descriptor = STDERR_FILENO + 1; descriptor < 16; descriptor++) {
        if (fcntl(descriptor, F_GETFD) >= 0) return true;
    }
    return false;
}

static _Noreturn void run_handler(PyObject *handler) {
    PyObject *sys = PyImport_AddModule("sys"), *key = PyUnicode_InternFromString("stdout");
    if (sys == NULL || key == NULL || !prepare_call(handler)) refuse();
    PyObject *variables = PyModule_GetDict(sys), *unbuffered = PySys_GetObject("__stdout__");
    open_arena();
    if (!make_call()) finish(false);
    /* Finalising writes to nearly every page, so it is left out unless a buffer may be waiting for it. */
    if (PyDict_GetItemWithError(variables, key) != unbuffered || has_open_files()) finish(true);
    _exit(0);
}

int main(int argc, char **argv) {
    bool only_checks = getenv(CHECK_ONLY) != NULL;
    unsetenv(CHECK_ONLY);
    start_interpreter(argc, argv);
    start_module = PyImport_ImportModule("_dandelion_start");
    PyObject *loaded = start_module != NULL ? PyObject_CallMethod(start_module, "load", NULL) : NULL;
    if (loaded == NULL) refuse();
    if (only_checks) _exit(PyObject_CallMethod(start_module, "report_seeds", NULL) == NULL);
    dandelion_call(DANDELION_SYS_FORGET, 0, 0, 0);
    if (!PyCode_Check(loaded)) run_handler(loaded);
    PyObject *globals = PyModule_GetDict(PyImport_AddModule("__main__"));
    finish(PyEval_EvalCode(loaded, globals, globals) != NULL);
}
