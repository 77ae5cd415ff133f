/* A generated NMS request, its plain answer, and the job that asks for it. */
#ifndef KILN_TESTS_OPS_NMS_CASE_H
#define KILN_TESTS_OPS_NMS_CASE_H

#include "kernels/nms/nms.h"

typedef enum scene {
    CLUSTERED,
    SCATTERED,
    CHAINED,
    IDENTICAL,
    ON_A_LATTICE,
    ALL_SIZES,
    THIN,
    EXTREME,
    SCENE_COUNT
} scene;

enum { NO_CAP = -1 };

typedef struct nms_case {
    int64_t images, boxes, columns;
    int64_t label_range; /* 0: no `classes` */
    bool per_class_boxes, has_objectness, has_threshold, has_thresholds;
    bool best_class, agnostic, return_boxes, padded;
    scene scene;
    float crowding; /* shrinks the field */
    nms_format format;
    nms_measure measure;
    bool soft, gaussian, return_parents;
    float iou, threshold, sigma;
    int64_t max_total, max_per_class;

    /* Contiguous, and exactly what the job's tensors hold. */
    float *box_values, *scores, *objectness, *thresholds;
    int64_t *labels;

    op_job job;
    void *storage[OP_MAX_PARAMS];
} nms_case;

typedef struct nms_row {
    int32_t index, label;
    float score;
    const float *box;
} nms_row;

typedef struct nms_outline {
    float low[2], high[2];
    const float *given;
    bool valid;
} nms_outline;

static inline int64_t nms_case_coordinates(const nms_case *self) {
    return self->format == NMS_CXCYWHA ? 5 : 4;
}

/* Random settings for up to `most_boxes` boxes an image; a test may change them before nms_case_fill. */
nms_case nms_case_draw(uint64_t *seed, int64_t most_boxes);

/* Makes the data, and lays it out with random types, strides and alignment. */
void nms_case_fill(nms_case *self, uint64_t *seed);

void nms_case_free(nms_case *self);

/* Greedy NMS as the protocol words it, sharing no code with the backends. Returns the rows kept. */
size_t nms_reference(const nms_case *self, int64_t image, nms_row *kept);

/* Given the rows that nms_reference kept. */
void nms_reference_parents(const nms_case *self, int64_t image, const nms_row *kept, size_t count,
                           int32_t *parents);

nms_outline nms_outline_of(const float *box, nms_format format);
float nms_reference_overlap(const nms_case *self, const nms_outline *a, const nms_outline *b);

#endif
