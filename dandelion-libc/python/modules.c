/* Built-in modules: our own, and one that distributions ship only as a shared object. */
#include "runtime.h"

static PyObject *set_names(PyObject *Py_UNUSED(module), PyObject *are_outputs) {
    long side = are_outputs == Py_True, count = dandelion_call(DANDELION_SYS_COUNT, side, 0, 0);
    PyObject *names = PyList_New(count);
    for (long set = 0; names != NULL && set < count; set++) {
        PyObject *name = PyUnicode_FromString((const char *)dandelion_call(DANDELION_SYS_NAME, side, set, 0));
        if (name == NULL || PyList_SetItem(names, set, name) < 0) Py_CLEAR(names);
    }
    return names;
}

static PyObject *starting(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    dandelion_call(DANDELION_SYS_STARTING, 0, 0, 0);
    Py_RETURN_NONE;
}

static PyObject *make_dandelion(void) {
    static PyMethodDef methods[] = {
        {"set_names", set_names, METH_O, NULL},
        {"starting", starting, METH_NOARGS, NULL},
        {"read_json", read_json, METH_O, NULL},
        {"write_json", write_json, METH_VARARGS, NULL},
        {0},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_dandelion", .m_methods = methods};
    return PyModuleDef_Init(&definition);
}

static PyObject *copy_context(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) { return PyContext_CopyCurrent(); }

/* The types are in the interpreter's core, so the module only has to name them. */
static PyObject *make_contextvars(void) {
    static PyMethodDef methods[] = {{"copy_context", copy_context, METH_NOARGS, NULL}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_contextvars", .m_size = -1, .m_methods = methods};
    PyTypeObject *types[] = {&PyContext_Type, &PyContextVar_Type, &PyContextToken_Type};
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module != NULL && i < Py_ARRAY_LENGTH(types); i++) {
        if (PyModule_AddType(module, types[i]) < 0) Py_CLEAR(module);
    }
    return module;
}

/* Where libpython has a module of its own, that comes first. */
bool add_modules(void) {
    static struct _inittab modules[] = {{"_dandelion", make_dandelion}, {"_contextvars", make_contextvars}, {0}};
    return PyImport_ExtendInittab(modules) == 0;
}
