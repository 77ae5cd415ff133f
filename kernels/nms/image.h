/* One image of an NMS request, in the single form that the backends see: where its inputs lie, its
 * settings, and where its results go. */
#ifndef KILN_NMS_IMAGE_H
#define KILN_NMS_IMAGE_H

#include "kernels/common/casts.h"
#include "kernels/nms/variants.h"

typedef struct nms_input {
    const void *data; /* NULL where it was not given */
    int64_t box_stride, column_stride, coordinate_stride;
    kiln_dtype dtype;
} nms_input;

typedef struct nms_output {
    void *data; /* NULL where it is not wanted */
    int64_t row_stride, coordinate_stride;
    int64_t rows; /* the room there is */
} nms_output;

typedef struct nms_image {
    nms_input boxes, scores, classes, objectness, thresholds;
    uint32_t box_count;
    uint32_t columns; /* scores per box */
    uint32_t threshold_count;
    float floor; /* see nms_floor_above; -inf where there are thresholds by class */
    nms_overlap overlap;
    nms_format format;
    nms_softness soft;
    uint32_t max_per_class; /* NMS_NO_CAP wherever it cannot bind */
    uint32_t max_total;
    bool best_class;
    bool boxes_per_class;

    int32_t *count;
    nms_output indices, labels, kept_scores, kept_boxes;
    nms_output parents; /* a row for each box */
    bool padded;
    int64_t padded_rows; /* with `padded`, the outputs start at this image's own first row */
} nms_image;

/* The first value that only a look at the data shows to be wrong. */
typedef struct nms_fault {
    uint32_t label_at;     /* a box, or NMS_NO_FAULT */
    uint32_t threshold_at; /* a class whose threshold is NaN, or NMS_NO_FAULT */
    int64_t label;
} nms_fault;

#define NMS_NO_FAULT UINT32_MAX

PORTABLE uint32_t nms_most_candidates(const nms_image *image) {
    if (image->max_total == 0 || image->columns == 0)
        return 0;
    return image->best_class ? image->box_count : image->box_count * image->columns;
}

PORTABLE uint32_t nms_most_kept(const nms_image *image) {
    uint64_t by_class = image->classes.data ? NMS_NO_CAP : (uint64_t)image->max_per_class * image->columns;
    uint32_t most = LESSER(nms_most_candidates(image), image->max_total);
    return (uint32_t)LESSER(most, by_class);
}

PORTABLE int nms_coordinates(const nms_image *image) {
    return image->format == NMS_CXCYWHA ? 5 : 4;
}

/* Plain NMS has kernels of its own, which know no other test of overlap. */
PORTABLE bool nms_is_plain(const nms_image *image) {
    return image->overlap.measure == NMS_IOU && image->format != NMS_CXCYWHA;
}

/* The entries that overlap.rotated needs, and the one of a box. */
PORTABLE uint32_t nms_rotated_count(const nms_image *image) {
    return image->format == NMS_CXCYWHA ? image->box_count * (image->boxes_per_class ? image->columns : 1)
                                        : 0;
}

PORTABLE uint32_t nms_box_place(const nms_image *image, uint32_t box, uint32_t column) {
    return image->boxes_per_class ? box * image->columns + column : box;
}

/* Whether to walk all classes in one order, which stops early at a low max_total, and not class by class.
 * A max_per_class far below max_total would keep that walk from ever stopping. */
PORTABLE bool nms_walks_jointly(const nms_image *image) {
    return image->overlap.label_mask == 0 ||
           (image->max_total <= 1024 && image->max_per_class >= image->max_total / 8);
}

/* Whether the scores of one class lie closer together than those of one box. */
PORTABLE bool nms_scores_lie_by_class(const nms_image *image) {
    return image->columns == 1 ||
           (image->box_count > 1 && image->scores.box_stride < image->scores.column_stride);
}

PORTABLE uint32_t nms_hash_of_label(uint32_t label) {
    return (uint32_t)(label * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

PORTABLE int64_t nms_load_label(const nms_image *image, uint32_t box) {
    return load_integer(image->classes.data, image->classes.dtype, box * image->classes.box_stride);
}

PORTABLE bool nms_label_is_valid(const nms_image *image, int64_t label) {
    return label >= 0 && label < (image->thresholds.data ? image->threshold_count : INT64_C(1) << 31);
}

PORTABLE float nms_load_threshold(const nms_image *image, uint32_t label) {
    return load_float(image->thresholds.data, image->thresholds.dtype,
                      label * image->thresholds.column_stride);
}

PORTABLE float nms_load_objectness(const nms_image *image, uint32_t box) {
    return load_float(image->objectness.data, image->objectness.dtype, box * image->objectness.box_stride);
}

PORTABLE float nms_load_score(const nms_image *image, uint32_t box, uint32_t column) {
    const nms_input *scores = &image->scores;
    return load_float(scores->data, scores->dtype, box * scores->box_stride + column * scores->column_stride);
}

PORTABLE void nms_load_box(const nms_image *image, uint32_t box, uint32_t column, float given[4]) {
    const nms_input *boxes = &image->boxes;
    int64_t first = box * boxes->box_stride + column * boxes->column_stride;
    for (int coordinate = 0; coordinate < 4; coordinate++)
        given[coordinate] =
            load_float(boxes->data, boxes->dtype, first + coordinate * boxes->coordinate_stride);
}

PORTABLE float nms_load_angle(const nms_image *image, uint32_t box, uint32_t column) {
    const nms_input *boxes = &image->boxes;
    int64_t offset = box * boxes->box_stride + column * boxes->column_stride + 4 * boxes->coordinate_stride;
    return image->format == NMS_CXCYWHA ? load_float(boxes->data, boxes->dtype, offset) : 0.0F;
}

PORTABLE void nms_store_parent(const nms_image *image, uint32_t box, int32_t parent) {
    ((int32_t *)image->parents.data)[box * image->parents.row_stride] = parent;
}

PORTABLE void nms_store_row(const nms_image *image, int64_t row, int32_t index, int32_t label, float score) {
    if (row < image->indices.rows)
        ((int32_t *)image->indices.data)[row * image->indices.row_stride] = index;
    if (row < image->labels.rows)
        ((int32_t *)image->labels.data)[row * image->labels.row_stride] = label;
    if (row < image->kept_scores.rows)
        ((float *)image->kept_scores.data)[row * image->kept_scores.row_stride] = score;
}

PORTABLE void nms_store_coordinate(const nms_image *image, int64_t row, int coordinate, float value) {
    const nms_output *boxes = &image->kept_boxes;
    if (row < boxes->rows)
        ((float *)boxes->data)[row * boxes->row_stride + coordinate * boxes->coordinate_stride] = value;
}

#endif
