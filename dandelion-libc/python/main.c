/* Takes over the interpreter's `main`, has _dandelion_start.py load the script, and runs it as a handler or a program. */
#include "runtime.h"

/* src/python/mod.rs sets these. The script sees none of them. */
#define CHECK_ONLY "DANDELION_CHECK_ONLY"
#define WARM_UP "DANDELION_WARM_UP"
static const char *const OWN_VARIABLES[] = {CHECK_ONLY, WARM_UP, "LD_BIND_NOW", "LD_PRELOAD"};

/* While the interpreter starts, these take the place of the function's own `PYTHON*` variables. */
static char *const SETTINGS[] = {"PYTHONHASHSEED=0", "PYTHONCOERCECLOCALE=0", "PYTHONPATH=/usr/lib/dandelion/python"};

static struct {
    char **arguments, **environment;
    bool only_checks, warms_up, is_sealed;
} given;

static PyObject *start_module;

static char **with_settings(char **variables) {
    size_t count = 0;
    while (variables[count] != NULL) count++;
    char **all = calloc(LENGTH(SETTINGS) + count + 1, sizeof *all);
    if (all == NULL) _exit(1);
    memcpy(all, SETTINGS, sizeof SETTINGS);
    for (char **next = all + LENGTH(SETTINGS); *variables != NULL; variables++) {
        if (strncmp(*variables, "PYTHON", 6) != 0) *next++ = *variables;
    }
    return all;
}

static int start_interpreter(int count, char **arguments) {
    (void)count;
    if (strstr(Py_GetVersion(), "free-threading") != NULL) {
        static const char REFUSAL[] = "this Python is a free-threaded build, which functions cannot use; choose one with the GIL\n";
        write(2, REFUSAL, sizeof REFUSAL - 1);
        dandelion_syscall(DANDELION_SYS_REFUSE, 0, 0, 0);
    }
    given.only_checks = getenv(CHECK_ONLY) != NULL;
    given.warms_up = getenv(WARM_UP) != NULL && !given.only_checks;
    given.is_sealed = given.warms_up && strncmp(getenv(WARM_UP), "sealed", 6) == 0;
    for (size_t i = 0; i < LENGTH(OWN_VARIABLES); i++) unsetenv(OWN_VARIABLES[i]);
    given.arguments = arguments;
    given.environment = environ;
    environ = with_settings(environ);

    /* Python finds its library from its own path. A write is only a copy here, and with `-u` there is nothing to flush. */
    static char path[4096];
    if (readlink("/proc/self/exe", path, sizeof path - 1) < 0) return 1;
    char *line[] = {path, "-SBsu", "-Xutf8", "-c", "__import__('_dandelion').run()", NULL};
    if (PyImport_AppendInittab("_dandelion", make_module) != 0) return 1;
    return Py_BytesMain(LENGTH(line) - 1, line);
}

typedef int main_function(int count, char **arguments);

/* A program's entry point calls this with its `main`. */
EXPORTED int __libc_start_main(main_function *original, int count, char **arguments, void *init, void *fini, void *linker_fini, void *stack) {
    (void)original;
    __typeof__(__libc_start_main) *next = dlsym(RTLD_NEXT, "__libc_start_main");
    return next(start_interpreter, count, arguments, init, fini, linker_fini, stack);
}

/* Prints the exception that has been raised. */
static void show_error(void) {
    /* The library OS takes a failure after a refused request for memory as running out of it. */
    if (PyErr_ExceptionMatches(PyExc_MemoryError)) (void)mmap(NULL, SIZE_MAX / 2, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (start_module == NULL || PyObject_CallMethod(start_module, "show", "OO", error, traceback ? traceback : Py_None) == NULL) {
        PyErr_Clear();
        PyErr_Display(type, error, traceback);
    }
}

/* Gives the result of `run` with which Python ends as usual: with `atexit`, and with every file flushed. */
static PyObject *finish(bool has_succeeded) {
    settle_clock();
    if (has_succeeded) return none();
    if (!PyErr_ExceptionMatches(PyExc_SystemExit)) {
        show_error();
        PyErr_SetObject(PyExc_SystemExit, PyLong_FromLong(1));
    }
    return NULL;
}

static _Noreturn void refuse(void) {
    show_error();
    dandelion_syscall(DANDELION_SYS_REFUSE, 0, 0, 0);
    _exit(1);
}

/* Descriptors are allocated lowest first, so the search ends after a few that are unused. */
static bool has_files_to_flush(void) {
    for (int descriptor = 3, unused = 0; unused < 13; descriptor++) {
        int flags = fcntl(descriptor, F_GETFL);
        unused += flags < 0;
        if (flags >= 0 && (flags & O_WRONLY || (flags & O_RDWR && lseek(descriptor, 0, SEEK_CUR) >= 0))) return true;
    }
    return false;
}

static PyObject *run_handler(PyObject *handler) {
    PyObject *sys = PyImport_AddModule("sys"), *key = PyUnicode_InternFromString("stdout");
    if (sys == NULL || key == NULL || !prepare_call(handler)) refuse();
    PyObject *variables = PyModule_GetDict(sys), *unbuffered = PySys_GetObject("__stdout__");
    open_arena();
    if (!make_call()) return finish(false);
    /* Finalising writes to nearly every page, so it is left out unless a buffer may be waiting for it. */
    if (PyDict_GetItemWithError(variables, key) != unbuffered || has_files_to_flush()) return finish(true);
    settle_clock();
    _exit(0);
}

/* Returns a `Handler`, or the code of a program. */
static PyObject *load(void) {
    PyObject *arguments = PyList_New(0);
    for (char **next = given.arguments; *next != NULL; next++) {
        if (arguments == NULL || PyList_Append(arguments, PyBytes_FromString(*next)) < 0) return NULL;
    }
    /* `-c` has put the working folder first, where the app's modules would hide those that ours import. */
    if (!exempt_locks() || !keep_event_loops() || PyObject_CallMethod(PySys_GetObject("path"), "remove", "s", "") == NULL) return NULL;
    start_module = PyImport_ImportModule("_dandelion_start");
    if (start_module == NULL) return NULL;
    return PyObject_CallMethod(start_module, "load", "Oii", arguments, given.warms_up, given.is_sealed);
}

static void end_start_up(void) {
    if (given.only_checks) _exit(PyObject_CallMethod(start_module, "report_seeds", NULL) == NULL);
    settle_clock();
    dandelion_syscall(DANDELION_SYS_FORGET, 0, 0, 0);
}

PyObject *prepare_snapshot(PyObject *module, PyObject *at_once) {
    (void)module;
    end_start_up();
    open_arena();
    if (at_once == Py_True) dandelion_syscall(DANDELION_SYS_READY, 0, 0, 0);
    return none();
}

PyObject *run(PyObject *module, PyObject *nothing) {
    (void)module, (void)nothing;
    environ = given.environment;
    PyObject *loaded = load();
    if (loaded == NULL) refuse();
    end_start_up();
    if (PyObject_HasAttrString(loaded, "plan")) return run_handler(loaded);
    PyObject *globals = PyModule_GetDict(PyImport_AddModule("__main__"));
    return finish(PyEval_EvalCode(loaded, globals, globals) != NULL);
}
