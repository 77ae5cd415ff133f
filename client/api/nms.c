/* The typed call for non-maximum suppression. */
#include "client/api/nms_result_region.h"
#include "client/api/typed_call.h"

#include <inttypes.h>

enum { UPRIGHT_VALUES = 4, ROTATED_VALUES = 5 };

static const char *const box_formats[] = {
    [KILN_XYXY] = "xyxy", [KILN_XYWH] = "xywh", [KILN_CXCYWH] = "cxcywh", [KILN_CXCYWHA] = "cxcywha"};
static const char *const overlaps[] = {[KILN_OVERLAP_IOS] = "ios", [KILN_OVERLAP_DIOU] = "diou"};
static const char *const decays[] = {[KILN_SOFT_LINEAR] = "linear", [KILN_SOFT_GAUSSIAN] = "gaussian"};

static void set_options(kiln_call *call, const kiln_nms_options *options) {
    kiln_set_float(call, "iou_threshold", options->iou_threshold);
    if (options->max_per_class != KILN_NO_LIMIT)
        kiln_set_int(call, "max_per_class", options->max_per_class);
    if (options->max_total != KILN_NO_LIMIT)
        kiln_set_int(call, "max_total", options->max_total);
    options_set_choice(call, "box_format", (int)options->box_format, box_formats, COUNT(box_formats));
    options_set_choice(call, "overlap", (int)options->overlap, overlaps, COUNT(overlaps));
    options_set_choice(call, "soft", (int)options->soft, decays, COUNT(decays));
    if (options->sigma != 0)
        kiln_set_float(call, "sigma", options->sigma);
    options_set_backend(call, options->backend);
    options_set_flag(call, "best_class", options->best_class);
    options_set_flag(call, "class_agnostic", options->class_agnostic);
    options_set_flag(call, "return_boxes", options->return_boxes);
    options_set_flag(call, "return_parents", options->return_parents);
    options_set_flag(call, "padded", options->padded);
    if (options->score_thresholds)
        kiln_set_tensor(call, "score_threshold", options->score_thresholds);
    else if (options->score_threshold != KILN_NO_THRESHOLD)
        kiln_set_float(call, "score_threshold", options->score_threshold);
    options_set_tensor(call, "classes", options->classes);
    options_set_tensor(call, "objectness", options->objectness);
}

/* Leaves the options that it has read in `chosen`. */
static kiln_status make_call(kiln_client *client, const kiln_tensor *boxes, const kiln_tensor *scores,
                             const kiln_nms_options *options, kiln_nms_options *chosen, kiln_call **call) {
    *chosen = (kiln_nms_options)KILN_NMS_OPTIONS_INIT;
    error err;
    if (!options_read(chosen, offsetof(kiln_nms_options, reserved), options, "KILN_NMS_OPTIONS_INIT", &err))
        return report(&err);
    kiln_call *fresh;
    kiln_status status = kiln_call_create(client, "nms", &fresh);
    if (status != KILN_OK)
        return status;

    /* The largest tensor goes last, so that the request's buffer does not move once it is large. */
    set_options(fresh, chosen);
    kiln_set_tensor(fresh, "boxes", boxes);
    kiln_set_tensor(fresh, "scores", scores);
    if ((status = typed_call_finish(&fresh)) != KILN_OK)
        return status;
    bool batched = boxes->rank > 2;
    fresh->nms =
        (nms_request){.known = true,
                      .return_boxes = chosen->return_boxes,
                      .return_parents = chosen->return_parents,
                      .box_values = chosen->box_format == KILN_CXCYWHA ? ROTATED_VALUES : UPRIGHT_VALUES,
                      .images = batched ? boxes->shape[0] : 1,
                      .boxes_per_image = boxes->shape[batched ? 1 : 0]};
    *call = fresh;
    return KILN_OK;
}

kiln_status kiln_nms_call(kiln_client *client, const kiln_tensor *boxes, const kiln_tensor *scores,
                          const kiln_nms_options *options, kiln_call **call) {
    if (call)
        *call = NULL;
    if (!client || !boxes || !scores || !call)
        return REPORT_NULL("client, boxes, scores and call");
    kiln_nms_options chosen;
    return make_call(client, boxes, scores, options, &chosen, call);
}

static bool is_on_gpu(const kiln_call *call, const void *data) {
    return call->client->transport->is_on_gpu(call, data);
}

/* A column that is expected as f32 may also be f64. */
static kiln_status read_column(kiln_call *call, const char *name, kiln_dtype dtype, kiln_tensor *column) {
    kiln_status status = kiln_result_tensor(call, name, column);
    if (status == KILN_BAD_ARGUMENT && call->state == CALL_FINISHED && call->outcome.code == KILN_OK)
        return REPORT(KILN_BAD_REPLY, "%s: missing from the reply, expected a tensor, as nms returns", name);
    if (status != KILN_OK)
        return status;
    if (column->dtype != dtype && !(dtype == KILN_F32 && column->dtype == KILN_F64))
        return REPORT(KILN_BAD_REPLY, "%s: found %s in the reply, expected %s", name,
                      dtype_name(column->dtype), dtype_name(dtype));
    if (column->strided)
        return REPORT(KILN_BAD_ARGUMENT, "%s: is not contiguous; read it with kiln_result_tensor", name);
    return KILN_OK;
}

/* The loop has no early exit, so that it is vectorised. */
static bool indices_lie_within(const int32_t *indices, int64_t rows, int32_t least, int64_t end) {
    int32_t last = end > INT32_MAX ? INT32_MAX : (int32_t)(end - 1), outside = 0;
    for (int64_t row = 0; row < rows; row++)
        outside |= (indices[row] < least) | (indices[row] > last);
    return !outside;
}

/* Whether a caller who walks the rows by the counts, and its own boxes by the indices, stays in bounds.
 * What lies on the GPU is taken on trust. */
static bool rows_are_valid(const kiln_detections *found, const kiln_tensor *indices,
                           const nms_request *asked) {
    bool padded = indices->rank == 2;
    if ((padded && indices->shape[0] != found->images) || (asked->known && found->images != asked->images))
        return false;
    bool checks_indices = asked->known && !is_on_gpu(found->call, found->indices);
    if (is_on_gpu(found->call, found->counts))
        return !checks_indices ||
               indices_lie_within(found->indices, found->rows, padded ? -1 : 0, asked->boxes_per_image);
    int64_t first = 0;
    for (int64_t image = 0; image < found->images; image++) {
        int64_t count = found->counts[image], capacity = padded ? indices->shape[1] : found->rows - first;
        if (count < 0 || count > capacity)
            return false;
        if (checks_indices && !indices_lie_within(found->indices + first, count, 0, asked->boxes_per_image))
            return false;
        first += padded ? capacity : count;
    }
    return first == found->rows;
}

/* Returns the values of one box, or 0 if `boxes` does not fit the rows or the request. */
static int64_t box_values_of(const kiln_tensor *boxes, int64_t rows, const nms_request *asked) {
    bool rotated = boxes->rank > 0 && boxes->shape[boxes->rank - 1] == ROTATED_VALUES;
    int64_t values = asked->known ? asked->box_values : rotated ? ROTATED_VALUES : UPRIGHT_VALUES;
    return tensor_elements(boxes) == rows * values ? values : 0;
}

static kiln_status read_parents(kiln_detections *found) {
    const nms_request *asked = &found->call->nms;
    if (!asked->return_parents && !found->call->client->transport->has(found->call, "parents"))
        return KILN_OK;
    kiln_tensor parents;
    kiln_status status = read_column(found->call, "parents", KILN_I32, &parents);
    if (status != KILN_OK)
        return status;
    int64_t all = tensor_elements(&parents), each = found->images > 0 ? all / found->images : 0;
    if (each * found->images != all || (asked->known && found->images > 0 && each != asked->boxes_per_image))
        return REPORT(KILN_BAD_REPLY, "parents: found %" PRId64 " in the reply, expected one for each box",
                      all);
    found->parents = parents.data;
    if (!is_on_gpu(found->call, found->parents) && !indices_lie_within(found->parents, all, -1, each))
        return REPORT(KILN_BAD_REPLY,
                      "parents: expected each to be -1 or one of an image's %" PRId64 " boxes", each);
    return KILN_OK;
}

/* Points `narrow` at f32 values, and for f64 ones `wide` too. A rounded copy lives as long as the reply. */
static kiln_status read_values(kiln_call *call, const kiln_tensor *values, const float **narrow,
                               const double **wide) {
    if (values->dtype == KILN_F32) {
        *narrow = values->data;
        return KILN_OK;
    }
    *wide = values->data;
    if (is_on_gpu(call, values->data))
        return KILN_OK;
    size_t count = (size_t)tensor_elements(values);
    float *rounded = call->client->transport->allocate(call, count * sizeof *rounded);
    if (!rounded)
        return REPORT_NO_MEMORY("a result");
    for (size_t i = 0; i < count; i++)
        rounded[i] = (float)(*wide)[i];
    *narrow = rounded;
    return KILN_OK;
}

kiln_status kiln_nms_result(kiln_call *call, const kiln_detections **detections) {
    if (detections)
        *detections = NULL;
    if (!call || !detections)
        return REPORT_NULL("call and detections");
    kiln_tensor counts, indices, classes, scores, boxes = {0};
    kiln_status status;
    if ((status = read_column(call, "counts", KILN_I32, &counts)) != KILN_OK ||
        (status = read_column(call, "indices", KILN_I32, &indices)) != KILN_OK ||
        (status = read_column(call, "classes", KILN_I32, &classes)) != KILN_OK ||
        (status = read_column(call, "scores", KILN_F32, &scores)) != KILN_OK)
        return status;
    bool has_boxes = call->nms.return_boxes || call->client->transport->has(call, "boxes");
    if (has_boxes && (status = read_column(call, "boxes", KILN_F32, &boxes)) != KILN_OK)
        return status;

    kiln_detections found = {.images = tensor_elements(&counts),
                             .rows = tensor_elements(&indices),
                             .counts = counts.data,
                             .indices = indices.data,
                             .classes = classes.data,
                             .call = call};
    found.box_values = has_boxes ? box_values_of(&boxes, found.rows, &call->nms) : 0;
    if (tensor_elements(&classes) != found.rows || tensor_elements(&scores) != found.rows ||
        (has_boxes && found.box_values == 0) || !rows_are_valid(&found, &indices, &call->nms))
        return REPORT(KILN_BAD_REPLY,
                      "the reply's %" PRId64 " counts and %" PRId64
                      " rows do not fit each other or the request",
                      found.images, found.rows);
    if ((status = read_parents(&found)) != KILN_OK ||
        (status = read_values(call, &scores, &found.scores, &found.scores_f64)) != KILN_OK ||
        (has_boxes && (status = read_values(call, &boxes, &found.boxes, &found.boxes_f64)) != KILN_OK))
        return status;
    call->detections = found;
    *detections = &call->detections;
    return KILN_OK;
}

kiln_status kiln_nms(kiln_client *client, const kiln_tensor *boxes, const kiln_tensor *scores,
                     const kiln_nms_options *options, const kiln_detections **detections) {
    if (detections)
        *detections = NULL;
    if (!client || !boxes || !scores || !detections)
        return REPORT_NULL("client, boxes, scores and detections");
    kiln_call *call = NULL;
    kiln_nms_options chosen;
    kiln_status status = make_call(client, boxes, scores, options, &chosen, &call);
    if (status == KILN_OK)
        status = nms_use_result_region(call, boxes, scores, &chosen);
    if (status == KILN_OK)
        status = kiln_run(call);
    if (status == KILN_OK)
        status = kiln_nms_result(call, detections);
    if (status != KILN_OK)
        kiln_call_free(call);
    return status;
}

void kiln_detections_free(const kiln_detections *detections) {
    if (detections)
        kiln_call_free(detections->call);
}
