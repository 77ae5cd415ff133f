/* Valid requests of each operator: inline, in regions, with their results in a region, and as a `plan`. */
#include "proto/descriptor.h"
#include "tests/stress/fuzz/fuzz.h"
#include "tests/stress/fuzz/message.h"
#include "tests/stress/fuzz/request.h"

typedef struct seed_tensor {
    const char *name;
    layout layout;
} seed_tensor;

typedef struct seed {
    const char *method;
    seed_tensor tensors[9];
    const char *scalars[8]; /* the optional ones that are set */
} seed;

// clang-format off
#define VALUES(name, rank, ...) {name, {KILN_F32, rank, {__VA_ARGS__}, {0}}}
#define LABELS(name, rank, ...) {name, {KILN_I32, rank, {__VA_ARGS__}, {0}}}
// clang-format on
#define LENGTHS LABELS("input_lengths", 1, 2), LABELS("label_lengths", 1, 2)

/* Dimensions that mean different things differ, since the mutator changes equal numbers together. */
static const seed seeds[] = {
    {"nms", {VALUES("boxes", 2, 9, 4), VALUES("scores", 1, 9), LABELS("classes", 1, 9)}, {NULL}},
    {"nms",
     {VALUES("boxes", 3, 2, 9, 4), VALUES("scores", 3, 2, 9, 5), VALUES("objectness", 2, 2, 9)},
     {NULL}},
    {"nms",
     {VALUES("boxes", 4, 2, 3, 5, 4), VALUES("scores", 3, 2, 3, 5), VALUES("score_threshold", 1, 5)},
     {NULL}},
    {"nms",
     {VALUES("boxes", 3, 5, 3, 4), VALUES("scores", 3, 5, 3, 7), VALUES("anchors", 2, 3, 4),
      LABELS("levels", 1, 2), LABELS("delta_weights", 1, 4), VALUES("clip", 2, 5, 2),
      LABELS("transform", 2, 5, 4), VALUES("extras", 3, 5, 3, 6)},
     {"return_boxes", "sigmoid", "top_k", "top_k_per_class", "min_size", "rule", "result_format"}},
    {"ctc_loss",
     {VALUES("logits", 3, 2, 7, 5), LABELS("labels", 2, 2, 3), VALUES("grad_scale", 1, 2)},
     {NULL}},
    {"ctc_loss", {VALUES("logits", 3, 2, 7, 5), LABELS("labels", 2, 2, 3), LENGTHS}, {NULL}},
    {"ctc_align", {VALUES("logits", 3, 2, 7, 5), LABELS("labels", 2, 2, 3), LENGTHS}, {NULL}},
    {"rnnt_loss", {VALUES("logits", 4, 2, 6, 4, 5), LABELS("labels", 2, 2, 3), LENGTHS}, {NULL}},
    {"rnnt_loss",
     {VALUES("logits", 4, 2, 6, 4, 5), LABELS("labels", 2, 2, 3), LABELS("starts", 2, 2, 6)},
     {"topology", "delay_penalty"}},
    {"rnnt_simple_loss",
     {VALUES("am", 3, 2, 6, 5), VALUES("lm", 3, 2, 4, 5), LABELS("labels", 2, 2, 3), LENGTHS},
     {NULL}},
    {"rnnt_simple_loss",
     {VALUES("am", 3, 2, 6, 5), VALUES("lm", 3, 2, 4, 5), LABELS("labels", 2, 2, 3)},
     {"topology", "prune_width", "am_only_scale", "return_occupancies"}},
    {"rnnt_gradient",
     {VALUES("logits", 4, 2, 6, 4, 5), LABELS("labels", 2, 2, 3), VALUES("factors", 4, 2, 6, 4, 4), LENGTHS},
     {NULL}},
    {"rnnt_prune_starts",
     {VALUES("blank_occupancies", 3, 2, 6, 4), VALUES("label_occupancies", 3, 2, 6, 3), LENGTHS},
     {NULL}},
    {"tdt_loss",
     {VALUES("logits", 4, 2, 6, 4, 7), LABELS("labels", 2, 2, 3), LABELS("durations", 1, 1), LENGTHS},
     {NULL}},
    {"ctc_decode", {VALUES("logits", 3, 2, 7, 5)}, {NULL}},
    {"ctc_decode",
     {VALUES("logits", 3, 2, 7, 5), LABELS("input_lengths", 1, 2)},
     {"beam", "nbest", "blank_skip"}},
    {"radon", {VALUES("image", 3, 2, 6, 5), VALUES("angles", 1, 7)}, {NULL}},
    {"backproject", {VALUES("sinogram", 3, 2, 7, 5), VALUES("angles", 1, 7)}, {NULL}},
    {"fbp", {VALUES("sinogram", 3, 2, 7, 5), VALUES("angles", 1, 7)}, {NULL}},
    {"fbp_adjoint", {VALUES("image", 3, 2, 6, 5), VALUES("angles", 1, 7)}, {NULL}},
    {"conv2d", {VALUES("x", 4, 1, 4, 7, 6), VALUES("w", 4, 5, 4, 3, 2), VALUES("bias", 1, 5)}, {NULL}},
    {"conv2d_backward",
     {VALUES("x", 4, 1, 4, 8, 10), VALUES("w", 4, 5, 4, 3, 2), VALUES("dy", 4, 1, 5, 6, 9)},
     {NULL}},
    {"masks",
     {VALUES("prototypes", 4, 2, 5, 7, 6), VALUES("coefficients", 2, 3, 5), VALUES("boxes", 2, 3, 4),
      LABELS("counts", 1, 2)},
     {NULL}},
};

typedef enum place { INLINE, IN_REGIONS, STRIDED, NOWHERE, PLACE_COUNT } place;

static void write_tensor(writer *out, const seed_tensor *given, place where, size_t offset) {
    layout tensor = given->layout;
    layout_make_contiguous(&tensor);
    bool is_float = tensor.dtype == KILN_F32;
    for (int axis = 0; where == STRIDED && axis < tensor.rank; axis++)
        tensor.strides[axis] *= 3;
    if (where == NOWHERE) {
        write_map(out, 2);
        write_string_field(out, "dtype", dtype_name(tensor.dtype));
        write_string(out, "shape");
        write_array(out, (size_t)tensor.rank);
        for (int axis = 0; axis < tensor.rank; axis++)
            write_int(out, tensor.shape[axis]);
        return;
    }
    if (where != INLINE) {
        descriptor_write_region(out, &tensor, is_float ? FLOAT_REGION : LABEL_REGION, offset);
        return;
    }
    size_t count = (size_t)layout_elements(&tensor);
    char *data = descriptor_write_inline(out, &tensor, 4 * count);
    for (size_t i = 0; i < count; i++) {
        float value = (float)(i * 5 % 13) / 4;
        int32_t label = strcmp(given->name, "starts") == 0 ? 0 : 1 + (int32_t)i % 2;
        memcpy(data + 4 * i, is_float ? (void *)&value : &label, 4);
    }
}

static const seed_tensor *tensor_named(const seed *from, const char *name) {
    const seed_tensor *given = from->tensors;
    while (given->name && strcmp(given->name, name) != 0)
        given++;
    return given->name ? given : NULL;
}

static bool is_set(const seed *from, const op_param *param) {
    const char *const *name = from->scalars;
    while (*name && strcmp(*name, param->name) != 0)
        name++;
    return *name != NULL;
}

static void write_scalar(writer *out, const op_param *param) {
    if (param->kind == PARAM_BOOL)
        write_bool(out, true);
    else if (param->kind == PARAM_CHOICE)
        write_string(out, param->choices[1]);
    else
        write_uint(out, 1 + (param->kind == PARAM_INT));
}

/* What is left out is nil, which the mutator can turn into a value. */
static void write_param(writer *out, const op_param *param, const seed *from, place where) {
    write_string(out, param->name);
    const seed_tensor *given = tensor_named(from, param->name);
    if (given)
        write_tensor(out, given, where, (size_t)(given - from->tensors) * 4096);
    else if (is_set(from, param))
        write_scalar(out, param);
    else if (param->required && param->kind == PARAM_INT)
        write_uint(out, 9);
    else if (param->required || strcmp(param->name, "iou_threshold") == 0)
        write_float(out, 0.5);
    else if (param->kind == PARAM_CHOICE && !from->scalars[0] && strcmp(param->name, "result_format") != 0)
        write_string(out, param->choices[0]);
    else
        write_nil(out);
}

static void write_out(writer *out, const engine_call *planned, bool in_place) {
    write_map(out, planned ? planned->op->result_count : 0);
    for (size_t i = 0; planned && i < planned->op->result_count; i++) {
        write_string(out, planned->op->results[i]);
        if (!planned->job.outputs[i].produced)
            write_nil(out);
        else if (in_place && planned->job.outputs[i].may_replace)
            descriptor_write_region(out, &planned->outputs[i].layout, FLOAT_REGION, 0);
        else
            descriptor_write_region(out, &planned->outputs[i].layout, OUTPUT_REGION, i * 4096);
    }
}

/* `earlier` is the same request without `out`, or NULL. */
static void save_request(const op *method, const seed *from, place where, const engine_call *earlier,
                         engine_call *planned) {
    writer out = {0};
    write_array(&out, 4);
    write_uint(&out, 0);
    write_uint(&out, 1000);
    write_string(&out, where == NOWHERE ? "plan" : method->name);
    write_array(&out, 1);
    if (where == NOWHERE) {
        write_map(&out, 2);
        write_string_field(&out, "method", method->name);
        write_string(&out, "parameters");
    }
    write_map(&out, params_named(method->params, method->param_count) + 2);
    for (size_t i = 0; i < method->param_count; i++)
        if (method->params[i].name)
            write_param(&out, &method->params[i], from, where);
    write_uint_field(&out, "timeout_ms", 1000);
    write_string(&out, "out");
    write_out(&out, earlier, where == IN_REGIONS);

    msgpack_unpacked decoded;
    REQUIRE(message_decode((const uint8_t *)out.bytes, out.length, &decoded));
    if (!request_read(planned, &decoded.data))
        invariant_broken(__FILE__, __LINE__, planned->job.err.message);
    save_seed(out.bytes, out.length);
    msgpack_unpacked_destroy(&decoded);
    writer_free(&out);
}

void make_seeds(void) {
    for (const op *const *method = op_registry; *method; method++) {
        bool operator_has_a_seed = false;
        for (const seed *from = seeds; from < seeds + sizeof seeds / sizeof seeds[0]; from++) {
            if (strcmp(from->method, (*method)->name) != 0)
                continue;
            operator_has_a_seed = true;
            for (place where = 0; where < PLACE_COUNT; where++) {
                engine_call plain, with_out;
                save_request(*method, from, where, NULL, &plain);
                if (where != NOWHERE)
                    save_request(*method, from, where, &plain, &with_out);
            }
        }
        REQUIRE(operator_has_a_seed);
    }
}
