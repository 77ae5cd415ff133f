/* Turns a validated job into images, and their outcomes back into the job's. */
#include "kernels/nms/nms.h"

#include <inttypes.h>
#include <stdio.h>

/* Stands in for the data of a tensor that is empty, or of which it only matters that it was given. Reading it
 * faults on the host as it would on a GPU. */
#define GIVEN ((void *)16)

#define DEFAULT_SOFT_THRESHOLD 0.001
#define DEFAULT_SIGMA 0.5

static int box_axis(const op_job *job) {
    return job->args[NMS_BOXES].tensor.layout.rank == 2 ? 0 : 1;
}

int64_t nms_image_count(const op_job *job) {
    return box_axis(job) == 0 ? 1 : job->args[NMS_BOXES].tensor.layout.shape[0];
}

static uint32_t cap_of(const op_arg *cap) {
    return cap->present && cap->integer < NMS_NO_CAP ? (uint32_t)cap->integer : NMS_NO_CAP;
}

static uint32_t groups_of(const op_job *job, const nms_image *image, nms_grouping grouping) {
    if (grouping == NMS_BY_CLASS)
        return image->columns;
    return job->args[NMS_LEVELS].present ? (uint32_t)op_layout(job, NMS_LEVELS)->shape[0] : 1;
}

static uint32_t top_k_of(const op_job *job, const nms_image *image, nms_grouping grouping) {
    uint32_t top_k = cap_of(&job->args[grouping == NMS_BY_CLASS ? NMS_TOP_K_PER_CLASS : NMS_TOP_K]);
    uint32_t per_box = grouping == NMS_BY_CLASS || image->best_class ? 1 : image->columns;
    return top_k < image->box_count * per_box ? top_k : NMS_NO_CAP;
}

uint32_t nms_max_selected(const op_job *job, const nms_image *settings) {
    uint64_t most = NMS_NO_CAP;
    for (nms_grouping grouping = 0; grouping < NMS_GROUPINGS; grouping++) {
        uint64_t selected = (uint64_t)top_k_of(job, settings, grouping) * groups_of(job, settings, grouping);
        most = LESSER(most, selected);
    }
    return (uint32_t)most;
}

static bool changes_returned_boxes(const op_arg *args) {
    return args[NMS_ANCHORS].present || args[NMS_CLIP].present || args[NMS_RESULT_FORMAT].present ||
           args[NMS_TRANSFORM].present;
}

static void set_steps(nms_image *image, const op_job *job) {
    const op_arg *args = job->args;
    const uint32_t selected = nms_max_selected(job, image);
    image->max_total = LESSER(image->max_total, selected);
    image->has_logits = args[NMS_SIGMOID].integer;
    image->is_fast = args[NMS_RULE].integer == NMS_FAST;
    image->is_decoded = args[NMS_ANCHORS].present || args[NMS_CLIP].present || args[NMS_MIN_SIZE].present;
    const bool wants_corners = args[NMS_RESULT_FORMAT].present && args[NMS_RESULT_FORMAT].integer == NMS_XYXY;
    image->has_steps = image->is_decoded || image->is_fast || args[NMS_TRANSFORM].present ||
                       (args[NMS_RESULT_FORMAT].present && !wants_corners) || args[NMS_LEVELS].present ||
                       args[NMS_EXTRAS].present || top_k_of(job, image, NMS_BY_LEVEL) != NMS_NO_CAP ||
                       top_k_of(job, image, NMS_BY_CLASS) != NMS_NO_CAP;
    image->returns_corners = wants_corners && !image->has_steps;
    if (image->is_decoded && image->format != NMS_CXCYWHA)
        image->format = NMS_XYXY;
}

static void normalize_caps(nms_image *image, const op_job *job) {
    image->max_per_class = cap_of(&job->args[NMS_MAX_PER_CLASS]);
    bool one_class = image->columns == 1 && !image->classes.data;
    if (one_class || image->max_per_class == 0)
        image->max_total = LESSER(image->max_total, image->max_per_class);
    if (image->max_per_class >= LESSER(image->max_total, image->box_count))
        image->max_per_class = NMS_NO_CAP;
}

static bool is_f64(const op_arg *tensor) {
    return tensor->present && tensor->tensor.layout.dtype == KILN_F64;
}

static void set_scoring(nms_image *image, const op_arg *args) {
    const op_arg *threshold = &args[NMS_SCORE_THRESHOLD];
    image->order = (key_order){NULL, UINT32_MAX};
    if (is_f64(&args[NMS_SCORES]) || is_f64(&args[NMS_OBJECTNESS]))
        image->order = (key_order){GIVEN, key_low_mask_for(image->box_count * image->columns)};
    image->soft.decay = args[NMS_SOFT].present ? (nms_decay)args[NMS_SOFT].integer : NMS_HARD;
    image->soft.sigma =
        nms_as_score(&image->order, args[NMS_SIGMA].present ? args[NMS_SIGMA].real : DEFAULT_SIGMA);
    image->min_score = -INFINITY;
    if (threshold->present ? !threshold->is_tensor : nms_is_soft(image))
        image->min_score =
            nms_min_score_above(&image->order, threshold->present ? threshold->real : DEFAULT_SOFT_THRESHOLD);
}

static void set_overlap(nms_image *image, const op_arg *args) {
    nms_overlap *overlap = &image->overlap;
    overlap->measure = (nms_measure)args[NMS_OVERLAP].integer;
    overlap->label_mask = args[NMS_CLASS_AGNOSTIC].integer ? 0 : UINT32_MAX;
    overlap->is_rotated = image->format == NMS_CXCYWHA;
    overlap->is_f64 = is_f64(&args[NMS_BOXES]) || is_f64(&args[NMS_ANCHORS]);

    double given = image->soft.decay == NMS_GAUSSIAN ? 0 : args[NMS_IOU_THRESHOLD].real;
    float rounded = (float)given;
    overlap->exact_threshold = overlap->is_f64 ? given : rounded;
    overlap->threshold = overlap->is_f64 ? (float)(NMS_PROXY_THRESHOLD_PART * given) : rounded;
    bool has_share = rounded >= NMS_SAFELY_NORMAL && overlap->measure != NMS_IOS && !overlap->is_rotated;
    overlap->share = has_share ? rounded / (1.0F + rounded) * 0.99999F : 0.0F;

    overlap->shapes = overlap->is_rotated || overlap->is_f64 ? GIVEN : NULL;
    overlap->place_mask = (uint32_t)(power_of_two_at_least(nms_shape_count(image)) - 1);
}

/* Of an input that has a row for each box. */
static nms_input strides_of(const op_job *job, enum nms_param param) {
    const layout *tensor = &job->args[param].tensor.layout;
    int axis = box_axis(job), last = tensor->rank - 1;
    nms_input input = {.dtype = tensor->dtype, .box_stride = tensor->strides[axis]};
    if (param == NMS_BOXES)
        input.coordinate_stride = tensor->strides[last--];
    input.column_stride = last > axis && tensor->shape[last] > 1 ? tensor->strides[last] : 0;
    return input;
}

nms_image nms_settings_of(const op_job *job) {
    const op_arg *args = job->args, *threshold = &args[NMS_SCORE_THRESHOLD];
    const layout *boxes = &args[NMS_BOXES].tensor.layout, *scores = &args[NMS_SCORES].tensor.layout;
    int axis = box_axis(job);
    nms_image image = {
        .scores = strides_of(job, NMS_SCORES),
        .classes.data = args[NMS_CLASSES].present ? GIVEN : NULL,
        .objectness.data = args[NMS_OBJECTNESS].present ? GIVEN : NULL,
        .thresholds.data = threshold->is_tensor ? GIVEN : NULL,
        .box_count = (uint32_t)boxes->shape[axis],
        .columns = scores->rank > axis + 1 ? (uint32_t)scores->shape[axis + 1] : 1,
        .threshold_count = threshold->is_tensor ? (uint32_t)layout_elements(&threshold->tensor.layout) : 0,
        .format = (nms_format)args[NMS_BOX_FORMAT].integer,
        .max_total = cap_of(&args[NMS_MAX_TOTAL]),
        .forced_paths = job->paths ? (uint16_t)job->paths->forced : 0,
        .padded = args[NMS_PADDED].integer,
        .has_wide_indices = job->args[NMS_WIDE_INDICES].integer,
        .padded_rows = args[NMS_PADDED].integer ? args[NMS_MAX_TOTAL].integer : 0,
    };
    image.parents.data = args[NMS_RETURN_PARENTS].integer ? GIVEN : NULL;
    image.best_class = args[NMS_BEST_CLASS].integer && image.columns > 1;
    image.boxes_per_class = boxes->rank == 4 && boxes->shape[2] != 1;
    image.boxes_on_gpu = args[NMS_BOXES].on_gpu;
    set_scoring(&image, args);
    set_overlap(&image, args);
    if (nms_names_a_step(job))
        set_steps(&image, job);
    normalize_caps(&image, job);
    return image;
}

static void *element_at(const op_tensor *tensor, int64_t element) {
    if (layout_elements(&tensor->layout) == 0)
        return GIVEN;
    return (char *)tensor->data + (size_t)element * dtype_size(tensor->layout.dtype);
}

static nms_input input_of(const op_job *job, enum nms_param param, int64_t index) {
    if (!job->args[param].is_tensor)
        return (nms_input){0};
    const op_tensor *tensor = &job->args[param].tensor;
    const int64_t *strides = tensor->layout.strides;
    if (param == NMS_SCORE_THRESHOLD)
        return (nms_input){
            .data = element_at(tensor, 0), .column_stride = strides[0], .dtype = tensor->layout.dtype};
    nms_input input = strides_of(job, param);
    input.data = element_at(tensor, index * strides[0]);
    return input;
}

static nms_output output_of(const op_job *job, enum nms_result result, int64_t index) {
    const op_output *output = &job->outputs[result];
    if (!output->produced)
        return (nms_output){0};
    const layout *shape = &output->tensor.layout;
    int row_axis = output->ragged ? 0 : 1;
    return (nms_output){
        .data = element_at(&output->tensor, output->ragged ? 0 : index * shape->strides[0]),
        .row_stride = shape->strides[row_axis],
        .coordinate_stride = shape->strides[shape->rank - 1],
        .rows = shape->shape[row_axis],
    };
}

nms_image nms_image_of(const op_job *job, int64_t index) {
    const op_tensor *counts = &job->outputs[NMS_OUT_COUNTS].tensor;
    nms_image image = nms_settings_of(job);
    image.boxes = input_of(job, NMS_BOXES, index);
    image.scores = input_of(job, NMS_SCORES, index);
    image.classes = input_of(job, NMS_CLASSES, index);
    image.objectness = input_of(job, NMS_OBJECTNESS, index);
    image.thresholds = input_of(job, NMS_SCORE_THRESHOLD, index);
    image.count = element_at(counts, index * counts->layout.strides[0]);
    image.indices = output_of(job, NMS_OUT_INDICES, index);
    image.labels = output_of(job, NMS_OUT_CLASSES, index);
    image.kept_scores = output_of(job, NMS_OUT_SCORES, index);
    if (!image.has_steps)
        image.kept_boxes = output_of(job, NMS_OUT_BOXES, index);
    if (image.parents.data) {
        const op_tensor *parents = &job->outputs[NMS_OUT_PARENTS].tensor;
        image.parents = (nms_output){.data = element_at(parents, index * parents->layout.strides[0]),
                                     .row_stride = parents->layout.strides[box_axis(job)]};
    }
    return image;
}

/* Gives a tensor `rank` axes, by putting one of stride 0 in front if it lacks the image's. */
static strided by_image(const op_tensor *tensor, bool is_there, int rank) {
    strided view = {.dtype = tensor->layout.dtype};
    if (!is_there)
        return view;
    view.data = tensor->data ? tensor->data : GIVEN;
    memcpy(view.strides + rank - tensor->layout.rank, tensor->layout.strides,
           (size_t)tensor->layout.rank * sizeof *view.strides);
    return view;
}

static strided step_input(const op_job *job, enum nms_param param, int rank) {
    return by_image(&job->args[param].tensor, job->args[param].present, rank);
}

static strided step_output(const op_job *job, enum nms_result result) {
    return by_image(&job->outputs[result].tensor, job->outputs[result].produced, 3);
}

static int64_t rows_of(const op_output *output) {
    return output->produced ? output->tensor.layout.shape[output->ragged ? 0 : 1] : 0;
}

nms_steps nms_steps_of(const op_job *job, const nms_image *settings) {
    const op_arg *args = job->args, *result_format = &args[NMS_RESULT_FORMAT];
    const op_tensor *boxes = &args[NMS_BOXES].tensor;
    const nms_input strides = strides_of(job, NMS_BOXES);
    const layout *extras = op_layout(job, NMS_EXTRAS);
    nms_steps steps = {
        .boxes = {boxes->data,
                  {boxes->layout.strides[0] * box_axis(job), strides.box_stride, strides.column_stride,
                   strides.coordinate_stride},
                  strides.dtype},
        .anchors = step_input(job, NMS_ANCHORS, 3),
        .extras = step_input(job, NMS_EXTRAS, 3),
        .kept_boxes = step_output(job, NMS_OUT_BOXES),
        .kept_extras = step_output(job, NMS_OUT_EXTRAS),
        .levels = step_input(job, NMS_LEVELS, 2),
        .delta_weights = step_input(job, NMS_DELTA_WEIGHTS, 2),
        .clip = step_input(job, NMS_CLIP, 2),
        .transform = step_input(job, NMS_TRANSFORM, 2),
        .box_rows = rows_of(&job->outputs[NMS_OUT_BOXES]),
        .extra_rows = rows_of(&job->outputs[NMS_OUT_EXTRAS]),
        .box_count = settings->box_count,
        .extra_count = args[NMS_EXTRAS].present ? (uint32_t)extras->shape[extras->rank - 1] : 0,
        .extra_size = (uint32_t)dtype_size(extras->dtype),
        .format = (nms_format)args[NMS_BOX_FORMAT].integer,
        .is_f64 = settings->overlap.is_f64,
        .returns_as_given = !changes_returned_boxes(args),
    };
    steps.result_format = result_format->present ? (nms_format)result_format->integer : steps.format;
    steps.min_size = args[NMS_MIN_SIZE].present ? nms_as_coordinate(&steps, args[NMS_MIN_SIZE].real) : -1;
    for (nms_grouping grouping = 0; grouping < NMS_GROUPINGS; grouping++) {
        steps.top_k[grouping] = top_k_of(job, settings, grouping);
        steps.groups[grouping] = groups_of(job, settings, grouping);
    }
    return steps;
}

static void describe_bad_setting(const nms_image *settings, int64_t image, const nms_fault *fault,
                                 error *err) {
    const double found = fault->value;
    switch (fault->setting - NMS_STEP_FAULTS) {
    case NMS_BAD_LEVEL:
        error_set(err, KILN_BAD_ARGUMENT, "levels: found the length %.0f, expected at least 0", found);
        break;
    case NMS_BAD_LEVEL_SUM:
        error_set(err, KILN_BAD_ARGUMENT,
                  "levels: found lengths that add up to %.0f, expected the number of boxes, %" PRIu32, found,
                  settings->box_count);
        break;
    case NMS_BAD_WEIGHT:
        error_set(err, KILN_BAD_ARGUMENT, "delta_weights: found %g, expected a finite number above 0", found);
        break;
    case NMS_BAD_CLIP:
        error_set(err, KILN_BAD_ARGUMENT, "clip: found %g for image %" PRId64 ", expected at least 0", found,
                  image);
        break;
    case NMS_BAD_TRANSFORM:
        error_set(err, KILN_BAD_ARGUMENT,
                  "transform: found %g for image %" PRId64 ", expected finite numbers, and scales above 0",
                  found, image);
        break;
    case NMS_BAD_ROTATED_SCALE:
        error_set(err, KILN_BAD_ARGUMENT,
                  "transform: found two different scales for image %" PRId64
                  ", expected equal ones for rotated boxes",
                  image);
        break;
    default:
        error_set(err, KILN_BAD_ARGUMENT,
                  "score_threshold: found NaN for class %" PRIu32 ", expected a number", fault->setting);
    }
}

bool nms_describe_fault(const nms_image *settings, int64_t image, const nms_fault *fault, error *err) {
    if (fault->setting != NMS_NO_FAULT) {
        describe_bad_setting(settings, image, fault, err);
        return true;
    }
    if (fault->label_at == NMS_NO_FAULT)
        return false;
    const bool is_limited = nms_thresholds_limit_labels(settings);
    char found[32];
    if (nms_has_float_labels(settings))
        snprintf(found, sizeof found, "%.17g", fault->value);
    else
        snprintf(found, sizeof found, "%" PRId64, fault->label);
    error_set(err, KILN_BAD_ARGUMENT,
              "classes: found %s at box %" PRIu32 " of image %" PRId64 ", expected %s0 to %" PRId64 "%s",
              found, fault->label_at, image, nms_has_float_labels(settings) ? "a whole number from " : "",
              is_limited ? (int64_t)settings->threshold_count - 1 : INT32_MAX,
              is_limited ? ", the classes that score_threshold covers" : "");
    return true;
}

int64_t nms_rows(const op_job *job) {
    return job->outputs[NMS_OUT_INDICES].ragged ? job->outputs[NMS_OUT_INDICES].rows : 0;
}

void nms_add_rows(op_job *job, int64_t rows) {
    for (int result = 0; result < NMS_RESULT_COUNT; result++)
        if (job->outputs[result].ragged)
            job->outputs[result].rows += rows;
}
