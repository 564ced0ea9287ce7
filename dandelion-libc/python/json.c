/*
 * The common cases of JSON, since distributions ship `_json` only as a shared object.
 *
 * Both directions give None for whatever is unusual or wrong. The standard library then does the
 * work again in Python, so every error and every odd case is exactly its own.
 */
#include "runtime.h"

/* Also what stops a value that contains itself. */
enum { MAX_DEPTH = 100 };

/* Each escape's letter, and the character that it stands for. */
static const char LETTERS[] = "\"\\bfnrt/", ESCAPED[] = "\"\\\b\f\n\r\t/";

static PyObject *or_none(PyObject *result) {
    if (result != NULL) return result;
    PyErr_Clear();
    Py_RETURN_NONE;
}

typedef struct {
    PyObject *text;
    Py_ssize_t next;
    /* The keys so far, so that the rows of a table share theirs. */
    PyObject *keys;
} reader;

/* A string ends in a NUL, which only the end of `read_json` steps over. */
static Py_UCS4 peek(const reader *in) { return PyUnicode_READ(PyUnicode_KIND(in->text), PyUnicode_DATA(in->text), in->next); }

static bool accept(reader *in, char wanted) {
    bool is_there = peek(in) == (Py_UCS4)wanted;
    in->next += is_there;
    return is_there;
}

static bool accept_word(reader *in, const char *word) {
    while (*word != '\0' && accept(in, *word)) word++;
    return *word == '\0';
}

static bool accept_digits(reader *in) {
    Py_ssize_t start = in->next;
    while (peek(in) - '0' < 10) in->next++;
    return in->next > start;
}

static bool accept_sign(reader *in, char sign) {
    while (accept(in, ' ') || accept(in, '\n') || accept(in, '\r') || accept(in, '\t')) {}
    return accept(in, sign);
}

/* The four digits after `\u`, or -1. */
static long read_unit(reader *in) {
    char digits[5] = {0};
    for (int i = 0; i < 4; i++, in->next++) {
        if (peek(in) > 127 || !Py_ISXDIGIT(peek(in))) return -1;
        digits[i] = (char)peek(in);
    }
    return strtol(digits, NULL, 16);
}

/* What follows a backslash, or -1. */
static long read_escape(reader *in) {
    for (size_t i = 0; LETTERS[i] != '\0'; i++) {
        if (accept(in, LETTERS[i])) return ESCAPED[i];
    }
    long high = accept(in, 'u') ? read_unit(in) : -1;
    if (high < 0xD800 || high > 0xDBFF) return high;
    long low = accept_word(in, "\\u") ? read_unit(in) : -1;
    return low >= 0xDC00 && low <= 0xDFFF ? 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00) : -1;
}

/* From after the opening quote. The first pass checks and measures. */
static PyObject *read_string(reader *in) {
    Py_ssize_t start = in->next, length = 0;
    long widest = 0;
    for (; !accept(in, '"'); length++) {
        long character = peek(in);
        if (character < ' ') return NULL;
        in->next++;
        if (character == '\\' && (character = read_escape(in)) < 0) return NULL;
        widest = Py_MAX(widest, character);
    }
    if (length == in->next - 1 - start) return PyUnicode_Substring(in->text, start, start + length);
    PyObject *string = PyUnicode_New(length, (Py_UCS4)widest);
    reader again = {in->text, start, NULL};
    for (Py_ssize_t i = 0; string != NULL && i < length; i++) {
        Py_UCS4 character = peek(&again);
        again.next++;
        if (character == '\\') character = (Py_UCS4)read_escape(&again);
        PyUnicode_WRITE(PyUnicode_KIND(string), PyUnicode_DATA(string), i, character);
    }
    return string;
}

static PyObject *read_number(reader *in) {
    Py_ssize_t start = in->next;
    accept(in, '-');
    if (!accept(in, '0') && !accept_digits(in)) return NULL;
    Py_ssize_t whole_end = in->next;
    if (accept(in, '.') && !accept_digits(in)) return NULL;
    if (accept(in, 'e') || accept(in, 'E')) {
        if (!accept(in, '-')) accept(in, '+');
        if (!accept_digits(in)) return NULL;
    }
    PyObject *digits = PyUnicode_Substring(in->text, start, in->next);
    if (digits == NULL) return NULL;
    PyObject *number = in->next == whole_end ? PyLong_FromUnicodeObject(digits, 10) : PyFloat_FromString(digits);
    Py_DECREF(digits);
    return number;
}

static PyObject *read_value(reader *in, int depth);

static bool read_element(reader *in, PyObject *list, int depth) {
    PyObject *value = read_value(in, depth);
    bool is_added = value != NULL && PyList_Append(list, value) == 0;
    Py_XDECREF(value);
    return is_added;
}

static bool read_member(reader *in, PyObject *dict, int depth) {
    PyObject *key = accept_sign(in, '"') ? read_string(in) : NULL;
    PyObject *shared = key != NULL ? PyDict_SetDefault(in->keys, key, key) : NULL;
    PyObject *value = shared != NULL && accept_sign(in, ':') ? read_value(in, depth) : NULL;
    bool is_added = value != NULL && PyDict_SetItem(dict, shared, value) == 0;
    Py_XDECREF(key);
    Py_XDECREF(value);
    return is_added;
}

static PyObject *fill(reader *in, PyObject *container, bool (*read_one)(reader *, PyObject *, int), char closer, int depth) {
    if (container == NULL || accept_sign(in, closer)) return container;
    while (depth < MAX_DEPTH && read_one(in, container, depth + 1)) {
        if (accept_sign(in, closer)) return container;
        if (!accept(in, ',')) break;
    }
    Py_DECREF(container);
    return NULL;
}

static PyObject *read_value(reader *in, int depth) {
    if (accept_sign(in, '"')) return read_string(in);
    if (accept(in, '[')) return fill(in, PyList_New(0), read_element, ']', depth);
    if (accept(in, '{')) return fill(in, PyDict_New(), read_member, '}', depth);
    switch (peek(in)) {
    case 't': return accept_word(in, "true") ? Py_NewRef(Py_True) : NULL;
    case 'f': return accept_word(in, "false") ? Py_NewRef(Py_False) : NULL;
    case 'n': return accept_word(in, "null") ? Py_NewRef(Py_None) : NULL;
    default: return read_number(in);
    }
}

PyObject *read_json(PyObject *Py_UNUSED(module), PyObject *text) {
    if (!PyUnicode_Check(text)) Py_RETURN_NONE;
    reader in = {text, 0, PyDict_New()};
    PyObject *value = in.keys != NULL ? read_value(&in, 0) : NULL;
    if (value != NULL && !(accept_sign(&in, '\0') && in.next > PyUnicode_GET_LENGTH(text))) Py_CLEAR(value);
    Py_XDECREF(in.keys);
    return or_none(value);
}

typedef struct {
    const char *comma, *colon;
    int is_ascii, sorts_keys;
    char *data; /* UTF-8 */
    size_t size, capacity;
} writer;

static bool put(writer *out, const char *data, size_t size) {
    if (size > out->capacity - out->size) {
        char *larger = PyMem_Realloc(out->data, 2 * (out->size + size));
        if (larger == NULL) return false;
        out->data = larger;
        out->capacity = 2 * (out->size + size);
    }
    if (size > 0) memcpy(out->data + out->size, data, size);
    out->size += size;
    return true;
}

static bool put_text(writer *out, const char *text) { return put(out, text, strlen(text)); }

static bool put_unit(writer *out, Py_UCS4 unit) {
    char escape[6] = "\\u";
    for (int i = 5; i >= 2; i--, unit /= 16) escape[i] = "0123456789abcdef"[unit % 16];
    return put(out, escape, sizeof escape);
}

static bool put_escape(writer *out, Py_UCS4 character) {
    const char *known = character < 128 ? memchr(ESCAPED, (int)character, sizeof ESCAPED - 1) : NULL;
    if (known != NULL) return put(out, (char[]){'\\', LETTERS[known - ESCAPED]}, 2);
    if (character < 0x10000) return put_unit(out, character);
    return put_unit(out, 0xD800 + ((character - 0x10000) >> 10)) && put_unit(out, 0xDC00 + character % 1024);
}

static bool put_string(writer *out, PyObject *string) {
    Py_ssize_t size;
    const char *plain = PyUnicode_AsUTF8AndSize(string, &size), *next = plain;
    if (plain == NULL || !put_text(out, "\"")) return false;
    for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(string); i++) {
        Py_UCS4 character = PyUnicode_READ_CHAR(string, i);
        const char *after = next + 1 + (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
        if (character < ' ' || character == '"' || character == '\\' || (out->is_ascii && character > '~')) {
            if (!put(out, plain, (size_t)(next - plain)) || !put_escape(out, character)) return false;
            plain = after;
        }
        next = after;
    }
    return put(out, plain, (size_t)(next - plain)) && put_text(out, "\"");
}

static bool put_number(writer *out, PyObject *number) {
    PyObject *digits = PyObject_Repr(number);
    bool is_put = digits != NULL && put_text(out, PyUnicode_DATA(digits));
    Py_XDECREF(digits);
    return is_put;
}

static bool put_value(writer *out, PyObject *value, int depth);

static bool put_array(writer *out, PyObject *sequence, int depth) {
    bool is_put = put_text(out, "[");
    for (Py_ssize_t i = 0; is_put && i < PySequence_Fast_GET_SIZE(sequence); i++) {
        PyObject *element = Py_NewRef(PySequence_Fast_GET_ITEM(sequence, i));
        is_put = (i == 0 || put_text(out, out->comma)) && put_value(out, element, depth);
        Py_DECREF(element);
    }
    return is_put && put_text(out, "]");
}

static bool put_object(writer *out, PyObject *dict, int depth) {
    PyObject *members = PyMapping_Items(dict);
    bool is_put = members != NULL && (!out->sorts_keys || PyList_Sort(members) == 0) && put_text(out, "{");
    for (Py_ssize_t i = 0; is_put && i < PyList_GET_SIZE(members); i++) {
        PyObject *key, *value;
        is_put = PyArg_UnpackTuple(PyList_GET_ITEM(members, i), "", 2, 2, &key, &value) && PyUnicode_CheckExact(key) &&
                 (i == 0 || put_text(out, out->comma)) && put_string(out, key) && put_text(out, out->colon) &&
                 put_value(out, value, depth);
    }
    Py_XDECREF(members);
    return is_put && put_text(out, "}");
}

static bool put_value(writer *out, PyObject *value, int depth) {
    if (PyUnicode_CheckExact(value)) return put_string(out, value);
    if (PyLong_CheckExact(value)) return put_number(out, value);
    if (PyFloat_CheckExact(value)) return isfinite(PyFloat_AS_DOUBLE(value)) && put_number(out, value);
    if (PyBool_Check(value)) return put_text(out, value == Py_True ? "true" : "false");
    if (value == Py_None) return put_text(out, "null");
    if (depth == MAX_DEPTH) return false;
    if (PyList_CheckExact(value) || PyTuple_CheckExact(value)) return put_array(out, value, depth + 1);
    return PyDict_Check(value) && put_object(out, value, depth + 1);
}

PyObject *write_json(PyObject *Py_UNUSED(module), PyObject *arguments) {
    writer out = {0};
    PyObject *value;
    bool is_put = PyArg_ParseTuple(arguments, "Osspp", &value, &out.comma, &out.colon, &out.is_ascii, &out.sorts_keys) &&
                  put_value(&out, value, 0);
    PyObject *text = is_put ? PyUnicode_DecodeUTF8(out.data, (Py_ssize_t)out.size, NULL) : NULL;
    PyMem_Free(out.data);
    return or_none(text);
}
