/* Tells whether an embedded call's parameters can be passed as they are. The benchmark row `peer-nms-100`
 * gains from it. */
#ifndef KILN_PYTHON_SURVEY_H
#define KILN_PYTHON_SURVEY_H

#include <Python.h>

/* _native.pyi describes it. */
PyObject *survey(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

#endif
