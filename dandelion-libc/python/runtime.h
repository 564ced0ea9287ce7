/* What the parts of the Python interpreter's `main` share. */
#ifndef DANDELION_PYTHON_RUNTIME_H
#define DANDELION_PYTHON_RUNTIME_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

#include "../common/calls.h"
#include "../include/dandelion.h"

/* Adds our built-in modules. Returns false if there is no memory for that. */
bool add_modules(void);

/* Functions of the module `_dandelion`, which _dandelion.pyi describes. */
PyObject *read_json(PyObject *module, PyObject *text);
PyObject *write_json(PyObject *module, PyObject *arguments);

/* From here on, small objects are packed into as few pages as they need. */
void open_arena(void);

/* Takes in a `Handler` of _dandelion_handler.py. These two give false if they have raised. */
bool prepare_call(PyObject *handler);

/* Waits for the inputs, calls the handler, and hands over its result. */
bool make_call(void);

#endif
