/* kiln._native, on CPython's stable ABI. It holds libkiln and the embedded engine, and links no framework. */
#include "client/python/native/link.h"
#include "client/python/native/survey.h"

#include "engine/engine.h"
#include "proto/schema_writer.h"

/* `info` would start CUDA, to list the GPUs. */
static PyObject *operators(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    writer out = {0};
    write_map(&out, op_count());
    for (const op *const *method = op_registry; *method; method++)
        schema_write(&out, (*method)->name, (*method)->params, (*method)->param_count, (*method)->results,
                     (*method)->result_count);
    PyObject *encoded =
        out.failed ? PyErr_NoMemory() : PyBytes_FromStringAndSize(out.bytes, (Py_ssize_t)out.length);
    writer_free(&out);
    return encoded;
}

static bool add_type(PyObject *module, PyType_Spec *spec) {
    PyObject *type = PyType_FromSpec(spec);
    const bool was_added = type && PyModule_AddType(module, (PyTypeObject *)type) == 0;
    Py_XDECREF(type);
    return was_added;
}

PyMODINIT_FUNC PyInit__native(void); // NOLINT(*reserved-identifier,cert-dcl*)

PyMODINIT_FUNC PyInit__native(void) { // NOLINT(*reserved-identifier,cert-dcl*)
    static PyMethodDef functions[] = {{"operators", operators, METH_NOARGS, NULL},
                                      {"survey", (PyCFunction)(void (*)(void))survey, METH_FASTCALL, NULL},
                                      {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "kiln._native", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && !(add_type(module, &embedded_link_type) && add_type(module, &remote_link_type) &&
                    PyModule_AddStringConstant(module, "version", KILN_VERSION) == 0))
        Py_CLEAR(module);
    return module;
}
