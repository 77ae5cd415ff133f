/* What the host hands to the NMS kernels, and their launchers.
 *
 * A pass takes up to 256 images, of any requests, through the same launches:
 *
 *   stage   brings the descriptors and the per-box inputs to the device
 *   filter  reads the scores once and lists each segment's candidates
 *   walk    one block per segment selects, sorts and suppresses, slice by slice, until its cap is reached
 *   emit    merges each image's segments and writes the results
 *
 * In place of the walk, a pass of few segments has their heads (head.cuh), and Soft-NMS has `soften`.
 * `parents` follows the emit where they are wanted.
 *
 * A segment is one class of an image, or the whole image. One that is too much for the walk or its head is
 * deferred; the host then sizes memory for it, and the whole GPU sweeps it in waves before the emit. */
#ifndef KILN_NMS_CUDA_PASS_H
#define KILN_NMS_CUDA_PASS_H

#include "kernels/nms/cuda/sweeps.h"

enum {
    NMS_PASS_IMAGES = 256,
    NMS_FILTER_THREADS = 256,
    NMS_FILTER_STEPS = 4,
    NMS_COUNTER_STRIDE = 8, /* a sector for each segment, so that their atomics do not queue */
    NMS_WALK_KEPT = 1024,   /* what fits in shared memory; a segment no longer than this is never deferred */
    NMS_NOTED_GROUPS = 512
};

#define NMS_INVALID_LABEL UINT32_MAX

/* The filter sees an image's scores as lines of `length`, `pitch` apart, in one span of positions. */
typedef struct nms_scan {
    uint32_t length, pitch, span;
    uint32_t width;  /* positions that a thread takes at once */
    uint32_t skew;   /* positions from the 16-byte boundary before the first score up to it */
    bool by_class;   /* a line is one class's scores, not one box's */
    bool in_vectors; /* a position is an offset in memory */
} nms_scan;

typedef struct nms_gpu_image {
    nms_image image;
    nms_scan scan;

    /* Device copies; NULL where there is no such input. Boxes without a copy are read where they lie. */
    void *boxes; /* of nms_box_dtype */
    uint32_t *labels;
    void *objectness, *floors; /* of nms_score_dtype */

    uint64_t *best; /* with best_class: each box's best key */
    uint64_t *candidates;
    uint32_t *counters;
    nms_box *soft_boxes; /* Soft-NMS: one for each candidate */
    uint32_t *classmates;
    key_list kept;
    uint32_t segments, segment_capacity;
    uint32_t segment_cap; /* on the boxes that a segment keeps */
    uint32_t class_cap;   /* on a class within a segment, or NMS_NO_CAP */
    uint32_t head_aim;    /* the candidates that should fill the cap */
    uint32_t groups;      /* see head.cuh; 0 where no shortlist is of use */

    uint32_t first_filter_block, first_segment;
    uint32_t images_before; /* of the same job, in this pass */
    int64_t first_row;      /* the rows that the job filled in earlier passes */
    nms_fault fault;
} nms_gpu_image;

typedef struct nms_tables {
    uint32_t first_filter_block[NMS_PASS_IMAGES];
    uint32_t first_segment[NMS_PASS_IMAGES];
    key_list kept[NMS_PASS_IMAGES];
    uint32_t deferred_count;
} nms_tables;

typedef struct nms_report {
    nms_fault fault;
    uint32_t kept_count;
} nms_report;

/* Each segment of the pass has `size` places in these arrays, which are as a sweep's. */
typedef struct nms_heads {
    uint32_t most;  /* that there is room for */
    uint32_t count; /* 0 where the pass walks */
    uint32_t size;
    nms_sweep *sweeps;
    uint64_t *group_bests; /* NMS_NOTED_GROUPS for each segment */
    uint64_t *shortlists, *keys;
    float *corners;
    uint32_t *tags, *notes;
    nms_blockers *blockers;
} nms_heads;

typedef struct nms_pass {
    uint32_t image_count;
    nms_deferrals deferrals;

    /* In the pinned scratch. */
    nms_gpu_image *posted;
    nms_report *reports;
    uint32_t *deferred_count;

    /* On the device. */
    nms_gpu_image *images;
    nms_tables *tables;
    nms_heads heads;
} nms_pass;

/* The sizes that shape a pass's launches. */
typedef struct nms_extent {
    uint32_t filter_blocks, segments;
    uint32_t max_boxes, max_best, longest_segment, longest_to_shortlist, longest_to_merge;
    uint32_t max_children; /* the boxes of an image that wants their parents */
    uint64_t max_rows;
    bool prefers_walk;
    bool plain, soft, f64_scores; /* a batch's jobs agree on these */
} nms_extent;

/* As if by chance, so that neither sorted input nor the classes fall in step with the groups. */
PORTABLE uint32_t nms_group_of(uint32_t element, uint32_t groups) {
    uint32_t hash = element * 0x9e3779b1U;
    hash = (hash ^ hash >> 15) * 0x85ebca6bU;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35U;
    return (uint32_t)((uint64_t)hash * groups >> 32);
}

/* Large blocks finish one segment sooner; small ones share a multiprocessor, which pays when there are many.
 */
static inline bool has_many_short_segments(const nms_extent *extent) {
    return extent->longest_segment <= 256 || (extent->segments > 128 && extent->longest_segment <= 32768);
}

#ifdef __cplusplus
extern "C" {
#endif

void nms_launch_stage(const nms_pass *pass, const nms_extent *extent, void *stream);
void nms_launch_filter(const nms_pass *pass, const nms_extent *extent, void *stream);
void nms_launch_walk(const nms_pass *pass, const nms_extent *extent, void *stream);
/* Must follow a filter that has blocks. Leaves the heads ready for nms_launch_pair. */
void nms_launch_heads(const nms_pass *pass, const nms_extent *extent, void *stream);

void nms_launch_soften(const nms_pass *pass, const nms_extent *extent, bool resumed, void *stream);

/* Before the sweeps it only reports the deferrals, if there are any. */
void nms_launch_emit(const nms_pass *pass, const nms_extent *extent, bool swept, void *stream);
/* For the only head of a pass. It spares a launch, but one block then writes all the results. */
void nms_launch_resolve_and_emit(const nms_sweeps *head, const nms_pass *pass, void *stream);
void nms_launch_parents(const nms_pass *pass, const nms_extent *extent, bool swept, void *stream);

#ifdef __cplusplus
}
#endif

#endif
