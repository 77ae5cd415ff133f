/* The descriptor of `nms`: its schema, its validation and its bounds. */
#include "kernels/nms/nms.h"

#include <inttypes.h>

/* Zero strides let a few bytes describe any amount of work. */
#define MAX_SCORES_PER_REQUEST (INT64_C(1) << 36)

/* Of a detector's scores, about so many pass its threshold. */
#define USUAL_SHARE_PASSING 0.02

static const char *const formats[] = {
    [NMS_XYXY] = "xyxy", [NMS_XYWH] = "xywh", [NMS_CXCYWH] = "cxcywh", NULL};

static const op_param params[NMS_PARAM_COUNT] = {
    [NMS_BOXES] = {"boxes", PARAM_TENSOR, .required = true, .dtypes = VALUE_DTYPES},
    [NMS_SCORES] = {"scores", PARAM_TENSOR, .required = true, .dtypes = VALUE_DTYPES},
    [NMS_IOU_THRESHOLD] = {"iou_threshold", PARAM_FLOAT, .required = true, .min = 0, .max = 1},
    [NMS_SCORE_THRESHOLD] = {"score_threshold", PARAM_FLOAT_OR_TENSOR, .dtypes = VALUE_DTYPES,
                             .min = -INFINITY, .max = INFINITY},
    [NMS_MAX_TOTAL] = {"max_total", PARAM_INT, .min = 0, .max = INFINITY},
    [NMS_MAX_PER_CLASS] = {"max_per_class", PARAM_INT, .min = 0, .max = INFINITY},
    [NMS_CLASSES] = {"classes", PARAM_TENSOR, .dtypes = LABEL_DTYPES},
    [NMS_OBJECTNESS] = {"objectness", PARAM_TENSOR, .dtypes = VALUE_DTYPES},
    [NMS_BOX_FORMAT] = {"box_format", PARAM_CHOICE, .choices = formats},
    [NMS_BEST_CLASS] = {.name = "best_class", .kind = PARAM_BOOL},
    [NMS_CLASS_AGNOSTIC] = {.name = "class_agnostic", .kind = PARAM_BOOL},
    [NMS_RETURN_BOXES] = {.name = "return_boxes", .kind = PARAM_BOOL},
    [NMS_PADDED] = {.name = "padded", .kind = PARAM_BOOL},
};

static const char *const results[NMS_RESULT_COUNT] = {"counts", "indices", "classes", "scores", "boxes"};

static const layout *layout_of(const op_job *job, enum nms_param param) {
    return &job->args[param].tensor.layout;
}

static layout leading(const layout *tensor, int rank) {
    layout first = *tensor;
    first.rank = rank;
    return first;
}

static bool starts_with(const layout *tensor, const layout *first) {
    return tensor->rank >= first->rank &&
           memcmp(tensor->shape, first->shape, (size_t)first->rank * sizeof *first->shape) == 0;
}

static bool refuse_shape(op_job *job, enum nms_param param, const char *expected, const layout *example) {
    return FAIL(&job->err, KILN_BAD_ARGUMENT, "%s: found the shape %s, expected %s%s", params[param].name,
                layout_shape_phrase(layout_of(job, param)).text, expected,
                example ? layout_shape_phrase(example).text : "");
}

/* `per_box` is [N] or [B, N]. */
static bool check_scores(op_job *job, const layout *per_box) {
    const layout *boxes = layout_of(job, NMS_BOXES), *scores = layout_of(job, NMS_SCORES);
    layout per_class = leading(boxes, 3);
    if (boxes->rank == 4 && (scores->rank != 3 || !starts_with(scores, &per_class)))
        return refuse_shape(job, NMS_SCORES, "one score for each box and class of boxes: ", &per_class);
    if (!starts_with(scores, per_box) || scores->rank > per_box->rank + 1)
        return refuse_shape(job, NMS_SCORES,
                            "a score or a row of class scores for each of the boxes: ", per_box);

    int64_t box_count = per_box->shape[per_box->rank - 1];
    int64_t columns = scores->rank > per_box->rank ? scores->shape[per_box->rank] : 1;
    int64_t per_image = GREATER(box_count, 1) * GREATER(columns, 1);
    if (per_image > INT32_MAX)
        return FAIL(&job->err, KILN_TOO_LARGE, "scores: an image has %" PRId64 " and the limit is %d",
                    per_image, INT32_MAX);
    if (layout_elements(scores) > MAX_SCORES_PER_REQUEST)
        return FAIL(&job->err, KILN_TOO_LARGE,
                    "scores: the request has %" PRId64 " and the limit is %" PRId64, layout_elements(scores),
                    MAX_SCORES_PER_REQUEST);
    return true;
}

/* A last dimension of 1 is let through, as detectors often leave one on. */
static bool check_one_per_box(op_job *job, enum nms_param param, const layout *per_box) {
    const layout *tensor = layout_of(job, param);
    bool fits = tensor->rank == per_box->rank ||
                (tensor->rank == per_box->rank + 1 && tensor->shape[per_box->rank] == 1);
    if (!job->args[param].present || (fits && starts_with(tensor, per_box)))
        return true;
    return refuse_shape(job, param, "one value for each box: ", per_box);
}

static bool check_classes(op_job *job, const layout *per_box) {
    const layout *scores = layout_of(job, NMS_SCORES), *thresholds = layout_of(job, NMS_SCORE_THRESHOLD);
    layout columns = {.rank = 1, .shape = {scores->rank > per_box->rank ? scores->shape[per_box->rank] : 1}};
    bool labelled = job->args[NMS_CLASSES].present;
    if (labelled && columns.shape[0] != 1)
        return FAIL(&job->err, KILN_BAD_ARGUMENT,
                    "classes: found beside %" PRId64 " scores per box, expected only with one",
                    columns.shape[0]);
    if (!job->args[NMS_SCORE_THRESHOLD].is_tensor)
        return true;
    if (thresholds->rank != 1 || (!labelled && !starts_with(thresholds, &columns)))
        return refuse_shape(job, NMS_SCORE_THRESHOLD,
                            labelled ? "one threshold per class: [C]" : "one threshold per class: ",
                            labelled ? NULL : &columns);
    if (thresholds->shape[0] > INT32_MAX)
        return FAIL(&job->err, KILN_TOO_LARGE,
                    "score_threshold: found %" PRId64 " classes and the limit is %d", thresholds->shape[0],
                    INT32_MAX);
    return true;
}

static bool check_arguments(op_job *job) {
    const layout *boxes = layout_of(job, NMS_BOXES);
    if (boxes->rank < 2 || boxes->rank > 4 || boxes->shape[boxes->rank - 1] != 4)
        return refuse_shape(job, NMS_BOXES, "[N, 4], [B, N, 4] or [B, N, C, 4]", NULL);
    if (job->args[NMS_PADDED].integer && !job->args[NMS_MAX_TOTAL].present)
        return FAIL(&job->err, KILN_BAD_ARGUMENT, "padded: found without max_total, expected with it");
    layout per_box = leading(boxes, boxes->rank == 2 ? 1 : 2);
    return check_scores(job, &per_box) && check_one_per_box(job, NMS_CLASSES, &per_box) &&
           check_one_per_box(job, NMS_OBJECTNESS, &per_box) && check_classes(job, &per_box);
}

static void plan_outputs(op_job *job, const nms_image *image) {
    int64_t images = nms_image_count(job);
    job->outputs[NMS_OUT_COUNTS] =
        (op_output){.produced = true, .tensor.layout = {.dtype = KILN_I32, .rank = 1, .shape = {images}}};

    layout rows = {.rank = 1, .shape = {images * nms_most_kept(image)}};
    if (image->padded)
        rows = (layout){.rank = 2, .shape = {images, image->padded_rows}};
    for (int result = NMS_OUT_INDICES; result < NMS_RESULT_COUNT; result++) {
        rows.dtype = result < NMS_OUT_SCORES ? KILN_I32 : KILN_F32;
        if (result == NMS_OUT_BOXES)
            rows.shape[rows.rank++] = 4;
        job->outputs[result] = (op_output){.produced = true, .ragged = !image->padded, .tensor.layout = rows};
    }
    job->outputs[NMS_OUT_BOXES].produced = job->args[NMS_RETURN_BOXES].integer;
}

/* Microseconds for one image, of whose scores this share passes the threshold. */
static double image_cost(const nms_image *image, backend where, double passing, bool vectorised) {
    double scores = (double)image->box_count * image->columns,
           candidates = nms_most_candidates(image) * passing;
    bool stops_early = where == BACKEND_CPU || image->max_total <= 1024 || image->max_per_class <= 1024;
    double examined = stops_early ? fmin(candidates, 4.0 * nms_most_kept(image)) : candidates;
    double filled =
        (double)image->padded_rows + image->threshold_count + (image->columns ? 0 : image->box_count);
    if (where == BACKEND_CUDA)
        return 0.2 + 5e-5 * scores + 3e-3 * examined + 2e-4 * filled;
    return 0.5 + 2e-4 * scores + 0.01 * scores * (vectorised ? passing : 1.0) +
           (examined < 1000 ? 0.04 : 0.2) * examined + 2e-3 * filled;
}

static bool scores_lie_side_by_side(const op_job *job) {
    const layout *scores = layout_of(job, NMS_SCORES);
    bool found = false;
    for (int axis = 0; axis < scores->rank; axis++)
        found |= scores->strides[axis] == 1;
    return found && scores->dtype != KILN_F64;
}

static void plan_costs(op_job *job, const nms_image *image) {
    double images = (double)nms_image_count(job);
    double passing = job->args[NMS_SCORE_THRESHOLD].present ? USUAL_SHARE_PASSING : 1.0;
    bool vectorised = scores_lie_side_by_side(job);
    job->cost_us[BACKEND_CPU] = images * image_cost(image, BACKEND_CPU, passing, vectorised);
    job->cost_us[BACKEND_CUDA] = images * image_cost(image, BACKEND_CUDA, passing, vectorised);
    job->worst_cpu_us = images * image_cost(image, BACKEND_CPU, 1.0, vectorised);
}

static bool plan(op_job *job) {
    if (!check_arguments(job))
        return false;
    nms_image image = nms_settings_of(job);
    plan_outputs(job, &image);
    plan_costs(job, &image);
    return true;
}

/* Between them, the samples reach every kernel. */
static bool sample(op_job *job, unsigned index) {
    static const struct {
        int64_t boxes, columns;
        bool best_class;
    } samples[] = {{64, 512, false}, {5000, 2, false}, {64, 2, true}};
    if (index >= sizeof samples / sizeof samples[0])
        return false;
    op_arg matrix = {
        .present = true, .is_tensor = true, .tensor.layout = {.rank = 2, .shape = {samples[index].boxes, 4}}};
    job->args[NMS_BOXES] = matrix;
    matrix.tensor.layout.shape[1] = samples[index].columns;
    job->args[NMS_SCORES] = matrix;
    job->args[NMS_IOU_THRESHOLD] = (op_arg){.present = true, .real = 0.5};
    job->args[NMS_BEST_CLASS] = (op_arg){.present = true, .integer = samples[index].best_class};
    return true;
}

const op nms_op = {
    .name = "nms",
    .params = params,
    .param_count = NMS_PARAM_COUNT,
    .results = results,
    .result_count = NMS_RESULT_COUNT,
    .plan = plan,
    .sample = sample,
    .backends[BACKEND_CPU] = {nms_cpu_measure, nms_cpu_run},
#ifdef KILN_HAVE_CUDA
    .backends[BACKEND_CUDA] = {nms_cuda_measure, nms_cuda_run},
#endif
};
