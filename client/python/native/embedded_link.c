/* EmbeddedLink: an embedded client, which runs a call to its end or onto its stream. */
#include "client/python/native/values.h"

#include "client/embedded/arguments.h"

#include <math.h>

/* Work on the CPU that is estimated to take longer may run on another thread, so that Ctrl-C can stop it. */
#define MAX_UNINTERRUPTED_US 5000.0

typedef struct embedded_link {
    link_object base;
    PyObject *allocate, *release; /* of the present call's allocator */
    bool has_stream, writes_host, is_planned;
} embedded_link;

static PyObject *make(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    kiln_embedded_options options = KILN_EMBEDDED_OPTIONS_INIT;
    int chosen;
    kiln_client *client;
    if (!PyArg_ParseTuple(arguments, "ii", &chosen, &options.threads))
        return NULL;
    options.backend = (kiln_backend)chosen;
    return kiln_open_embedded(&options, &client) == KILN_OK ? (PyObject *)link_new(type, client)
                                                            : raise_error(thread_error());
}

static void free_link(PyObject *object) {
    embedded_link *self = (embedded_link *)object;
    Py_XDECREF(self->allocate);
    Py_XDECREF(self->release);
    link_free(&self->base);
}

/* ---- The caller's allocator, which is called while the call runs without the GIL ---- */

static void *allocate(void *context, size_t bytes, void *stream) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *address =
        PyObject_CallFunction(((embedded_link *)context)->allocate, "KK", (unsigned long long)bytes,
                              (unsigned long long)(uintptr_t)stream);
    void *memory = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    PyErr_Clear();
    PyGILState_Release(state);
    return memory;
}

static void release(void *context, void *memory, void *stream) {
    (void)stream;
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *function = ((embedded_link *)context)->release;
    PyObject *outcome = PyObject_CallFunction(function, "K", (unsigned long long)(uintptr_t)memory);
    if (!outcome)
        PyErr_WriteUnraisable(function);
    Py_XDECREF(outcome);
    PyGILState_Release(state);
}

static void replace(PyObject **place, PyObject *value) {
    PyObject *former = *place;
    *place = Py_NewRef(value);
    Py_XDECREF(former);
}

static bool set_stream(embedded_link *self, PyObject *given) {
    kiln_client *client = self->base.client;
    self->has_stream = given != Py_None;
    if (!self->has_stream)
        return kiln_clear_stream(client) == KILN_OK && kiln_set_allocator(client, NULL) == KILN_OK;
    unsigned long long stream;
    PyObject *functions[2];
    if (!PyArg_ParseTuple(given, "KOO", &stream, &functions[0], &functions[1]))
        return false;
    replace(&self->allocate, functions[0]);
    replace(&self->release, functions[1]);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return (kiln_set_stream(client, (void *)(uintptr_t)stream) == KILN_OK &&
            kiln_set_allocator(client, &(kiln_allocator){allocate, release, self}) == KILN_OK) ||
           raise_error(thread_error());
}

/* ---- Calls ---- */

/* Python's callers may change or free host memory as soon as a call returns. Kernels on the stream would read
 * pinned memory later than that, so they get a copy. */
static bool unpin(link_object *link, const char *name, kiln_tensor *tensor) {
    tensor_view view;
    if (guest_locate(tensor->data) != IN_PINNED_MEMORY ||
        !tensor_describe(tensor, name, &view, &link->call->setter_failure))
        return true;
    PyObject *copy = PyBytes_FromStringAndSize(view.data, (Py_ssize_t)view.span);
    const bool is_held = copy && PyList_Append(link->held, copy) == 0;
    if (is_held)
        tensor->data = PyBytes_AsString(copy);
    Py_XDECREF(copy);
    return is_held;
}

static bool set_tensor(link_object *link, const char *name, given_tensor *given, bool is_output) {
    embedded_link *self = (embedded_link *)link;
    const bool is_beside_stream = self->has_stream && !given->may_be_on_gpu && given->tensor.data;
    self->writes_host |= is_beside_stream && is_output;
    if (is_beside_stream && !is_output && !unpin(link, name, &given->tensor))
        return false;
    (is_output ? kiln_set_output : kiln_set_tensor)(link->call, name, &given->tensor);
    return true;
}

static PyObject *prepare(PyObject *object, PyObject *const *arguments, Py_ssize_t count) {
    embedded_link *self = (embedded_link *)object;
    if (count != 3)
        return raise_as("BadArgument", "prepare takes a method, its parameters and a stream");
    self->writes_host = self->is_planned = false;
    if (link_begin_call(&self->base, arguments[0]) && set_stream(self, arguments[2]) &&
        values_set(&self->base, arguments[1], false, set_tensor))
        Py_RETURN_NONE;
    if (!self->base.is_busy)
        link_end_call(&self->base);
    return NULL;
}

static PyObject *shape_of(const layout *tensor) {
    PyObject *shape = PyTuple_New(tensor->rank);
    for (int axis = 0; shape && axis < tensor->rank; axis++)
        if (PyTuple_SetItem(shape, axis, PyLong_FromLongLong(tensor->shape[axis])) != 0)
            Py_CLEAR(shape);
    return shape;
}

static bool put(PyObject *results, const char *name, PyObject *value) {
    const bool was_put = value && PyDict_SetItemString(results, name, value) == 0;
    Py_XDECREF(value);
    return was_put;
}

static PyObject *plan(PyObject *object, PyObject *unused) {
    (void)unused;
    embedded_link *self = (embedded_link *)object;
    if (!link_is_ready(&self->base, true))
        return NULL;
    embedded_call *call = (embedded_call *)self->base.call;
    if (call->name_failure.code != KILN_OK)
        return raise_error(&call->name_failure);
    if (call->op && !(self->is_planned = arguments_plan(call)))
        return raise_error(&call->engine.job.err);
    PyObject *results = PyDict_New();
    for (size_t i = 0; results && call->op && i < call->op->result_count; i++) {
        const op_output *output = &call->engine.job.outputs[i];
        const layout *tensor = &output->tensor.layout;
        if (output->produced && !output->ragged &&
            !put(results, call->op->results[i],
                 Py_BuildValue("sN", dtype_name(tensor->dtype), shape_of(tensor))))
            Py_CLEAR(results);
    }
    return results;
}

/* A job that surely ends before the first look for signals would only pay for the threads' wake-ups. The
 * benchmark row `drawn-conv-small` gains from running it here. */
static bool takes_long(const embedded_link *self) {
    embedded_call *call = (embedded_call *)self->base.call;
    const op_job *job = &call->engine.job;
    return !self->has_stream && call->op && call->name_failure.code == KILN_OK &&
           (self->is_planned || arguments_plan(call)) && job->cost_us[BACKEND_CPU] > MAX_UNINTERRUPTED_US &&
           fmax(job->cost_us[BACKEND_CPU], job->worst_cpu_us) > SIGNAL_CHECK_MS * 1000;
}

static bool run_to_the_end(embedded_link *self) {
    link_object *link = &self->base;
    kiln_status status;
    if (takes_long(self)) {
        status = kiln_submit(link->call) == KILN_OK ? KILN_PENDING : thread_error()->code;
        while (status == KILN_PENDING) {
            if (PyErr_CheckSignals() != 0)
                return false;
            WITHOUT_GIL(link, status = kiln_wait(link->call, SIGNAL_CHECK_MS));
        }
    } else {
        WITHOUT_GIL(link, status = kiln_run(link->call));
    }
    if (status == KILN_OK && self->writes_host && op_job_is_whole(&((embedded_call *)link->call)->engine.job))
        WITHOUT_GIL(link, status = kiln_synchronize(link->client));
    return status == KILN_OK || raise_error(thread_error());
}

static PyObject *results_of(const embedded_call *call) {
    PyObject *results = PyDict_New();
    for (size_t i = 0; results && i < call->op->result_count; i++) {
        if (!call->engine.job.outputs[i].produced)
            continue;
        const layout tensor = call_result_layout(&call->engine, i);
        PyObject *value =
            call->engine.outputs[i].region
                ? PyLong_FromLongLong(tensor.shape[0])
                : Py_BuildValue("sNN", dtype_name(tensor.dtype), shape_of(&tensor),
                                PyByteArray_FromStringAndSize(call->results[i],
                                                              (Py_ssize_t)layout_contiguous_bytes(&tensor)));
        if (!put(results, call->op->results[i], value))
            Py_CLEAR(results);
    }
    return results;
}

static PyObject *run(PyObject *object, PyObject *outputs) {
    embedded_link *self = (embedded_link *)object;
    if (!link_is_ready(&self->base, true))
        return NULL;
    const embedded_call *call = (embedded_call *)self->base.call;
    PyObject *results = NULL;
    if (values_set(&self->base, outputs, true, set_tensor) && run_to_the_end(self))
        results = call->op ? results_of(call) : link_encoded_result(&self->base);
    link_end_call(&self->base);
    return results;
}

static PyObject *finish(PyObject *object, PyObject *unused) {
    (void)unused;
    if (!link_is_ready((link_object *)object, false))
        return NULL;
    link_end_call((link_object *)object);
    Py_RETURN_NONE;
}

/* The caller has waited for its own streams, of which the latest may be gone by now. */
static PyObject *check(PyObject *object, PyObject *unused) {
    (void)unused;
    link_object *link = (link_object *)object;
    if (!link_is_ready(link, false))
        return NULL;
    if (kiln_clear_stream(link->client) != KILN_OK || kiln_synchronize(link->client) != KILN_OK)
        return raise_error(thread_error());
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"prepare", (PyCFunction)(void (*)(void))prepare, METH_FASTCALL, NULL},
                                {"plan", plan, METH_NOARGS, NULL},
                                {"run", run, METH_O, NULL},
                                {"finish", finish, METH_NOARGS, NULL},
                                {"check", check, METH_NOARGS, NULL},
                                {0}};

PyType_Spec embedded_link_type = {
    .name = "kiln._native.EmbeddedLink",
    .basicsize = sizeof(embedded_link),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = (PyType_Slot[]){{Py_tp_new, make}, {Py_tp_dealloc, free_link}, {Py_tp_methods, methods}, {0}}};
