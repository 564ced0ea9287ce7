/*
 * The part of CPython's stable ABI that we use, as of 3.10. With these in place of Python.h, one build
 * works in every later version. Only the hooks for allocators are not in that ABI; they are as in 3.5.
 */
#ifndef DANDELION_PYTHON_CPYTHON_H
#define DANDELION_PYTHON_CPYTHON_H

#include <stddef.h>

typedef ptrdiff_t Py_ssize_t;

/* A type is an object too. A free-threaded build has another layout. */
typedef struct PyObject {
    Py_ssize_t references;
    struct PyObject *type;
} PyObject;

typedef PyObject *(*PyCFunction)(PyObject *module, PyObject *arguments);

enum { METH_VARARGS = 1, METH_NOARGS = 4, METH_O = 8, PYTHON_ABI_VERSION = 3, Py_tp_repr = 66 };

typedef struct {
    const char *name;
    PyCFunction function;
    int flags;
    const char *doc;
} PyMethodDef;

typedef struct {
    PyObject head;
    void *reserved[3];
    const char *name, *doc;
    Py_ssize_t state_size;
    PyMethodDef *methods;
    void *hooks[4];
} PyModuleDef;

enum { PYMEM_DOMAIN_MEM = 1, PYMEM_DOMAIN_OBJ = 2 };

typedef struct {
    void *context;
    void *(*malloc)(void *context, size_t size);
    void *(*calloc)(void *context, size_t count, size_t size);
    void *(*realloc)(void *context, void *memory, size_t size);
    void (*free)(void *context, void *memory);
} PyMemAllocatorEx;

extern PyObject PyBool_Type, PyByteArray_Type, PyBytes_Type, PyDict_Type, PyFloat_Type, PyList_Type, PyLong_Type,
    PyMemoryView_Type, PyTuple_Type, PyUnicode_Type, _Py_NoneStruct, _Py_TrueStruct;
extern PyObject *PyExc_MemoryError, *PyExc_OSError, *PyExc_SystemExit, *PyExc_TypeError, *PyExc_ValueError;

#define Py_None (&_Py_NoneStruct)
#define Py_True (&_Py_TrueStruct)

int Py_BytesMain(int count, char **arguments);
const char *Py_GetVersion(void);
void Py_IncRef(PyObject *object);
void Py_DecRef(PyObject *object);
PyObject *Py_BuildValue(const char *format, ...);
int PyArg_ParseTuple(PyObject *tuple, const char *format, ...);

PyObject *PyBool_FromLong(long truth);

int PyBytes_AsStringAndSize(PyObject *bytes, char **data, Py_ssize_t *size);
PyObject *PyBytes_FromFormat(const char *format, ...);
PyObject *PyBytes_FromObject(PyObject *object);
PyObject *PyBytes_FromString(const char *text);
PyObject *PyBytes_FromStringAndSize(const char *data, Py_ssize_t size);

PyObject *PyDict_GetItemWithError(PyObject *dict, PyObject *key);
PyObject *PyDict_New(void);
int PyDict_SetItem(PyObject *dict, PyObject *key, PyObject *value);

int PyErr_CheckSignals(void);
void PyErr_Clear(void);
void PyErr_Display(PyObject *type, PyObject *error, PyObject *traceback);
int PyErr_ExceptionMatches(PyObject *type);
void PyErr_Fetch(PyObject **type, PyObject **error, PyObject **traceback);
PyObject *PyErr_Format(PyObject *type, const char *format, ...);
PyObject *PyErr_NoMemory(void);
void PyErr_NormalizeException(PyObject **type, PyObject **error, PyObject **traceback);
void PyErr_SetObject(PyObject *type, PyObject *value);

PyObject *PyEval_EvalCode(PyObject *code, PyObject *globals, PyObject *locals);
void PyEval_RestoreThread(void *thread);
void *PyEval_SaveThread(void);
PyObject *PyFloat_FromString(PyObject *text);

PyObject *PyImport_AddModule(const char *name);
int PyImport_AppendInittab(const char *name, PyObject *(*make)(void));
PyObject *PyImport_ImportModule(const char *name);

int PyList_Append(PyObject *list, PyObject *member);
PyObject *PyList_GetItem(PyObject *list, Py_ssize_t index);
PyObject *PyList_New(Py_ssize_t size);
int PyList_SetItem(PyObject *list, Py_ssize_t index, PyObject *member);
Py_ssize_t PyList_Size(PyObject *list);

long PyLong_AsLongAndOverflow(PyObject *number, int *overflow);
PyObject *PyLong_FromLong(long number);

void PyMem_Free(void *memory);
void PyMem_GetAllocator(int domain, PyMemAllocatorEx *allocator);
void *PyMem_Malloc(size_t size);
void PyMem_SetAllocator(int domain, PyMemAllocatorEx *allocator);

PyObject *PyModule_Create2(PyModuleDef *definition, int version);
PyModuleDef *PyModule_GetDef(PyObject *module);
PyObject *PyModule_GetDict(PyObject *module);

PyObject *PyNumber_Long(PyObject *object);

PyObject *PyObject_Call(PyObject *function, PyObject *arguments, PyObject *keywords);
PyObject *PyObject_CallFunction(PyObject *function, const char *format, ...);
PyObject *PyObject_CallFunctionObjArgs(PyObject *function, ...);
PyObject *PyObject_CallMethod(PyObject *object, const char *name, const char *format, ...);
PyObject *PyObject_CallNoArgs(PyObject *function);
PyObject *PyObject_GetAttrString(PyObject *object, const char *name);
int PyObject_HasAttrString(PyObject *object, const char *name);

PyObject *PySys_GetObject(const char *name);

PyObject *PyTuple_GetItem(PyObject *tuple, Py_ssize_t index);
PyObject *PyTuple_New(Py_ssize_t size);
int PyTuple_SetItem(PyObject *tuple, Py_ssize_t index, PyObject *member);
Py_ssize_t PyTuple_Size(PyObject *tuple);

void *PyType_GetSlot(PyObject *type, int slot);
int PyType_IsSubtype(PyObject *type, PyObject *base);

const char *PyUnicode_AsUTF8AndSize(PyObject *text, Py_ssize_t *size);
PyObject *PyUnicode_DecodeUTF8(const char *data, Py_ssize_t size, const char *errors);
PyObject *PyUnicode_FromString(const char *text);
PyObject *PyUnicode_InternFromString(const char *text);

#endif
