/* Turns a validated job into images, and their outcomes back into the job's. */
#include "kernels/nms/nms.h"

#include <inttypes.h>

/* Stands in for the data of a tensor that is empty, or of which it only matters that it was given. Reading it
 * faults on the host as it would on a GPU. */
#define GIVEN ((void *)16)

#define DEFAULT_SOFT_THRESHOLD 0.001F
#define DEFAULT_SIGMA 0.5F

static int box_axis(const op_job *job) {
    return job->args[NMS_BOXES].tensor.layout.rank == 2 ? 0 : 1;
}

int64_t nms_image_count(const op_job *job) {
    return box_axis(job) == 0 ? 1 : job->args[NMS_BOXES].tensor.layout.shape[0];
}

static uint32_t cap_of(const op_arg *cap) {
    return cap->present && cap->integer < NMS_NO_CAP ? (uint32_t)cap->integer : NMS_NO_CAP;
}

static void settle_caps(nms_image *image, const op_job *job) {
    image->max_total = cap_of(&job->args[NMS_MAX_TOTAL]);
    image->max_per_class = cap_of(&job->args[NMS_MAX_PER_CLASS]);
    bool one_class = image->columns == 1 && !image->classes.data;
    if (one_class || image->max_per_class == 0)
        image->max_total = LESSER(image->max_total, image->max_per_class);
    if (image->max_per_class >= LESSER(image->max_total, image->box_count))
        image->max_per_class = NMS_NO_CAP;
}

nms_image nms_settings_of(const op_job *job) {
    const op_arg *args = job->args, *threshold = &args[NMS_SCORE_THRESHOLD];
    const layout *boxes = &args[NMS_BOXES].tensor.layout, *scores = &args[NMS_SCORES].tensor.layout;
    int axis = box_axis(job);
    nms_image image = {
        .classes.data = args[NMS_CLASSES].present ? GIVEN : NULL,
        .objectness.data = args[NMS_OBJECTNESS].present ? GIVEN : NULL,
        .thresholds.data = threshold->is_tensor ? GIVEN : NULL,
        .box_count = (uint32_t)boxes->shape[axis],
        .columns = scores->rank > axis + 1 ? (uint32_t)scores->shape[axis + 1] : 1,
        .threshold_count = threshold->is_tensor ? (uint32_t)threshold->tensor.layout.shape[0] : 0,
        .format = (nms_format)args[NMS_BOX_FORMAT].integer,
        .padded = args[NMS_PADDED].integer,
        .padded_rows = args[NMS_PADDED].integer ? args[NMS_MAX_TOTAL].integer : 0,
    };
    image.soft = (nms_softness){args[NMS_SOFT].present ? (nms_decay)args[NMS_SOFT].integer : NMS_HARD,
                                args[NMS_SIGMA].present ? (float)args[NMS_SIGMA].real : DEFAULT_SIGMA};
    image.floor =
        threshold->present && !threshold->is_tensor ? nms_floor_above((float)threshold->real) : -INFINITY;
    if (!threshold->present && image.soft.decay != NMS_HARD)
        image.floor = nms_floor_above(DEFAULT_SOFT_THRESHOLD);
    image.overlap = nms_overlap_of(image.soft.decay == NMS_GAUSSIAN ? 0 : (float)args[NMS_IOU_THRESHOLD].real,
                                   args[NMS_CLASS_AGNOSTIC].integer, (nms_measure)args[NMS_OVERLAP].integer,
                                   image.format);
    image.parents.data = args[NMS_RETURN_PARENTS].integer ? GIVEN : NULL;
    image.best_class = args[NMS_BEST_CLASS].integer && image.columns > 1;
    image.boxes_per_class = boxes->rank == 4 && image.columns != 1;
    settle_caps(&image, job);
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
    nms_input input = {.dtype = tensor->layout.dtype};
    if (param == NMS_SCORE_THRESHOLD) {
        input.data = element_at(tensor, 0);
        input.column_stride = strides[0];
        return input;
    }
    int axis = box_axis(job), last = tensor->layout.rank - 1;
    input.data = element_at(tensor, index * strides[0]);
    input.box_stride = strides[axis];
    if (param == NMS_BOXES)
        input.coordinate_stride = strides[last--];
    input.column_stride = last > axis ? strides[last] : 0;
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
    image.kept_boxes = output_of(job, NMS_OUT_BOXES, index);
    if (image.parents.data) {
        const op_tensor *parents = &job->outputs[NMS_OUT_PARENTS].tensor;
        image.parents = (nms_output){.data = element_at(parents, index * parents->layout.strides[0]),
                                     .row_stride = parents->layout.strides[box_axis(job)]};
    }
    return image;
}

bool nms_accept_fault(op_job *job, int64_t image, const nms_fault *fault) {
    if (fault->threshold_at != NMS_NO_FAULT) {
        error_set(&job->err, KILN_BAD_ARGUMENT,
                  "score_threshold: found NaN for class %" PRIu32 ", expected a number", fault->threshold_at);
        return true;
    }
    if (fault->label_at == NMS_NO_FAULT)
        return false;
    const op_arg *thresholds = &job->args[NMS_SCORE_THRESHOLD];
    error_set(&job->err, KILN_BAD_ARGUMENT,
              "classes: found %" PRId64 " at box %" PRIu32 " of image %" PRId64 ", expected 0 to %" PRId64
              "%s",
              fault->label, fault->label_at, image,
              thresholds->is_tensor ? thresholds->tensor.layout.shape[0] - 1 : INT32_MAX,
              thresholds->is_tensor ? ", the classes that score_threshold covers" : "");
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
