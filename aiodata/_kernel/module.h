/* What the two extension modules have in common. Include this first. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

/* The modules keep no state, and share no object that can change, so they need no GIL. */
#ifdef Py_mod_gil
#define GIL_NOT_USED {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#else
#define GIL_NOT_USED
#endif

/* setup.py defines the digest, by which __init__.py tells a build from other sources. */
static inline int add_source_digest(PyObject *module) {
    return PyModule_AddStringConstant(module, "SOURCE_DIGEST", Py_STRINGIFY(SOURCE_DIGEST));
}

#ifndef Py_BEGIN_CRITICAL_SECTION /* before 3.13, where the GIL does the same */
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif
