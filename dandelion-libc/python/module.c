/* The built-in module `_dandelion`, which _dandelion.pyi describes. */
#include "runtime.h"

static PyObject *set_names(PyObject *module, PyObject *are_outputs) {
    (void)module;
    long side = are_outputs == Py_True, count = dandelion_syscall(DANDELION_SYS_COUNT, side, 0, 0);
    PyObject *names = PyList_New(count);
    for (long set = 0; names != NULL && set < count; set++) {
        PyObject *name = PyUnicode_FromString((const char *)dandelion_syscall(DANDELION_SYS_NAME, side, set, 0));
        if (name == NULL || PyList_SetItem(names, set, name) < 0) return NULL;
    }
    return names;
}

static PyObject *environment(PyObject *module, PyObject *nothing) {
    (void)module, (void)nothing;
    PyObject *entries = PyList_New(0);
    for (char **next = environ; entries != NULL && *next != NULL; next++) {
        PyObject *entry = PyBytes_FromString(*next);
        if (entry == NULL || PyList_Append(entries, entry) < 0) return NULL;
        Py_DecRef(entry);
    }
    return entries;
}

static PyObject *starting(PyObject *module, PyObject *nothing) {
    (void)module, (void)nothing;
    settle_clock();
    dandelion_syscall(DANDELION_SYS_STARTING, 0, 0, 0);
    return none();
}

static PyObject *server(PyObject *module, PyObject *signal) {
    (void)module;
    int overflow;
    return PyLong_FromLong(dandelion_syscall(DANDELION_SYS_SERVER, PyLong_AsLongAndOverflow(signal, &overflow), 0, 0));
}

static PyObject *set_type(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *object, *type;
    if (!PyArg_ParseTuple(arguments, "OO", &object, &type)) return NULL;
    object->type = type;
    return none();
}

PyObject *make_module(void) {
    static PyMethodDef methods[] = {
        {"run", run, METH_NOARGS, NULL},
        {"set_names", set_names, METH_O, NULL},
        {"environment", environment, METH_NOARGS, NULL},
        {"starting", starting, METH_NOARGS, NULL},
        {"set_type", set_type, METH_VARARGS, NULL},
        {"server", server, METH_O, NULL},
        {"prepare_snapshot", prepare_snapshot, METH_O, NULL},
        {"has_calls", has_calls, METH_NOARGS, NULL},
        {"prepare_requests", prepare_requests, METH_VARARGS, NULL},
        {"start", start_request, METH_VARARGS, NULL},
        {"finish", finish_request, METH_O, NULL},
        {0},
    };
    static PyModuleDef definition = {.head.references = 1, .name = "_dandelion", .state_size = -1, .methods = methods};
    return PyModule_Create2(&definition, PYTHON_ABI_VERSION);
}
