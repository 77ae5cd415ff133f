#include "client/python/native/survey.h"

#include "client/python/native/values.h"
#include "engine/engine.h"

typedef struct findings {
    PyObject *like; /* borrowed; NULL until a tensor is found */
    bool has_torch;
    int gpu;
} findings;

static const op_param *find_param(const op *method, const char *name) {
    for (const op_param *param = method->params; param < method->params + method->param_count; param++)
        if (param->name && *param->name == *name && strcmp(param->name, name) == 0)
            return param;
    return NULL;
}

static bool is_plain_setting(PyObject *value) {
    return PyBool_Check(value) || PyLong_CheckExact(value) || PyFloat_CheckExact(value) ||
           PyUnicode_CheckExact(value) || PyBytes_CheckExact(value);
}

static bool is_integer_pair(PyObject *value) {
    return PyTuple_CheckExact(value) && PyTuple_Size(value) == 2 &&
           PyLong_CheckExact(PyTuple_GetItem(value, 0)) && PyLong_CheckExact(PyTuple_GetItem(value, 1));
}

/* A format of one letter is in this machine's byte order, and aligned. */
static bool is_plain_array(PyObject *value) {
    Py_buffer view;
    if (PyObject_GetBuffer(value, &view, PyBUF_RECORDS_RO) != 0)
        return false;
    bool is_plain = strlen(view.format) == 1 && strchr("efdilq", *view.format);
    for (int axis = 0; is_plain && axis < view.ndim; axis++)
        is_plain = view.strides[axis] >= 0 && view.strides[axis] % view.itemsize == 0;
    PyBuffer_Release(&view);
    return is_plain;
}

/* Calls a method without arguments, whose name is kept in `*kept`. Gives its integer or bool, or -1. */
static long long ask(PyObject *value, const char *method, PyObject **kept) {
    if (!*kept)
        *kept = PyUnicode_InternFromString(method);
    PyObject *answer = *kept ? PyObject_CallMethodObjArgs(value, *kept, NULL) : NULL;
    const long long number = answer ? PyLong_AsLongLong(answer) : -1;
    Py_XDECREF(answer);
    return number;
}

/* Autograd's zeros and a freed storage have no memory, so the address of a view of them is its offset. The
 * memory of a tensor that is negated on reading lacks its values. */
static bool holds_its_values(PyObject *value, const kiln_tensor *tensor) {
    static PyObject *storage_offset, *is_neg;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] == 0)
            return true;
    const long long offset = ask(value, "storage_offset", &storage_offset);
    return offset >= 0 && (uintptr_t)tensor->data > (uintptr_t)offset * dtype_size(tensor->dtype) &&
           ask(value, "is_neg", &is_neg) == 0;
}

static bool is_fit_tensor(const op_param *param, PyObject *value, PyObject *types, findings *found) {
    const bool is_array = PyObject_CheckBuffer(value);
    given_tensor given;
    if (PySequence_Contains(types, (PyObject *)Py_TYPE(value)) != 1 || (is_array && !is_plain_array(value)) ||
        !values_read_tensor(value, param->name, &given) || given.tensor.rank == 0 ||
        !(param->dtypes >> given.tensor.dtype & 1) || (!is_array && !holds_its_values(value, &given.tensor)))
        return false;
    if (!found->like)
        found->like = is_array ? Py_None : value;
    found->has_torch |= !is_array;
    found->gpu = given.may_be_on_gpu ? given.gpu : found->gpu;
    return true;
}

static bool is_fit(const op *method, PyObject *key, PyObject *value, PyObject *types, findings *found) {
    if (value == Py_None)
        return true;
    const char *name = PyUnicode_AsUTF8AndSize(key, NULL);
    if (!name || is_plain_setting(value))
        return name && strcmp(name, "as_numpy") != 0;
    const op_param *param = find_param(method, name);
    if (param && param->kind == PARAM_INT_PAIR)
        return is_integer_pair(value);
    return param && param->kind == PARAM_TENSOR && is_fit_tensor(param, value, types, found);
}

/* Whatever fails here is only unfit. The conversion that follows then names the fault. */
PyObject *survey(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    (void)module;
    if (count != 3)
        return raise_as("BadArgument", "survey takes a method, its parameters and the types of tensor");
    Py_ssize_t length;
    const char *name = PyUnicode_AsUTF8AndSize(arguments[0], &length);
    const op *method = name ? engine_find_op(name, (size_t)length) : NULL;
    findings found = {.gpu = -1};
    bool fits = method && PyDict_CheckExact(arguments[1]);
    PyObject *key, *value;
    for (Py_ssize_t at = 0; fits && PyDict_Next(arguments[1], &at, &key, &value);)
        fits = is_fit(method, key, value, arguments[2], &found);
    if (fits && found.like)
        return Py_BuildValue("OOi", found.like, found.has_torch ? Py_True : Py_False, found.gpu);
    PyErr_Clear();
    Py_RETURN_NONE;
}
