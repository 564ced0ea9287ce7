/*
 * What the parts of the runtime share. It is a library that the dynamic linker loads into an unmodified
 * CPython ahead of all others, so a function that it exports takes the place of the C library's.
 */
#ifndef DANDELION_PYTHON_RUNTIME_H
#define DANDELION_PYTHON_RUNTIME_H

#include <stdbool.h>

#include "../common/calls.h"
#include "../include/dandelion.h"
#include "cpython.h"
#include "libc.h"

#define EXPORTED __attribute__((visibility("default")))
#define LENGTH(array) (sizeof(array) / sizeof *(array))

#pragma GCC visibility push(hidden)

static inline bool is_a(PyObject *object, PyObject *type) { return object->type == type || PyType_IsSubtype(object->type, type); }

static inline PyObject *none(void) { return Py_BuildValue(""); }

/* Makes the built-in module `_dandelion`. */
PyObject *make_module(void);

/* Its function `run`, which loads the script and runs it. */
PyObject *run(PyObject *module, PyObject *nothing);

/* Its function `prepare_snapshot`, which ends a server's start-up. */
PyObject *prepare_snapshot(PyObject *module, PyObject *at_once);

/* From here on, small objects are packed into as few pages as they need. */
void open_arena(void);

/* Takes in a `Handler` of _dandelion_handler.py. These two give false if they have raised. */
bool prepare_call(PyObject *handler);

/* Waits for the inputs, calls the handler, and hands over its result. */
bool make_call(void);

/* From here on, taking a lock does not count as reading the clock. Gives false if it has raised. */
bool exempt_locks(void);

/* From here on, an event loop that runs during start-up still runs in a call. Gives false if it has raised. */
bool keep_event_loops(void);

/* Counts the last reading of the clock, if that has turned out not to be a lock's. */
void settle_clock(void);

/* The functions of `_dandelion` with which a script makes calls. */
PyObject *has_calls(PyObject *module, PyObject *nothing);
PyObject *prepare_requests(PyObject *module, PyObject *arguments);
PyObject *start_request(PyObject *module, PyObject *arguments);
PyObject *finish_request(PyObject *module, PyObject *descriptor);

#pragma GCC visibility pop

#endif
