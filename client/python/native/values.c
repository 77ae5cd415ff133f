#include "client/python/native/values.h"

#include "client/python/native/dlpack.h"

static bool refuse_rank(const char *name, long rank) {
    return raise_as("BadArgument", "%s: found %ld dimensions, expected at most %d", name, rank,
                    KILN_MAX_RANK);
}

static bool find_dtype(unsigned code, size_t bits, const char *name, kiln_dtype *dtype) {
    static const struct {
        unsigned code, bits;
        kiln_dtype dtype;
    } types[] = {{DL_FLOAT, 32, KILN_F32}, {DL_FLOAT, 16, KILN_F16},   {DL_INT, 64, KILN_I64},
                 {DL_INT, 32, KILN_I32},   {DL_BFLOAT, 16, KILN_BF16}, {DL_FLOAT, 64, KILN_F64},
                 {DL_UINT, 8, KILN_U8}};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        *dtype = types[i].dtype;
        if (types[i].code == code && types[i].bits == bits)
            return true;
    }
    return raise_as("BadType", "%s: found another type, expected f16, bf16, f32, f64, i32, i64 or u8", name);
}

static bool from_dlpack(const dl_tensor *found, const char *name, given_tensor *given) {
    if (found->device_type != DL_CPU && found->device_type != DL_CUDA && found->device_type != DL_CUDA_HOST)
        return raise_as("BadArgument", "%s: found a tensor on DLPack's device %d, expected the CPU or CUDA",
                        name, found->device_type);
    if (found->rank > KILN_MAX_RANK)
        return refuse_rank(name, found->rank);
    kiln_tensor *tensor = &given->tensor;
    given->may_be_on_gpu = found->device_type == DL_CUDA;
    given->gpu = found->device_id;
    tensor->data = found->data ? found->data + found->byte_offset : NULL;
    tensor->rank = found->rank;
    tensor->strided = found->strides;
    for (int axis = 0; axis < found->rank; axis++) {
        tensor->shape[axis] = found->shape[axis];
        tensor->strides[axis] = found->strides && found->shape[axis] > 1 ? found->strides[axis] : 0;
    }
    return find_dtype(found->type_code, (size_t)found->type_bits * found->type_lanes, name, &tensor->dtype);
}

/* A program passes one or two such types, so the last one is remembered. */
static const dl_exchange_api *exchange_api_of(PyObject *value) {
    static PyObject *known_type;
    static const dl_exchange_api *known_api;
    PyObject *type = (PyObject *)Py_TYPE(value);
    if (type == known_type)
        return known_api;
    PyObject *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
    const dl_exchange_api *api = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    if (!api || api->major_version != 1 || !api->view)
        return NULL;
    PyObject *former = known_type;
    known_type = Py_NewRef(type);
    known_api = api;
    Py_XDECREF(former);
    return api;
}

static bool from_exchange(PyObject *value, const char *name, given_tensor *given) {
    const dl_exchange_api *api = exchange_api_of(value);
    dl_tensor found;
    if (!api)
        return raise_as("BadArgument", "%s: found %R, expected a number, string or array", name,
                        Py_TYPE(value));
    if (api->view(value, &found) != 0)
        return raise_as("BadType", "%s: found a tensor that is not dense, expected one that is", name);
    return from_dlpack(&found, name, given);
}

/* The package passes only arrays in this machine's byte order, with strides of whole elements. */
static bool from_buffer(PyObject *value, const char *name, given_tensor *given) {
    Py_buffer view;
    if (PyObject_GetBuffer(value, &view, PyBUF_RECORDS_RO) != 0)
        return false;
    kiln_tensor *tensor = &given->tensor;
    *tensor = (kiln_tensor){.rank = view.ndim, .strided = true, .data = view.buf};
    for (int axis = 0; axis < view.ndim && axis < KILN_MAX_RANK; axis++) {
        tensor->shape[axis] = view.shape[axis];
        tensor->strides[axis] = view.shape[axis] > 1 ? view.strides[axis] / view.itemsize : 0;
    }
    const unsigned code = strpbrk(view.format, "efd") ? DL_FLOAT
                          : strchr(view.format, 'B')  ? DL_UINT
                                                      : DL_INT;
    const size_t bits = 8 * (size_t)view.itemsize;
    PyBuffer_Release(&view);
    return tensor->rank > KILN_MAX_RANK ? refuse_rank(name, tensor->rank)
                                        : find_dtype(code, bits, name, &tensor->dtype);
}

static bool read_counts(PyObject *counts, int rank, int64_t *to) {
    for (int axis = 0; axis < rank; axis++) {
        PyObject *count = PyTuple_GetItem(counts, axis);
        if (!count || ((to[axis] = PyLong_AsLongLong(count)) == -1 && PyErr_Occurred()))
            return false;
    }
    return true;
}

/* Reads a View of _views.py. */
static bool from_view(PyObject *value, const char *name, given_tensor *given) {
    PyObject *address, *shape, *strides, *owner;
    const char *dtype;
    int on_gpu;
    if (!PyArg_ParseTuple(value, "OsO!O!plO", &address, &dtype, &PyTuple_Type, &shape, &PyTuple_Type,
                          &strides, &on_gpu, &given->slot, &owner))
        return false;
    const Py_ssize_t rank = PyTuple_Size(shape);
    if (rank > KILN_MAX_RANK)
        return refuse_rank(name, rank);
    kiln_tensor *tensor = &given->tensor;
    *tensor = (kiln_tensor){.rank = (int32_t)rank, .strided = true, .data = PyLong_AsVoidPtr(address)};
    given->may_be_on_gpu = on_gpu;
    int found = 0;
    while (found < DTYPE_COUNT && strcmp(dtype_name((kiln_dtype)found), dtype) != 0)
        found++;
    tensor->dtype = (kiln_dtype)found;
    return !PyErr_Occurred() && read_counts(shape, tensor->rank, tensor->shape) &&
           read_counts(strides, tensor->rank, tensor->strides);
}

bool values_read_tensor(PyObject *value, const char *name, given_tensor *given) {
    given->may_be_on_gpu = false;
    given->slot = -1;
    if (PyTuple_Check(value))
        return from_view(value, name, given);
    if (PyObject_CheckBuffer(value))
        return from_buffer(value, name, given);
    if (!PyCapsule_CheckExact(value))
        return from_exchange(value, name, given);
    const dl_tensor *found = PyCapsule_GetPointer(value, "dltensor");
    return found && from_dlpack(found, name, given);
}

static bool read_integer(PyObject *value, const char *name, int64_t *number) {
    *number = PyLong_AsLongLong(value);
    return *number != -1 || !PyErr_Occurred() ||
           raise_as("BadArgument", "%s: found %R, expected an integer that int64 holds", name, value);
}

static const char *read_text(PyObject *value, const char *name) {
    Py_ssize_t length;
    const char *text = PyUnicode_AsUTF8AndSize(value, &length);
    if (text && strlen(text) == (size_t)length)
        return text;
    raise_as("BadArgument", "%s: found %R, expected text without NUL or surrogates", name, value);
    return NULL;
}

static bool set_encoded(kiln_call *call, const char *name, PyObject *value) {
    const call_value encoded = {VALUE_ENCODED, .bytes = PyByteArray_AsString(value),
                                .length = (size_t)PyByteArray_Size(value)};
    call->client->transport->set(call, name, &encoded, &call->setter_failure);
    return true;
}

static bool set_value(link_object *link, const char *name, PyObject *value, tensor_setter *set_tensor) {
    kiln_call *call = link->call;
    int64_t numbers[2];
    given_tensor given;
    if (PyBool_Check(value)) {
        kiln_set_bool(call, name, value == Py_True);
    } else if (PyFloat_CheckExact(value)) {
        kiln_set_float(call, name, PyFloat_AsDouble(value));
    } else if (PyLong_CheckExact(value)) {
        if (!read_integer(value, name, numbers))
            return false;
        kiln_set_int(call, name, numbers[0]);
    } else if (PyUnicode_CheckExact(value)) {
        const char *text = read_text(value, name);
        if (!text)
            return false;
        kiln_set_string(call, name, text);
    } else if (PyBytes_CheckExact(value)) {
        kiln_set_bytes(call, name, PyBytes_AsString(value), (size_t)PyBytes_Size(value));
    } else if (PyByteArray_CheckExact(value)) {
        return set_encoded(call, name, value);
    } else if (PyTuple_CheckExact(value) && PyTuple_Size(value) == 2) {
        if (!read_integer(PyTuple_GetItem(value, 0), name, &numbers[0]) ||
            !read_integer(PyTuple_GetItem(value, 1), name, &numbers[1]))
            return false;
        kiln_set_int_pair(call, name, numbers[0], numbers[1]);
    } else {
        return values_read_tensor(value, name, &given) && set_tensor(link, name, &given, false);
    }
    return true;
}

bool values_set(link_object *link, PyObject *values, bool are_outputs, tensor_setter *set_tensor) {
    if (!PyDict_Check(values))
        return raise_as("BadArgument", "found %R, expected a dict", Py_TYPE(values));
    if (PyList_Append(link->held, values) != 0)
        return false;
    PyObject *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(values, &at, &key, &value);) {
        if (value == Py_None)
            continue;
        const char *name = read_text(key, "a parameter's name");
        given_tensor given;
        if (!name ||
            !(are_outputs ? values_read_tensor(value, name, &given) && set_tensor(link, name, &given, true)
                          : set_value(link, name, value, set_tensor)))
            return false;
        if (link->call->setter_failure.code != KILN_OK)
            return raise_error(&link->call->setter_failure);
    }
    return true;
}
