/*
 * One call of a handler: sets become arguments, and the result becomes sets.
 *
 * This is all that runs between the snapshot and the handler, so it looks nothing up. The call's
 * memory is thrown away after it: what is returned is never freed, and so need not be copied.
 * The `reject_*` methods of `Handler` raise exceptions that say what to do.
 */
#include "runtime.h"

enum { MAX_SETS = 64 };

typedef struct {
    long set;
    /* The type of each item: one of FORMS in _dandelion_handler.py. */
    PyTypeObject *form;
    int is_list;
    /* What an empty set stands for, if anything. */
    PyObject *fallback;
} parameter;

static struct {
    PyObject *handler, *function, *keywords, *item_type, *loads, *dumps, *fork_hooks;
    Py_ssize_t count, positional_count, output_count, stdout_set;
    parameter parameters[MAX_SETS];
} plan;

bool prepare_call(PyObject *handler) {
    PyObject *fields = PyObject_CallMethod(handler, "plan", NULL), *parameters;
    plan.handler = handler;
    if (fields == NULL || !PyArg_ParseTuple(fields, "OO!O!OOOO!", &plan.function, &PyList_Type, &parameters, &PyTuple_Type,
                                            &plan.keywords, &plan.item_type, &plan.loads, &plan.dumps, &PyList_Type, &plan.fork_hooks)) {
        return false;
    }
    /* There is one for each input, so they fit. */
    plan.count = PyList_GET_SIZE(parameters);
    plan.positional_count = plan.count - PyTuple_GET_SIZE(plan.keywords);
    if (plan.positional_count == plan.count) plan.keywords = NULL;
    plan.output_count = dandelion_call(DANDELION_SYS_COUNT, 1, 0, 0);
    plan.stdout_set = -1;
    for (Py_ssize_t set = 0; set < plan.output_count; set++) {
        if (strcmp((const char *)dandelion_call(DANDELION_SYS_NAME, 1, set, 0), "stdout") == 0) plan.stdout_set = set;
    }
    for (Py_ssize_t i = 0; i < plan.count; i++) {
        parameter *next = &plan.parameters[i];
        if (!PyArg_ParseTuple(PyList_GET_ITEM(parameters, i), "lOp|O", &next->set, &next->form, &next->is_list, &next->fallback)) {
            return false;
        }
    }
    return true;
}

static PyObject *decode(PyTypeObject *form, const dandelion_item *item) {
    const char *data = item->size > 0 ? item->data : "", *name = item->name_size > 0 ? item->name : "";
    Py_ssize_t size = (Py_ssize_t)item->size;
    if (form == &PyBytes_Type) return PyBytes_FromStringAndSize(data, size);
    if ((PyObject *)form == plan.item_type) {
        return PyObject_CallFunction(plan.item_type, "s#Iy#", name, (Py_ssize_t)item->name_size, item->key, data, size);
    }
    PyObject *text = PyUnicode_DecodeUTF8(data, size, NULL);
    if (text == NULL || form == &PyUnicode_Type) return text;
    PyObject *value = form == &PyLong_Type    ? PyLong_FromUnicodeObject(text, 10)
                      : form == &PyFloat_Type ? PyFloat_FromString(text)
                                              : PyObject_CallOneArg(plan.loads, text);
    Py_DECREF(text);
    if (value == NULL || Py_IS_TYPE(value, form)) return value;
    return PyErr_Format(PyExc_ValueError, "it is JSON for a %s", Py_TYPE(value)->tp_name);
}

static PyObject *take_error(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    return error;
}

static PyObject *value_of(Py_ssize_t index, const dandelion_item *items, long position) {
    PyObject *value = decode(plan.parameters[index].form, &items[position]);
    if (value != NULL || !PyErr_ExceptionMatches(PyExc_ValueError)) return value;
    return PyObject_CallMethod(plan.handler, "reject_item", "nlO", index, position, take_error());
}

static PyObject *argument(Py_ssize_t index) {
    const parameter *wanted = &plan.parameters[index];
    const dandelion_item *items = NULL;
    long count = dandelion_call(DANDELION_SYS_INPUT, wanted->set, (long)&items, 0);
    if (count == 0 && wanted->fallback != NULL) return wanted->fallback;
    if (!wanted->is_list) {
        return count == 1 ? value_of(index, items, 0) : PyObject_CallMethod(plan.handler, "reject_count", "nl", index, count);
    }
    PyObject *list = PyList_New(count);
    for (long position = 0; list != NULL && position < count; position++) {
        PyObject *value = value_of(index, items, position);
        if (value == NULL) return NULL;
        PyList_SET_ITEM(list, position, value);
    }
    return list;
}

static PyObject *as_json(PyObject *value) {
    PyObject *text = PyObject_CallOneArg(plan.dumps, value);
    if (text != NULL || !(PyErr_ExceptionMatches(PyExc_ValueError) || PyErr_ExceptionMatches(PyExc_TypeError))) return text;
    return PyObject_CallMethod(plan.handler, "reject_json", "OO", value, take_error());
}

static bool encode(Py_ssize_t set, PyObject *value, dandelion_item *item) {
    Py_ssize_t size;
    if (PyBytes_Check(value)) {
        item->data = PyBytes_AS_STRING(value);
        size = PyBytes_GET_SIZE(value);
    } else if (PyUnicode_Check(value)) {
        item->data = (void *)PyUnicode_AsUTF8AndSize(value, &size);
    } else {
        PyObject *plainer = PyBool_Check(value)                                     ? PyUnicode_FromString(value == Py_True ? "true" : "false")
                            : PyLong_Check(value)                                   ? PyLong_Type.tp_repr(value)
                            : PyFloat_Check(value)                                  ? PyFloat_Type.tp_repr(value)
                            : PyDict_Check(value)                                   ? as_json(value)
                            : PyByteArray_Check(value) || PyMemoryView_Check(value) ? PyBytes_FromObject(value)
                            : PyObject_CallMethod(plan.handler, "reject_value", "nO", set, value);
        return plainer != NULL && encode(set, plainer, item);
    }
    item->size = (size_t)size;
    return item->data != NULL;
}

/* Returns the item's data, and takes its name and key. */
static PyObject *unpack(PyObject *value, dandelion_item *item, long *flags) {
    PyObject *name = PyObject_GetAttrString(value, "name"), *key = name != NULL ? PyObject_GetAttrString(value, "key") : NULL;
    if (key == NULL) return NULL;
    int overflow;
    long number = PyLong_Check(key) ? PyLong_AsLongAndOverflow(key, &overflow) : key == Py_None ? 0 : -1;
    if (!PyUnicode_Check(name) || number < 0 || number > UINT32_MAX) return PyObject_CallMethod(plan.handler, "reject_label", "OO", name, key);
    Py_ssize_t size = 0;
    item->name = PyUnicode_AsUTF8AndSize(name, &size);
    item->name_size = (size_t)size;
    item->key = (uint32_t)number;
    if (key != Py_None) *flags |= DANDELION_OUTPUT_KEYED;
    return item->name != NULL ? PyObject_GetAttrString(value, "data") : NULL;
}

/* The items of `stdout` are read end to end, and JSON values would run together there. */
static PyObject *as_line(Py_ssize_t set, PyObject *value) {
    if (set != plan.stdout_set || !(PyDict_Check(value) || PyLong_Check(value) || PyFloat_Check(value))) return value;
    dandelion_item text = {0};
    return encode(set, value, &text) ? PyBytes_FromFormat("%s\n", (const char *)text.data) : NULL;
}

static bool put_item(Py_ssize_t set, PyObject *value) {
    dandelion_item item = {0};
    long flags = DANDELION_OUTPUT_LASTS;
    Py_INCREF(value);
    if (PyObject_TypeCheck(value, (PyTypeObject *)plan.item_type)) value = unpack(value, &item, &flags);
    return value != NULL && encode(set, value, &item) && dandelion_call(DANDELION_SYS_OUTPUT, set, (long)&item, flags) == 0;
}

static bool put_set(Py_ssize_t set, PyObject *value) {
    if (value == Py_None) return true;
    if (!PyList_Check(value)) return put_item(set, value);
    /* Even an empty list takes the place of what was printed. */
    dandelion_call(DANDELION_SYS_OUTPUT, set, 0, 0);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(value); i++) {
        PyObject *member = as_line(set, PyList_GET_ITEM(value, i));
        if (member == NULL || !put_item(set, member)) return false;
    }
    return true;
}

static bool put_result(PyObject *result) {
    if (result == Py_None) return true;
    bool is_tuple = PyTuple_Check(result);
    Py_ssize_t count = is_tuple ? PyTuple_GET_SIZE(result) : 1;
    if (count != plan.output_count) return PyObject_CallMethod(plan.handler, "reject_result", "n", count) != NULL;
    for (Py_ssize_t set = 0; set < count; set++) {
        if (!put_set(set, is_tuple ? PyTuple_GET_ITEM(result, set) : result)) return false;
    }
    return true;
}

bool make_call(void) {
    PyObject *arguments[MAX_SETS];
    dandelion_call(DANDELION_SYS_READY, 0, 0, 0);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(plan.fork_hooks); i++) {
        if (PyObject_CallNoArgs(PyList_GET_ITEM(plan.fork_hooks, i)) == NULL) return false;
    }
    for (Py_ssize_t i = 0; i < plan.count; i++) {
        if ((arguments[i] = argument(i)) == NULL) return false;
    }
    PyObject *result = PyObject_Vectorcall(plan.function, arguments, (size_t)plan.positional_count, plan.keywords);
    return result != NULL && put_result(result);
}
