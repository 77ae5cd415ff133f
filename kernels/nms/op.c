/* The descriptor of `nms`: its schema, its validation and its bounds. */
#include "kernels/nms/nms.h"

#include <inttypes.h>

/* Zero strides let a few bytes describe any amount of work. */
#define MAX_SCORES_PER_REQUEST (INT64_C(1) << 36)

static const char *const formats[] = {
    [NMS_XYXY] = "xyxy", [NMS_XYWH] = "xywh", [NMS_CXCYWH] = "cxcywh", [NMS_CXCYWHA] = "cxcywha", NULL};
static const char *const measures[] = {
    [NMS_IOU] = "iou", [NMS_IOS] = "ios", [NMS_DIOU] = "diou", [NMS_PROBIOU] = "probiou", NULL};
static const char *const rules[] = {[NMS_GREEDY] = "greedy", [NMS_FAST] = "fast", NULL};
static const char *const decays[] = {[NMS_LINEAR] = "linear", [NMS_GAUSSIAN] = "gaussian", NULL};

static const op_param params[NMS_PARAM_COUNT] = {
    [NMS_BOXES] = {"boxes", PARAM_TENSOR, .required = true, .dtypes = VALUE_DTYPES},
    [NMS_SCORES] = {"scores", PARAM_TENSOR, .required = true, .dtypes = VALUE_DTYPES},
    [NMS_IOU_THRESHOLD] = {"iou_threshold", PARAM_FLOAT, .min = 0, .max = 1},
    [NMS_SCORE_THRESHOLD] = {"score_threshold", PARAM_FLOAT_OR_TENSOR, .dtypes = VALUE_DTYPES,
                             .min = -INFINITY, .max = INFINITY},
    [NMS_MAX_TOTAL] = {"max_total", PARAM_INT, .min = 0, .max = INFINITY},
    [NMS_MAX_PER_CLASS] = {"max_per_class", PARAM_INT, .min = 0, .max = INFINITY},
    [NMS_CLASSES] = {"classes", PARAM_TENSOR, .dtypes = LABEL_DTYPES | VALUE_DTYPES},
    [NMS_OBJECTNESS] = {"objectness", PARAM_TENSOR, .dtypes = VALUE_DTYPES},
    [NMS_BOX_FORMAT] = {"box_format", PARAM_CHOICE, .choices = formats},
    [NMS_BEST_CLASS] = {.name = "best_class", .kind = PARAM_BOOL},
    [NMS_CLASS_AGNOSTIC] = {.name = "class_agnostic", .kind = PARAM_BOOL},
    [NMS_RETURN_BOXES] = {.name = "return_boxes", .kind = PARAM_BOOL},
    [NMS_PADDED] = {.name = "padded", .kind = PARAM_BOOL},
    [NMS_OVERLAP] = {"overlap", PARAM_CHOICE, .choices = measures},
    [NMS_SOFT] = {"soft", PARAM_CHOICE, .choices = decays},
    [NMS_SIGMA] = {"sigma", PARAM_FLOAT, .min = 1e-30, .max = 1e30},
    [NMS_RETURN_PARENTS] = {.name = "return_parents", .kind = PARAM_BOOL},
    [NMS_WIDE_INDICES] = {.name = "wide_indices", .kind = PARAM_BOOL},
    [NMS_SIGMOID] = {.name = "sigmoid", .kind = PARAM_BOOL},
    [NMS_TOP_K] = {"top_k", PARAM_INT, .min = 0, .max = INFINITY},
    [NMS_LEVELS] = {"levels", PARAM_TENSOR, .dtypes = LABEL_DTYPES},
    [NMS_TOP_K_PER_CLASS] = {"top_k_per_class", PARAM_INT, .min = 0, .max = INFINITY},
    [NMS_ANCHORS] = {"anchors", PARAM_TENSOR, .dtypes = VALUE_DTYPES},
    [NMS_DELTA_WEIGHTS] = {"delta_weights", PARAM_TENSOR, .dtypes = LABEL_DTYPES | VALUE_DTYPES},
    [NMS_CLIP] = {"clip", PARAM_TENSOR, .dtypes = LABEL_DTYPES | VALUE_DTYPES},
    [NMS_MIN_SIZE] = {"min_size", PARAM_FLOAT, .min = 0, .max = INFINITY},
    [NMS_RULE] = {"rule", PARAM_CHOICE, .choices = rules},
    [NMS_RESULT_FORMAT] = {"result_format", PARAM_CHOICE, .choices = formats},
    [NMS_TRANSFORM] = {"transform", PARAM_TENSOR, .dtypes = LABEL_DTYPES | VALUE_DTYPES},
    [NMS_EXTRAS] = {"extras", PARAM_TENSOR, .dtypes = LABEL_DTYPES | VALUE_DTYPES},
};

static const char *const results[NMS_RESULT_COUNT] = {"counts", "indices", "classes", "scores",
                                                      "boxes",  "parents", "extras"};

static layout leading(const layout *tensor, int rank) {
    layout first = *tensor;
    first.rank = rank;
    return first;
}

static bool starts_with(const layout *tensor, const layout *first) {
    return tensor->rank >= first->rank &&
           memcmp(tensor->shape, first->shape, (size_t)first->rank * sizeof *first->shape) == 0;
}

bool nms_refuse_shape(op_job *job, enum nms_param param, const char *expected, const layout *example) {
    return FAIL(&job->err, KILN_BAD_ARGUMENT, "%s: found the shape %s, expected %s%s", params[param].name,
                layout_shape_text(op_layout(job, param)).text, expected,
                example ? layout_shape_text(example).text : "");
}

/* `per_box` is [N] or [B, N]. */
static bool check_scores(op_job *job, const layout *per_box) {
    const layout *boxes = op_layout(job, NMS_BOXES), *scores = op_layout(job, NMS_SCORES);
    layout per_class = leading(boxes, 3);
    if (boxes->rank == 4 && boxes->shape[2] != 1 && (scores->rank != 3 || !starts_with(scores, &per_class)))
        return nms_refuse_shape(job, NMS_SCORES, "one score for each box and class of boxes: ", &per_class);
    if (!starts_with(scores, per_box) || scores->rank > per_box->rank + 1)
        return nms_refuse_shape(job, NMS_SCORES,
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
    const layout *tensor = op_layout(job, param);
    bool fits = tensor->rank == per_box->rank ||
                (tensor->rank == per_box->rank + 1 && tensor->shape[per_box->rank] == 1);
    if (!job->args[param].present || (fits && starts_with(tensor, per_box)))
        return true;
    return nms_refuse_shape(job, param, "one value for each box: ", per_box);
}

static bool check_classes(op_job *job, const layout *per_box) {
    const layout *scores = op_layout(job, NMS_SCORES), *thresholds = op_layout(job, NMS_SCORE_THRESHOLD);
    layout columns = {.rank = 1, .shape = {scores->rank > per_box->rank ? scores->shape[per_box->rank] : 1}};
    bool labelled = job->args[NMS_CLASSES].present;
    if (labelled && columns.shape[0] != 1)
        return FAIL(&job->err, KILN_BAD_ARGUMENT,
                    "classes: found beside %" PRId64 " scores per box, expected only with one",
                    columns.shape[0]);
    if (!job->args[NMS_SCORE_THRESHOLD].is_tensor)
        return true;
    if (thresholds->rank <= 1 && layout_elements(thresholds) == 1)
        return true;
    if (thresholds->rank != 1 || (!labelled && !starts_with(thresholds, &columns)))
        return nms_refuse_shape(job, NMS_SCORE_THRESHOLD,
                                labelled ? "one threshold per class: [C]" : "one threshold per class: ",
                                labelled ? NULL : &columns);
    if (thresholds->shape[0] > INT32_MAX)
        return FAIL(&job->err, KILN_TOO_LARGE,
                    "score_threshold: found %" PRId64 " classes and the limit is %d", thresholds->shape[0],
                    INT32_MAX);
    return true;
}

static bool check_variants(op_job *job) {
    const op_arg *args = job->args, *threshold = &args[NMS_SCORE_THRESHOLD];
    bool soft = args[NMS_SOFT].present, gaussian = soft && args[NMS_SOFT].integer == NMS_GAUSSIAN;
    if (!args[NMS_IOU_THRESHOLD].present && !gaussian)
        return FAIL(&job->err, KILN_BAD_ARGUMENT, "iou_threshold: missing, expected a number from 0 to 1");
    if (args[NMS_SIGMA].present && !gaussian)
        return FAIL(&job->err, KILN_BAD_ARGUMENT,
                    "sigma: found without soft \"gaussian\", expected only with it");
    if (args[NMS_OVERLAP].integer == NMS_DIOU && (soft || args[NMS_BOX_FORMAT].integer == NMS_CXCYWHA))
        return FAIL(&job->err, KILN_BAD_ARGUMENT,
                    "overlap: found \"diou\" beside %s, expected \"iou\" or \"ios\"",
                    soft ? "soft" : "rotated boxes");
    if (args[NMS_OVERLAP].integer == NMS_PROBIOU && (soft || args[NMS_BOX_FORMAT].integer != NMS_CXCYWHA))
        return FAIL(&job->err, KILN_BAD_ARGUMENT, "overlap: found \"probiou\" beside %s",
                    soft ? "soft, expected \"iou\" or \"ios\""
                         : "upright boxes, expected only with box_format \"cxcywha\"");
    if (soft && args[NMS_RETURN_PARENTS].integer)
        return FAIL(&job->err, KILN_BAD_ARGUMENT,
                    "return_parents: found beside soft, expected only without it");
    if (soft && threshold->present && !threshold->is_tensor && threshold->real < 0)
        return FAIL(&job->err, KILN_BAD_ARGUMENT,
                    "score_threshold: found %g beside soft, expected at least 0", threshold->real);
    return true;
}

static bool check_image(op_job *job, const nms_image *image) {
    if (image->parents.data && image->columns != 1)
        return FAIL(&job->err, KILN_BAD_ARGUMENT,
                    "return_parents: found beside %" PRIu32 " scores per box, expected only with one",
                    image->columns);
    return nms_shape_count(image) <= NMS_MAX_SHAPES ||
           FAIL(&job->err, KILN_TOO_LARGE, "boxes: an image has %" PRIu32 " %s ones and the limit is %d",
                nms_shape_count(image), image->overlap.is_rotated ? "rotated" : "f64", NMS_MAX_SHAPES);
}

static bool check_arguments(op_job *job) {
    layout *boxes = &job->args[NMS_BOXES].tensor.layout;
    bool rotated = job->args[NMS_BOX_FORMAT].integer == NMS_CXCYWHA;
    /* An empty list has no rows from which its writer could have learnt their length. */
    if (boxes->rank == 1 && boxes->shape[0] == 0)
        boxes->shape[boxes->rank++] = 4 + rotated;
    if (!check_variants(job))
        return false;
    if (boxes->rank < 2 || boxes->rank > 4 || boxes->shape[boxes->rank - 1] != 4 + rotated)
        return nms_refuse_shape(
            job, NMS_BOXES,
            rotated ? "[N, 5], [B, N, 5] or [B, N, C, 5]" : "[N, 4], [B, N, 4] or [B, N, C, 4]", NULL);
    if (job->args[NMS_PADDED].integer && !job->args[NMS_MAX_TOTAL].present)
        return FAIL(&job->err, KILN_BAD_ARGUMENT, "padded: found without max_total, expected with it");
    layout per_box = leading(boxes, boxes->rank == 2 ? 1 : 2);
    return check_scores(job, &per_box) && check_one_per_box(job, NMS_CLASSES, &per_box) &&
           check_one_per_box(job, NMS_OBJECTNESS, &per_box) && check_classes(job, &per_box) &&
           nms_check_steps(job, &per_box);
}

static void plan_outputs(op_job *job, const nms_image *image) {
    int64_t images = nms_image_count(job);
    job->outputs[NMS_OUT_COUNTS] =
        (op_output){.produced = true, .tensor.layout = {.dtype = KILN_I32, .rank = 1, .shape = {images}}};

    layout rows = {.rank = 1, .shape = {images * nms_max_kept(image)}};
    if (image->padded)
        rows = (layout){.rank = 2, .shape = {images, image->padded_rows}};
    for (int result = NMS_OUT_INDICES; result <= NMS_OUT_BOXES; result++) {
        rows.dtype = result == NMS_OUT_BOXES    ? nms_box_dtype(image)
                     : result == NMS_OUT_SCORES ? nms_score_dtype(image)
                                                : KILN_I32;
        if (result == NMS_OUT_BOXES)
            rows.shape[rows.rank++] = nms_coordinates(image);
        job->outputs[result] = (op_output){.produced = true, .ragged = !image->padded, .tensor.layout = rows};
    }
    if (job->args[NMS_EXTRAS].present) {
        const layout *extras = op_layout(job, NMS_EXTRAS);
        rows.dtype = extras->dtype;
        rows.shape[rows.rank - 1] = extras->shape[extras->rank - 1];
        job->outputs[NMS_OUT_EXTRAS] =
            (op_output){.produced = true, .ragged = !image->padded, .tensor.layout = rows};
    }
    if (image->has_wide_indices)
        job->outputs[NMS_OUT_INDICES].tensor.layout.dtype = KILN_I64;
    job->outputs[NMS_OUT_BOXES].produced = job->args[NMS_RETURN_BOXES].integer;
    job->outputs[NMS_OUT_PARENTS] =
        (op_output){.produced = image->parents.data != NULL, .tensor.layout = *op_layout(job, NMS_SCORES)};
    job->outputs[NMS_OUT_PARENTS].tensor.layout.dtype = KILN_I32;
}

static bool plan(op_job *job) {
    if (!check_arguments(job))
        return false;
    nms_image image = nms_settings_of(job);
    if (!check_image(job, &image))
        return false;
    plan_outputs(job, &image);
    nms_plan_costs(job, &image);
    /* Soft-NMS, the other variants, float64 scores, logits and the steps each have their own kernels, so they
     * batch apart. */
    job->batch_key = (nms_is_soft(&image) ? 2U : !nms_is_plain(&image)) | (image.order.values ? 4U : 0U) |
                     (image.has_logits ? 8U : 0U) | (image.has_steps ? 16U : 0U);
    return true;
}

/* Only then do the results have a known size, and the kept boxes fit one block's shared memory. */
static bool can_enqueue(const op_job *job) {
    return job->args[NMS_PADDED].integer && job->args[NMS_MAX_TOTAL].integer <= BLOCK_NMS_MAX_KEPT;
}

/* Between them, the samples reach every kernel but those of logits and the steps, in under 2 MiB. */
static bool sample(op_job *job, unsigned index) {
    static const struct {
        int64_t boxes, columns;
        enum nms_param flag; /* set to 1, if it is past the tensors */
        bool has_candidates, is_f64;
    } samples[] = {{64, 512, NMS_BOXES, true, false},    {5000, 2, NMS_BOXES, true, false},
                   {1200, 96, NMS_BOXES, false, false},  {64, 512, NMS_OVERLAP, true, false},
                   {5000, 2, NMS_OVERLAP, true, false},  {1200, 96, NMS_OVERLAP, false, false},
                   {64, 2, NMS_BEST_CLASS, true, false}, {5000, 1, NMS_MAX_TOTAL, false, false},
                   {64, 2, NMS_SOFT, true, false},       {64, 1, NMS_RETURN_PARENTS, true, false},
                   {256, 1, NMS_OVERLAP, true, false},   {64, 512, NMS_BOXES, true, true},
                   {5000, 1, NMS_BOXES, true, true},     {300, 2, NMS_CLASS_AGNOSTIC, false, true},
                   {64, 2, NMS_BEST_CLASS, true, true},  {5000, 1, NMS_MAX_TOTAL, false, true},
                   {64, 2, NMS_SOFT, true, true}};
    if (index >= sizeof samples / sizeof samples[0])
        return false;
    op_arg matrix = {.present = true,
                     .is_tensor = true,
                     .tensor.layout = {.dtype = KILN_F16, .rank = 2, .shape = {samples[index].boxes, 4}}};
    job->args[NMS_BOXES] = job->args[NMS_SCORES] = matrix;
    job->args[NMS_SCORES].tensor.layout.shape[1] = samples[index].columns;
    /* An f64 objectness reaches the kernels of f64 scores, in far fewer bytes. */
    matrix.tensor.layout = (layout){.dtype = KILN_F64, .rank = 1, .shape = {samples[index].boxes}};
    if (samples[index].is_f64)
        job->args[NMS_OBJECTNESS] = matrix;
    job->args[NMS_IOU_THRESHOLD] = (op_arg){.present = true, .real = 0.5};
    job->args[NMS_SCORE_THRESHOLD].present = !samples[index].has_candidates;
    if (!samples[index].has_candidates && samples[index].columns > 1)
        job->args[NMS_MAX_PER_CLASS] = (op_arg){.present = true, .integer = 1};
    if (samples[index].flag != NMS_BOXES)
        job->args[samples[index].flag] = (op_arg){.present = true, .integer = 1};
    return true;
}

const op nms_op = {
    .name = "nms",
    .params = params,
    .param_count = NMS_PARAM_COUNT,
    .results = results,
    .result_count = NMS_RESULT_COUNT,
    .plan = plan,
    .can_enqueue = can_enqueue,
    .review = nms_review_costs,
    .sample = sample,
    .backends[BACKEND_CPU] = {nms_cpu_measure, nms_cpu_run},
    .backends[BACKEND_CUDA] = {OP_IF_CUDA(nms_cuda_measure, nms_cuda_run)},
};
