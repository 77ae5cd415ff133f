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
    int64_t rows; /* that the output can hold */
} nms_output;

typedef struct nms_image {
    nms_input boxes, scores, classes, objectness, thresholds;
    uint32_t box_count;
    uint32_t columns;         /* scores per box */
    uint32_t threshold_count; /* a single threshold holds for every class */
    double min_score;         /* see nms_min_score_above; -inf where there are thresholds by class */
    key_order order;          /* for float64 scores, the backend supplies order.values */
    nms_overlap overlap;
    nms_origin origin; /* the backend sets it, for float64 boxes */
    nms_format format;
    nms_soft_settings soft;
    uint32_t max_per_class; /* NMS_NO_CAP wherever it cannot bind */
    uint32_t max_total;
    bool best_class;
    bool boxes_per_class, boxes_on_gpu;
    uint16_t forced_paths; /* see paths.h */

    int32_t *count;
    nms_output indices, labels, kept_scores, kept_boxes;
    nms_output parents; /* a row for each box */
    bool padded;
    bool has_wide_indices; /* they are i64; the benchmark rows `peer-nms-*` gain from it */
    bool has_logits;       /* see logits.h */
    bool is_fast;          /* the rule is Fast NMS */
    bool has_steps;        /* an nms_steps goes with the image, and returns its boxes */
    bool returns_corners;  /* with no steps; the benchmark rows `post-padded-*` gain from it */
    bool is_decoded;       /* the boxes are those of nms_decode_box, and `format` is theirs */
    int64_t padded_rows;   /* with `padded`, the outputs start at this image's own first row */
} nms_image;

/* The first value that only a look at the data shows to be wrong. */
typedef struct nms_fault {
    uint32_t label_at; /* a box, or NMS_NO_FAULT */
    uint32_t
        setting; /* a class whose threshold is NaN, NMS_STEP_FAULTS + an nms_bad_setting, or NMS_NO_FAULT */
    int64_t label;
    double value; /* a bad setting, or the label where `classes` has a float type */
} nms_fault;

#define NMS_NO_FAULT UINT32_MAX
#define NMS_STEP_FAULTS 0x80000000U

enum nms_bad_setting {
    NMS_BAD_LEVEL,
    NMS_BAD_LEVEL_SUM,
    NMS_BAD_WEIGHT,
    NMS_BAD_CLIP,
    NMS_BAD_TRANSFORM,
    NMS_BAD_ROTATED_SCALE
};

PORTABLE uint32_t nms_max_candidates(const nms_image *image) {
    if (image->max_total == 0 || image->columns == 0)
        return 0;
    return image->best_class ? image->box_count : image->box_count * image->columns;
}

PORTABLE uint32_t nms_max_kept(const nms_image *image) {
    uint64_t by_class = image->classes.data ? NMS_NO_CAP : (uint64_t)image->max_per_class * image->columns;
    uint32_t most = LESSER(nms_max_candidates(image), image->max_total);
    return (uint32_t)LESSER(most, by_class);
}

PORTABLE int nms_coordinates(const nms_image *image) {
    return image->format == NMS_CXCYWHA ? 5 : 4;
}

/* Plain NMS has kernels of its own, which know no other test of overlap. The benchmark row
 * `sweep-boxes-dense` gains from it. */
PORTABLE bool nms_is_plain(const nms_image *image) {
    return image->overlap.measure == NMS_IOU && !image->overlap.shapes;
}

/* The number of entries that order.values needs. */
PORTABLE uint32_t nms_f64_score_count(const nms_image *image) {
    return image->order.values ? image->box_count * image->columns : 0;
}

/* The type in which scores are compared and returned. */
PORTABLE kiln_dtype nms_score_dtype(const nms_image *image) {
    return image->order.values ? KILN_F64 : KILN_F32;
}

PORTABLE kiln_dtype nms_box_dtype(const nms_image *image) {
    return image->overlap.is_f64 ? KILN_F64 : KILN_F32;
}

/* These three give the number of entries in overlap.shapes, their size, and a box's place among them. */
PORTABLE uint32_t nms_shape_count(const nms_image *image) {
    return image->overlap.shapes ? image->box_count * (image->boxes_per_class ? image->columns : 1) : 0;
}

PORTABLE size_t nms_shape_size(const nms_image *image) {
    return image->overlap.is_rotated ? sizeof(nms_rotated) : sizeof(nms_box_f64);
}

PORTABLE uint32_t nms_box_place(const nms_image *image, uint32_t box, uint32_t column) {
    return image->boxes_per_class ? box * image->columns + column : box;
}

PORTABLE bool nms_is_soft(const nms_image *image) {
    return image->soft.decay != NMS_HARD;
}

/* Whether the scores of one class lie closer together than those of one box. */
PORTABLE bool nms_scores_lie_by_class(const nms_image *image) {
    return image->columns == 1 ||
           (image->box_count > 1 && image->scores.box_stride < image->scores.column_stride);
}

/* Whether the scores can be read in vectors, along one axis or the other. */
PORTABLE bool nms_scores_are_adjacent(const nms_image *image) {
    return (nms_scores_lie_by_class(image) ? image->scores.box_stride : image->scores.column_stride) == 1;
}

PORTABLE uint32_t nms_hash_of_label(uint32_t label) {
    return (uint32_t)(label * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

PORTABLE bool nms_has_float_labels(const nms_image *image) {
    return image->classes.dtype != KILN_I32 && image->classes.dtype != KILN_I64;
}

PORTABLE double nms_load_float_label(const nms_image *image, uint32_t box) {
    return load_double(image->classes.data, image->classes.dtype, box * image->classes.box_stride);
}

/* Returns -1 for a float that is no label. */
PORTABLE int64_t nms_load_label(const nms_image *image, uint32_t box) {
    if (!nms_has_float_labels(image))
        return load_integer(image->classes.data, image->classes.dtype, box * image->classes.box_stride);
    double label = nms_load_float_label(image, box);
    return label >= 0 && label < 0x1p31 && (double)(int32_t)label == label ? (int32_t)label : -1;
}

PORTABLE bool nms_thresholds_limit_labels(const nms_image *image) {
    return image->thresholds.data && image->threshold_count != 1;
}

PORTABLE bool nms_label_is_valid(const nms_image *image, int64_t label) {
    return label >= 0 &&
           label < (nms_thresholds_limit_labels(image) ? image->threshold_count : INT64_C(1) << 31);
}

/* Completes a fault whose `label_at` is set. */
PORTABLE void nms_describe_bad_label(const nms_image *image, nms_fault *fault) {
    fault->label = nms_load_label(image, fault->label_at);
    fault->value = nms_has_float_labels(image) ? nms_load_float_label(image, fault->label_at) : 0;
}

/* The entry of a tensor of thresholds that holds for a class. */
PORTABLE uint32_t nms_threshold_index(const nms_image *image, uint32_t label) {
    return image->threshold_count == 1 ? 0 : label;
}

PORTABLE double nms_load_threshold(const nms_image *image, uint32_t index) {
    return load_double(image->thresholds.data, image->thresholds.dtype,
                       index * image->thresholds.column_stride);
}

PORTABLE double nms_load_objectness(const nms_image *image, uint32_t box) {
    return load_double(image->objectness.data, image->objectness.dtype, box * image->objectness.box_stride);
}

PORTABLE int64_t nms_score_offset(const nms_image *image, uint32_t box, uint32_t column) {
    return box * image->scores.box_stride + column * image->scores.column_stride;
}

/* Returns a score times its box's objectness. */
PORTABLE double nms_load_score(const nms_image *image, uint32_t box, uint32_t column) {
    double score = load_double(image->scores.data, image->scores.dtype, nms_score_offset(image, box, column));
    return image->objectness.data ? nms_as_score(&image->order, score * nms_load_objectness(image, box))
                                  : score;
}

PORTABLE int64_t nms_coordinate_offset(const nms_image *image, uint32_t box, uint32_t column,
                                       int coordinate) {
    const nms_input *boxes = &image->boxes;
    return box * boxes->box_stride + column * boxes->column_stride + coordinate * boxes->coordinate_stride;
}

PORTABLE void nms_load_box(const nms_image *image, uint32_t box, uint32_t column, float given[4]) {
    for (int coordinate = 0; coordinate < 4; coordinate++)
        given[coordinate] = load_float(image->boxes.data, image->boxes.dtype,
                                       nms_coordinate_offset(image, box, column, coordinate));
}

PORTABLE double nms_load_coordinate(const nms_image *image, uint32_t box, uint32_t column, int coordinate) {
    return load_double(image->boxes.data, image->boxes.dtype,
                       nms_coordinate_offset(image, box, column, coordinate));
}

/* Makes a box's proxy and, unless `has_shape` says that it is there already, stores its shape. */
PORTABLE bool nms_make_proxy(const nms_image *image, const double given[5], uint32_t place, bool has_shape,
                             nms_box *box) {
    const nms_overlap *overlap = &image->overlap;
    if (overlap->is_rotated) {
        nms_rotated shape;
        bool valid = nms_make_rotated(given, place, image->origin, overlap, &shape, box);
        if (overlap->measure == NMS_PROBIOU)
            nms_draw_probiou_proxy(&shape, place, image->origin, overlap, box);
        if (!has_shape)
            ((nms_rotated *)overlap->shapes)[place] = shape;
        return valid;
    }
    nms_box_f64 shape;
    bool valid = nms_make_box_f64(given, place, image->format, image->origin, overlap, &shape, box);
    if (!has_shape)
        ((nms_box_f64 *)overlap->shapes)[place] = shape;
    return valid;
}

PORTABLE void nms_store_parent(const nms_image *image, uint32_t box, int32_t parent) {
    ((int32_t *)image->parents.data)[box * image->parents.row_stride] = parent;
}

PORTABLE void nms_store_row(const nms_image *image, int64_t row, int32_t index, int32_t label, double score) {
    if (row < image->indices.rows && image->has_wide_indices)
        ((int64_t *)image->indices.data)[row * image->indices.row_stride] = index;
    else if (row < image->indices.rows)
        ((int32_t *)image->indices.data)[row * image->indices.row_stride] = index;
    if (row < image->labels.rows)
        ((int32_t *)image->labels.data)[row * image->labels.row_stride] = label;
    if (row < image->kept_scores.rows)
        store_double(image->kept_scores.data, nms_score_dtype(image), row * image->kept_scores.row_stride,
                     score);
}

/* For an image that returns_corners. */
PORTABLE double nms_corner_of(const nms_image *image, const double given[4], int coordinate) {
    nms_box_f64 box;
    nms_find_corners_f64(given, image->format, &box);
    return coordinate == 0 ? box.x1 : coordinate == 1 ? box.y1 : coordinate == 2 ? box.x2 : box.y2;
}

PORTABLE void nms_store_coordinate(const nms_image *image, int64_t row, int coordinate, double value) {
    const nms_output *boxes = &image->kept_boxes;
    if (row < boxes->rows)
        store_double(boxes->data, nms_box_dtype(image),
                     row * boxes->row_stride + coordinate * boxes->coordinate_stride, value);
}

#endif
