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
    PyObject *form;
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
    plan.count = PyList_Size(parameters);
    plan.positional_count = plan.count - PyTuple_Size(plan.keywords);
    plan.output_count = dandelion_syscall(DANDELION_SYS_COUNT, 1, 0, 0);
    plan.stdout_set = -1;
    for (Py_ssize_t set = 0; set < plan.output_count; set++) {
        if (strcmp((const char *)dandelion_syscall(DANDELION_SYS_NAME, 1, set, 0), "stdout") == 0) plan.stdout_set = set;
    }
    for (Py_ssize_t i = 0; i < plan.count; i++) {
        parameter *next = &plan.parameters[i];
        if (!PyArg_ParseTuple(PyList_GetItem(parameters, i), "lOp|O", &next->set, &next->form, &next->is_list, &next->fallback)) {
            return false;
        }
    }
    return true;
}

static PyObject *decode(PyObject *form, const dandelion_item *item) {
    const char *data = item->size > 0 ? item->data : "", *name = item->name_size > 0 ? item->name : "";
    Py_ssize_t size = (Py_ssize_t)item->size;
    if (form == &PyBytes_Type) return PyBytes_FromStringAndSize(data, size);
    if (form == plan.item_type) {
        PyObject *label = PyUnicode_DecodeUTF8(name, (Py_ssize_t)item->name_size, NULL);
        return label != NULL ? PyObject_CallFunction(form, "NIN", label, item->key, PyBytes_FromStringAndSize(data, size)) : NULL;
    }
    if (form != &PyUnicode_Type && form != &PyLong_Type && form != &PyFloat_Type && form != &PyDict_Type) {
        return PyObject_CallMethod(form, "parse", "N", PyBytes_FromStringAndSize(data, size));
    }
    PyObject *text = PyUnicode_DecodeUTF8(data, size, NULL);
    if (text == NULL || form == &PyUnicode_Type) return text;
    PyObject *value = form == &PyLong_Type    ? PyNumber_Long(text)
                      : form == &PyFloat_Type ? PyFloat_FromString(text)
                                              : PyObject_CallFunctionObjArgs(plan.loads, text, NULL);
    Py_DecRef(text);
    if (value == NULL || value->type == form) return value;
    return PyErr_Format(PyExc_ValueError, "it is JSON for a %S", PyObject_GetAttrString(value->type, "__name__"));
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
    long count = dandelion_syscall(DANDELION_SYS_INPUT, wanted->set, (long)&items, 0);
    if (count == 0 && wanted->fallback != NULL) return wanted->fallback;
    if (!wanted->is_list) {
        return count == 1 ? value_of(index, items, 0) : PyObject_CallMethod(plan.handler, "reject_count", "nl", index, count);
    }
    PyObject *list = PyList_New(count);
    for (long position = 0; list != NULL && position < count; position++) {
        PyObject *value = value_of(index, items, position);
        if (value == NULL) return NULL;
        PyList_SetItem(list, position, value);
    }
    return list;
}

static PyObject *as_json(PyObject *value) {
    PyObject *text = PyObject_CallFunctionObjArgs(plan.dumps, value, NULL);
    if (text != NULL || !(PyErr_ExceptionMatches(PyExc_ValueError) || PyErr_ExceptionMatches(PyExc_TypeError))) return text;
    return PyObject_CallMethod(plan.handler, "reject_json", "OO", value, take_error());
}

/* As the plain type shows it, since a subclass such as an `IntEnum` has another way. */
static PyObject *as_number(PyObject *type, PyObject *value) { return ((PyObject *(*)(PyObject *))PyType_GetSlot(type, Py_tp_repr))(value); }

/* The bytes or the text that stand for a value of another type. */
static PyObject *plainer(Py_ssize_t set, PyObject *value) {
    if (value->type == &PyBool_Type) return PyUnicode_FromString(value == Py_True ? "true" : "false");
    if (is_a(value, &PyDict_Type)) return as_json(value);
    if (is_a(value, &PyLong_Type)) return as_number(&PyLong_Type, value);
    if (is_a(value, &PyFloat_Type)) return as_number(&PyFloat_Type, value);
    if (is_a(value, &PyByteArray_Type) || is_a(value, &PyMemoryView_Type)) return PyBytes_FromObject(value);
    return PyObject_CallMethod(plan.handler, "convert", "nO", set, value);
}

static bool encode(Py_ssize_t set, PyObject *value, dandelion_item *item) {
    Py_ssize_t size = 0;
    if (is_a(value, &PyUnicode_Type)) {
        item->data = (void *)PyUnicode_AsUTF8AndSize(value, &size);
    } else if (is_a(value, &PyBytes_Type)) {
        char *data = NULL;
        PyBytes_AsStringAndSize(value, &data, &size);
        item->data = data;
    } else {
        value = plainer(set, value);
        return value != NULL && encode(set, value, item);
    }
    item->size = (size_t)size;
    return item->data != NULL;
}

/* Returns the item's data, and takes its name and key. */
static PyObject *unpack(PyObject *value, dandelion_item *item, long *flags) {
    PyObject *name = PyObject_GetAttrString(value, "name"), *key = name != NULL ? PyObject_GetAttrString(value, "key") : NULL;
    if (key == NULL) return NULL;
    int overflow;
    long number = is_a(key, &PyLong_Type) ? PyLong_AsLongAndOverflow(key, &overflow) : key == Py_None ? 0 : -1;
    if (!is_a(name, &PyUnicode_Type) || number < 0 || number > UINT32_MAX) return PyObject_CallMethod(plan.handler, "reject_label", "OO", name, key);
    Py_ssize_t size = 0;
    item->name = PyUnicode_AsUTF8AndSize(name, &size);
    item->name_size = (size_t)size;
    item->key = (uint32_t)number;
    if (key != Py_None) *flags |= DANDELION_OUTPUT_KEYED;
    return item->name != NULL ? PyObject_GetAttrString(value, "data") : NULL;
}

/* The items of `stdout` are read end to end, and JSON values would run together there. */
static PyObject *as_line(Py_ssize_t set, PyObject *value) {
    if (set != plan.stdout_set || !(is_a(value, &PyDict_Type) || is_a(value, &PyLong_Type) || is_a(value, &PyFloat_Type))) return value;
    dandelion_item text = {0};
    return encode(set, value, &text) ? PyBytes_FromFormat("%s\n", (const char *)text.data) : NULL;
}

static bool put_item(Py_ssize_t set, PyObject *value) {
    dandelion_item item = {0};
    long flags = DANDELION_OUTPUT_LASTS;
    Py_IncRef(value);
    if (is_a(value, plan.item_type)) value = unpack(value, &item, &flags);
    return value != NULL && encode(set, value, &item) && dandelion_syscall(DANDELION_SYS_OUTPUT, set, (long)&item, flags) == 0;
}

static bool put_set(Py_ssize_t set, PyObject *value) {
    if (value == Py_None) return true;
    if (!is_a(value, &PyList_Type)) return put_item(set, value);
    /* Even an empty list takes the place of what was printed. */
    dandelion_syscall(DANDELION_SYS_OUTPUT, set, 0, 0);
    for (Py_ssize_t i = 0; i < PyList_Size(value); i++) {
        PyObject *member = as_line(set, PyList_GetItem(value, i));
        if (member == NULL || !put_item(set, member)) return false;
    }
    return true;
}

static bool put_result(PyObject *result) {
    if (result == Py_None) return true;
    bool is_tuple = is_a(result, &PyTuple_Type);
    Py_ssize_t count = is_tuple ? PyTuple_Size(result) : 1;
    if (count != plan.output_count) return PyObject_CallMethod(plan.handler, "reject_result", "n", count) != NULL;
    for (Py_ssize_t set = 0; set < count; set++) {
        if (!put_set(set, is_tuple ? PyTuple_GetItem(result, set) : result)) return false;
    }
    return true;
}

bool make_call(void) {
    PyObject *arguments = PyTuple_New(plan.positional_count), *keywords = plan.positional_count < plan.count ? PyDict_New() : NULL;
    if (arguments == NULL || (keywords == NULL && plan.positional_count < plan.count)) return false;
    dandelion_syscall(DANDELION_SYS_READY, 0, 0, 0);
    for (Py_ssize_t i = 0; i < PyList_Size(plan.fork_hooks); i++) {
        if (PyObject_CallNoArgs(PyList_GetItem(plan.fork_hooks, i)) == NULL) return false;
    }
    for (Py_ssize_t i = 0; i < plan.count; i++) {
        PyObject *value = argument(i);
        Py_ssize_t keyword = i - plan.positional_count;
        if (value == NULL) return false;
        if ((keyword < 0 ? PyTuple_SetItem(arguments, i, value) : PyDict_SetItem(keywords, PyTuple_GetItem(plan.keywords, keyword), value)) < 0) {
            return false;
        }
    }
    PyObject *result = PyObject_Call(plan.function, arguments, keywords);
    return result != NULL && put_result(result);
}
