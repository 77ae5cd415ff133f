/* Sets a call's parameters and outputs from Python's objects. */
#ifndef KILN_PYTHON_VALUES_H
#define KILN_PYTHON_VALUES_H

#include "client/python/native/link.h"

typedef struct given_tensor {
    kiln_tensor tensor;
    bool may_be_on_gpu;
    int gpu;   /* of a DLPack tensor that is on one */
    long slot; /* of the region that holds it, or -1 */
} given_tensor;

/* Sets one tensor as a link's transport needs it. It fails with a Python exception, or as a setter does. */
typedef bool tensor_setter(link_object *link, const char *name, given_tensor *given, bool is_output);

/* Fails with a Python exception. */
bool values_read_tensor(PyObject *value, const char *name, given_tensor *given);

/* `values` is a dict, which the link holds until its call ends. A value of None is left out. */
bool values_set(link_object *link, PyObject *values, bool are_outputs, tensor_setter *set_tensor);

#endif
