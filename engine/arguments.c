#include "engine/arguments.h"

#include "engine/outputs.h"
#include "kernels/common/casts.h"
#include "proto/clock.h"
#include "proto/descriptor.h"
#include "proto/value.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* What every operator takes besides its own parameters. */
enum { TIMEOUT, BACKEND, OUT, COMMON_COUNT };
static const char *const backends[] = {[BACKEND_CPU] = "cpu", [BACKEND_CUDA] = "cuda", NULL};
static const op_param common[COMMON_COUNT] = {
    [TIMEOUT] = {"timeout_ms", PARAM_FLOAT, .min = 0, .max = INFINITY},
    [BACKEND] = {"backend", PARAM_CHOICE, .choices = backends},
    [OUT] = {.name = "out"},
};

#define MAX_TIMEOUT_MS 1e12

enum { DESCRIPTOR_KEYS = 6 };

/* Whether a descriptor has neither data nor a region. If so, `pairs` gets its keys and a region's. */
static bool add_region_key(const msgpack_object *value, msgpack_object_kv *pairs, uint32_t *count) {
    if (value->type != MSGPACK_OBJECT_MAP || value->via.map.size > DESCRIPTOR_KEYS)
        return false;
    for (const msgpack_object_kv *pair = value->via.map.ptr; pair < value->via.map.ptr + value->via.map.size;
         pair++) {
        if (!value_is_string(&pair->key, "data") && !value_is_string(&pair->key, "region"))
            pairs[(*count)++] = *pair;
        else if (pair->val.type != MSGPACK_OBJECT_NIL)
            return false;
    }
    pairs[(*count)++] = (msgpack_object_kv){{MSGPACK_OBJECT_STR, .via.str = {6, "region"}},
                                            {.type = MSGPACK_OBJECT_POSITIVE_INTEGER}};
    return true;
}

bool arguments_bind(const msgpack_object *value, const char *name, const region_finder *regions,
                    binding *bound, error *err) {
    descriptor tensor;
    msgpack_object_kv pairs[DESCRIPTOR_KEYS + 1];
    msgpack_object completed = {MSGPACK_OBJECT_MAP, .via.map.ptr = pairs};
    if (regions->plans_only && add_region_key(value, pairs, &completed.via.map.size)) {
        static region nowhere = {.writable = true};
        bool valid = descriptor_read(&completed, name, &tensor, err);
        *bound = (binding){.region = &nowhere, .span = tensor.span, .layout = tensor.layout};
        return valid;
    }
    if (!descriptor_read(value, name, &tensor, err))
        return false;
    *bound = (binding){.address = (char *)tensor.data, .span = tensor.span, .layout = tensor.layout};
    if (!tensor.in_region)
        return true;
    region *shared = regions->find(regions->context, tensor.region);
    if (!shared)
        return FAIL(err, KILN_BAD_ARGUMENT,
                    "%s.region: found the unknown region %" PRIu64
                    ", expected one that this connection has mapped",
                    name, tensor.region);
    if (!descriptor_fits(&tensor, shared->size))
        return FAIL(err, KILN_BAD_ARGUMENT,
                    "%s: found %" PRIu64 " bytes at offset %" PRIu64
                    ", expected them within the region's %zu bytes",
                    name, tensor.span, tensor.offset, shared->size);
    bound->region = shared;
    bound->address = shared->base + tensor.offset;
    return true;
}

static strbuf expectation(const op_param *param) {
    strbuf expected = {""};
    if (param->kind == PARAM_BOOL)
        return (strbuf){"true or false"};
    if (param->kind == PARAM_TENSOR)
        return (strbuf){"a tensor"};
    for (size_t i = 0; param->choices && param->choices[i]; i++)
        strbuf_append(&expected, "%s\"%s\"",
                      i == 0                  ? ""
                      : param->choices[i + 1] ? ", "
                                              : " or ",
                      param->choices[i]);
    if (param->choices)
        return expected;
    strbuf_append(&expected,
                  param->kind == PARAM_INT || param->kind == PARAM_INT_PAIR ? "an integer" : "a number");
    if (isfinite(param->min))
        strbuf_append(&expected, isfinite(param->max) ? " from %g" : " of at least %g", param->min);
    if (isfinite(param->max))
        strbuf_append(&expected, " to %g", param->max);
    if (param->kind == PARAM_INT_PAIR)
        strbuf_append(&expected, ", or a pair of such");
    if (param->kind == PARAM_FLOAT_OR_TENSOR)
        strbuf_append(&expected, " or a tensor");
    return expected;
}

static bool parse_integer(const op_param *param, const msgpack_object *value, int64_t *integer) {
    if (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER && value->via.u64 > INT64_MAX)
        *integer = INT64_MAX;
    else if (!value_as_int(value, integer))
        return false;
    return (double)*integer >= param->min && (double)*integer <= param->max;
}

static bool parse_scalar(const op_param *param, const msgpack_object *value, op_arg *arg) {
    switch (param->kind) {
    case PARAM_BOOL:
        arg->integer = value->type == MSGPACK_OBJECT_BOOLEAN && value->via.boolean;
        return value->type == MSGPACK_OBJECT_BOOLEAN;
    case PARAM_INT:
        return parse_integer(param, value, &arg->integer);
    case PARAM_INT_PAIR:
        if (value->type != MSGPACK_OBJECT_ARRAY)
            return parse_integer(param, value, &arg->integer) && parse_integer(param, value, &arg->second);
        return value->via.array.size == 2 && parse_integer(param, &value->via.array.ptr[0], &arg->integer) &&
               parse_integer(param, &value->via.array.ptr[1], &arg->second);
    case PARAM_CHOICE:
        while (param->choices[arg->integer] && !value_is_string(value, param->choices[arg->integer]))
            arg->integer++;
        return param->choices[arg->integer] != NULL;
    default:
        return value_as_float(value, &arg->real) && arg->real >= param->min && arg->real <= param->max;
    }
}

static msgpack_object element_of(const binding *tensor, int64_t index, bool as_flag) {
    union {
        uint16_t narrow;
        float f32;
        double f64;
        int32_t i32;
        int64_t i64;
    } aligned;
    kiln_dtype dtype = tensor->layout.dtype;
    size_t size = dtype_size(dtype);
    size_t offset = index ? (size_t)(index * tensor->layout.strides[0]) * size : 0;
    memcpy(&aligned, tensor->address + offset, size);
    if (!(LABEL_DTYPES >> dtype & 1))
        return (msgpack_object){.type = MSGPACK_OBJECT_FLOAT64, .via.f64 = load_double(&aligned, dtype, 0)};
    int64_t integer = load_integer(&aligned, dtype, 0);
    if (as_flag && (integer == 0 || integer == 1))
        return (msgpack_object){.type = MSGPACK_OBJECT_BOOLEAN, .via.boolean = integer == 1};
    return (msgpack_object){.type = integer < 0 ? MSGPACK_OBJECT_NEGATIVE_INTEGER
                                                : MSGPACK_OBJECT_POSITIVE_INTEGER,
                            .via.i64 = integer};
}

/* A tensor of one element stands for that element, and one of shape [2] for a pair, which uses `pair`. */
static bool unwrap_tensor(const op_param *param, const region_finder *regions, msgpack_object *value,
                          msgpack_object pair[2], error *err) {
    binding tensor;
    if (!arguments_bind(value, param->name, regions, &tensor, err))
        return false;
    if (tensor.region && tensor.region->home)
        return FAIL(err, KILN_BAD_ARGUMENT, "%s: found a tensor on a GPU, expected %s", param->name,
                    expectation(param).text);
    int64_t count = layout_elements(&tensor.layout);
    bool is_pair = param->kind == PARAM_INT_PAIR && tensor.layout.rank == 1 && count == 2;
    if (count != 1 && !is_pair)
        return FAIL(err, KILN_BAD_ARGUMENT, "%s: found a tensor of shape %s, expected %s", param->name,
                    layout_shape_text(&tensor.layout).text, expectation(param).text);
    if (!tensor.address)
        return FAIL(err, KILN_BAD_ARGUMENT, "%s: found a tensor without data, expected %s", param->name,
                    expectation(param).text);
    for (int64_t i = 0; i < count; i++)
        pair[i] = element_of(&tensor, i, param->kind == PARAM_BOOL);
    *value = is_pair ? (msgpack_object){.type = MSGPACK_OBJECT_ARRAY, .via.array = {2, pair}} : pair[0];
    return true;
}

static void refuse_scalar(const op_param *param, const msgpack_object *value, error *err) {
    if (!value || param->kind != PARAM_INT_PAIR || value->type != MSGPACK_OBJECT_ARRAY ||
        value->via.array.size != 2) {
        value_refuse(value, param->name, NULL, expectation(param).text, err);
        return;
    }
    error_set(err, KILN_BAD_ARGUMENT, "%s: found [%s, %s], expected %s", param->name,
              value_text(&value->via.array.ptr[0]).text, value_text(&value->via.array.ptr[1]).text,
              expectation(param).text);
}

static bool read_scalar(const op_param *param, const msgpack_object *value, const region_finder *regions,
                        op_arg *arg, error *err) {
    msgpack_object unwrapped, pair[2];
    if (value && value->type == MSGPACK_OBJECT_MAP && param->kind != PARAM_CHOICE) {
        unwrapped = *value;
        if (!unwrap_tensor(param, regions, &unwrapped, pair, err))
            return false;
        value = &unwrapped;
    }
    arg->present = value != NULL;
    if (value ? parse_scalar(param, value, arg) : !param->required)
        return true;
    refuse_scalar(param, value, err);
    return false;
}

static bool read_tensor(request *call, size_t index, const msgpack_object *value,
                        const region_finder *regions) {
    const op_param *param = &call->op->params[index];
    binding *bound = &call->inputs[index];
    if (!arguments_bind(value, param->name, regions, bound, &call->job.err))
        return false;
    call->job.args[index] = (op_arg){.present = true,
                                     .is_tensor = true,
                                     .on_gpu = bound->region && bound->region->home,
                                     .tensor.layout = bound->layout};
    if (param->dtypes >> bound->layout.dtype & 1)
        return true;
    strbuf expected = {""};
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (param->dtypes >> dtype & 1)
            strbuf_append(&expected, "%s%s",
                          !*expected.text              ? ""
                          : param->dtypes >> dtype > 1 ? ", "
                                                       : " or ",
                          dtype_name((kiln_dtype)dtype));
    return FAIL(&call->job.err, KILN_BAD_ARGUMENT, "%s.dtype: found %s, expected %s", param->name,
                dtype_name(bound->layout.dtype), expected.text);
}

static bool read_common(request *call, const msgpack_object **found, const region_finder *regions) {
    op_arg timeout = {0}, asked = {0};
    if (!read_scalar(&common[TIMEOUT], found[TIMEOUT], regions, &timeout, &call->job.err) ||
        !read_scalar(&common[BACKEND], found[BACKEND], regions, &asked, &call->job.err))
        return false;
    bool bounded = timeout.present && timeout.real < MAX_TIMEOUT_MS;
    call->deadline_ns = bounded ? call->admitted_ns + (uint64_t)(timeout.real * 1e6) : NEVER;
    call->asked_backend = asked.present ? (int)asked.integer : ANY_BACKEND;
    return true;
}

bool arguments_read(request *call, const msgpack_object *params, const region_finder *regions) {
    const op *method = call->op;
    const char *keys[OP_MAX_PARAMS + COMMON_COUNT] = {0};
    const msgpack_object *found[OP_MAX_PARAMS + COMMON_COUNT];
    size_t own = method->param_count;
    for (size_t i = 0; i < own + COMMON_COUNT; i++)
        keys[i] = i < own ? method->params[i].name : common[i - own].name;
    if (!value_match_keys(params, method->name, keys, own + COMMON_COUNT, found, &call->job.err))
        return false;

    for (size_t i = 0; i < own; i++) {
        const op_param *param = &method->params[i];
        bool is_tensor = found[i] && (param->kind == PARAM_TENSOR || (param->kind == PARAM_FLOAT_OR_TENSOR &&
                                                                      found[i]->type == MSGPACK_OBJECT_MAP));
        if (is_tensor ? !read_tensor(call, i, found[i], regions)
                      : !read_scalar(param, found[i], regions, &call->job.args[i], &call->job.err))
            return false;
    }
    return read_common(call, found + own, regions) && method->plan(&call->job) &&
           outputs_bind(call, found[own + OUT], regions);
}

bool arguments_plan(request *call, const msgpack_object *params, const region_finder *regions) {
    static const char *const keys[] = {"method", "parameters"};
    static const msgpack_object none = {.type = MSGPACK_OBJECT_MAP};
    const msgpack_object *found[2];
    error *err = &call->job.err;
    if (!value_match_keys(params, "plan", keys, 2, found, err))
        return false;
    for (const op *const *method = op_registry; found[0] && *method; method++)
        if (value_is_string(found[0], (*method)->name))
            call->op = *method;
    if (!call->op)
        value_refuse(found[0], keys[0], NULL, "the name of an operator that info lists", err);
    else if (found[1] && found[1]->type != MSGPACK_OBJECT_MAP)
        value_refuse(found[1], keys[1], NULL, "a map", err);
    else
        return arguments_read(call, found[1] ? found[1] : &none, regions);
    return false;
}
