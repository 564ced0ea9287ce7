/*
 * The calls that a script makes: values become a request, and the reply becomes lists of items.
 *
 * This is in C since every object that Python code touches on the way would be a part of the continuation.
 */
#include "../common/message.h"
#include "runtime.h"

/* As `prepare_requests` in _dandelion.pyi describes them. */
static PyObject *item_type, *fields_of, *failure_of;

PyObject *has_calls(PyObject *module, PyObject *nothing) {
    (void)module, (void)nothing;
    /* An empty request is refused in any case, but with another error. */
    return PyBool_FromLong(dandelion_syscall(DANDELION_SYS_CALL, 0, 0, 0) != -EPERM);
}

PyObject *prepare_requests(PyObject *module, PyObject *arguments) {
    (void)module;
    if (!PyArg_ParseTuple(arguments, "OOO", &item_type, &fields_of, &failure_of)) return NULL;
    Py_IncRef(arguments);
    return none();
}

/* Gives false if it has raised. */
static bool get_data(PyObject *value, dandelion_item *item) {
    Py_ssize_t size = 0;
    char *data = NULL;
    if (value->type == &PyUnicode_Type) data = (char *)PyUnicode_AsUTF8AndSize(value, &size);
    else PyBytes_AsStringAndSize(value, &data, &size);
    item->data = data, item->size = (size_t)size;
    return data != NULL;
}

/* Takes bytes, text, or what `fields_of` has made of anything else. */
static bool write_set(message_writer *writer, PyObject *set) {
    bool is_list = set->type == &PyList_Type;
    Py_ssize_t count = is_list ? PyList_Size(set) : 1;
    write_number(writer, (size_t)count);
    for (Py_ssize_t i = 0; i < count; i++) {
        dandelion_item item = {0}, label = {0};
        PyObject *name, *data = set;
        int has_key = false;
        if (is_list && !(PyArg_ParseTuple(PyList_GetItem(set, i), "OpIO", &name, &has_key, &item.key, &data) && get_data(name, &label))) {
            return false;
        }
        if (!get_data(data, &item)) return false;
        item.name = label.data, item.name_size = label.size;
        write_item(writer, &item, has_key);
    }
    return true;
}

static bool write_request(message_writer *writer, const char *name, PyObject *sets) {
    write_number(writer, strlen(name));
    write_bytes(writer, name, strlen(name));
    write_number(writer, (size_t)PyTuple_Size(sets));
    for (Py_ssize_t i = 0; i < PyTuple_Size(sets); i++) {
        if (!write_set(writer, PyTuple_GetItem(sets, i))) return false;
    }
    return true;
}

static PyObject *send_request(const char *name, PyObject *sets) {
    message_writer writer = {0};
    if (!write_request(&writer, name, sets)) return NULL;
    if (writer.size > UINT32_MAX) return PyLong_FromLong(-EFBIG);
    writer = (message_writer){PyMem_Malloc(writer.size), 0};
    if (writer.start == NULL) return PyErr_NoMemory();
    write_request(&writer, name, sets);
    long descriptor = dandelion_syscall(DANDELION_SYS_CALL, (long)writer.start, (long)writer.size, 0);
    wipe(writer.start, writer.size);
    PyMem_Free(writer.start);
    return PyLong_FromLong(descriptor);
}

PyObject *start_request(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *name;
    PyObject *inputs;
    if (!PyArg_ParseTuple(arguments, "sO!", &name, &PyTuple_Type, &inputs)) return NULL;
    PyObject *sets = PyTuple_New(PyTuple_Size(inputs));
    for (Py_ssize_t i = 0; sets != NULL && i < PyTuple_Size(inputs); i++) {
        PyObject *set = PyTuple_GetItem(inputs, i);
        if (set->type == &PyBytes_Type || set->type == &PyUnicode_Type) Py_IncRef(set);
        else set = PyObject_CallFunctionObjArgs(fields_of, set, NULL);
        if (set == NULL || PyTuple_SetItem(sets, i, set) < 0) return Py_DecRef(sets), NULL;
    }
    PyObject *descriptor = sets != NULL ? send_request(name, sets) : NULL;
    Py_DecRef(sets);
    return descriptor;
}

static PyObject *read_set(char **next) {
    Py_ssize_t count = read_number(next);
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list != NULL && i < count; i++) {
        dandelion_item item = read_item(next);
        PyObject *value = PyObject_CallFunction(item_type, "NIN", PyUnicode_DecodeUTF8(item.name, (Py_ssize_t)item.name_size, NULL), item.key,
                                                PyBytes_FromStringAndSize(item.data, (Py_ssize_t)item.size));
        if (value == NULL || PyList_SetItem(list, i, value) < 0) return Py_DecRef(list), NULL;
    }
    return list;
}

static PyObject *read_reply(char *next) {
    Py_ssize_t code_size = read_number(&next);
    const char *code = read_bytes(&next, (size_t)code_size);
    Py_ssize_t count = read_number(&next);
    if (code_size > 0) {
        PyObject *error = PyObject_CallFunction(failure_of, "NN", PyUnicode_DecodeUTF8(code, code_size, NULL), read_set(&next));
        if (error != NULL) PyErr_SetObject(error->type, error);
        return Py_DecRef(error), NULL;
    }
    if (count == 1) return read_set(&next);
    PyObject *sets = PyTuple_New(count);
    for (Py_ssize_t i = 0; sets != NULL && i < count; i++) {
        PyObject *set = read_set(&next);
        if (set == NULL || PyTuple_SetItem(sets, i, set) < 0) return Py_DecRef(sets), NULL;
    }
    return sets;
}

/* Gives the size of the reply, or -1 if it has raised, as a signal's handler may. */
static long wait_for_reply(long descriptor) {
    for (;;) {
        void *thread = PyEval_SaveThread();
        long size = dandelion_syscall(DANDELION_SYS_REPLY, descriptor, 0, 0);
        PyEval_RestoreThread(thread);
        if (size >= 0) return size;
        if (size != -EINTR) return PyErr_Format(PyExc_OSError, "the descriptor of a call has been closed or changed"), -1;
        if (PyErr_CheckSignals() < 0) return -1;
    }
}

PyObject *finish_request(PyObject *module, PyObject *number) {
    (void)module;
    int overflow;
    long descriptor = PyLong_AsLongAndOverflow(number, &overflow), size = wait_for_reply(descriptor);
    char *reply = size >= 0 ? PyMem_Malloc((size_t)size) : NULL;
    if (reply == NULL) {
        dandelion_syscall(DANDELION_SYS_CANCEL, descriptor, 0, 0);
        return size >= 0 ? PyErr_NoMemory() : NULL;
    }
    dandelion_syscall(DANDELION_SYS_REPLY, descriptor, (long)reply, size);
    PyObject *outputs = read_reply(reply);
    wipe(reply, (size_t)size);
    PyMem_Free(reply);
    return outputs;
}

/* Python makes the text of an `OSError` with this. For a socket, the library OS knows more than the number. */
EXPORTED char *strerror(int number) {
    static char reason[1024], *(*next)(int);
    long size = number >= FIRST_SOCKET_ERROR ? dandelion_syscall(DANDELION_SYS_REASON, number, (long)reason, sizeof reason - 1) : 0;
    if (size > 0) return reason[size] = '\0', reason;
    if (next == NULL) next = dlsym(RTLD_NEXT, "strerror");
    return next(number);
}
