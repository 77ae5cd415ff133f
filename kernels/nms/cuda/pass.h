/* What the host hands to the NMS kernels, and their launchers.
 *
 * A pass takes up to 256 images, of any requests, through the same launches:
 *
 *   stage   brings the descriptors and the per-box inputs to the device
 *   filter  reads the scores once and lists each segment's candidates
 *   walk    one block per segment selects, sorts and suppresses, slice by slice, until its cap is reached
 *   emit    merges each image's segments and writes the results
 *
 * Soft-NMS has `soften` in place of the walk, and `parents` follows the emit where they are wanted.
 *
 * A segment is one class of an image, or the whole image. One that keeps too many boxes for a single block is
 * deferred; the host then sizes memory for it, and the whole GPU sweeps it in waves before the emit. */
#ifndef KILN_NMS_CUDA_PASS_H
#define KILN_NMS_CUDA_PASS_H

#include "kernels/common/cuda/sort.h"
#include "kernels/nms/image.h"

enum {
    NMS_PASS_IMAGES = 256,
    NMS_FILTER_THREADS = 256,
    NMS_FILTER_STEPS = 4,
    NMS_COUNTER_STRIDE = 8, /* a sector for each counter, so that their atomics do not queue */
    NMS_WALK_KEPT = 1024,   /* what fits in shared memory; a segment no longer than this is never deferred */
    NMS_WAVE = 4096,
    NMS_SHORT_WAVE = 1024,
    NMS_BLOCKERS = 16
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

    /* Device copies; NULL where there is no such input. Boxes per class are read where they lie. */
    float *boxes;
    uint32_t *labels;
    float *objectness;
    float *floors;

    uint64_t *best; /* with best_class: each box's best key */
    uint64_t *candidates;
    uint32_t *candidate_counts;
    nms_box *soft_boxes; /* Soft-NMS: one for each candidate */
    uint32_t *classmates;
    key_list kept;
    uint32_t segments, segment_capacity;
    uint32_t segment_cap; /* on the boxes that a segment keeps */
    uint32_t class_cap;   /* on a class within a segment, or NMS_NO_CAP */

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

typedef struct nms_deferral {
    uint32_t image, segment, count;
} nms_deferral;

typedef struct nms_pass {
    uint32_t image_count;

    /* In the mailbox. */
    nms_gpu_image *posted;
    nms_report *reports;
    nms_deferral *deferrals;
    uint32_t *deferred_count;

    /* On the device. */
    nms_gpu_image *images;
    nms_tables *tables;
} nms_pass;

/* The sizes that shape a pass's launches. */
typedef struct nms_extent {
    uint32_t filter_blocks, segments;
    uint32_t most_boxes, most_best, longest_segment, longest_to_merge;
    uint32_t most_children; /* the boxes of an image that wants their parents */
    uint64_t most_rows;
    bool plain, soft; /* a batch's jobs agree on these */
} nms_extent;

/* Large blocks finish one segment sooner; small ones share a multiprocessor, which pays when there are many.
 */
static inline bool has_many_short_segments(const nms_extent *extent) {
    return extent->longest_segment <= 256 || (extent->segments > 128 && extent->longest_segment <= 32768);
}

/* A kept box in its cell's chain. */
typedef struct nms_node {
    nms_box box;
    uint32_t next, unused;
} __attribute__((aligned(16))) nms_node;

/* The grid's levels that hold a box, along x and y. */
typedef struct level_range {
    int32_t least[2], greatest[2];
} level_range;

/* A deferred segment. */
typedef struct nms_sweep {
    key_list candidates;
    uint32_t image, wave_size, cap, class_cap;
    nms_overlap overlap;

    /* The wave in hand. */
    float *corners;     /* four for each candidate */
    uint32_t *tags;     /* two: the bits of its bound, and its label */
    uint32_t *notes;    /* see sweep.cuh */
    uint16_t *blockers; /* NMS_BLOCKERS */

    /* The boxes kept in earlier waves, in a hashed grid. */
    nms_node *nodes;
    uint32_t *heads;
    uint32_t head_mask, kept_count;
    level_range levels;

    uint32_t full; /* set in the posted copy once the cap is reached */
} nms_sweep;

typedef struct nms_sweeps {
    uint32_t count, longest, widest_wave;
    bool plain;
    nms_sweep *posted; /* in the mailbox; the others are on the device */
    nms_sweep *sweeps;
    key_list *lists;
    const nms_gpu_image *images;
    key_list *kept;
} nms_sweeps;

#ifdef __cplusplus
extern "C" {
#endif

void nms_launch_stage(const nms_pass *pass, const nms_extent *extent, void *stream);
void nms_launch_filter(const nms_pass *pass, const nms_extent *extent, void *stream);
void nms_launch_walk(const nms_pass *pass, const nms_extent *extent, void *stream);
void nms_launch_soften(const nms_pass *pass, const nms_extent *extent, bool resumed, void *stream);

/* Before the sweeps it only reports the deferrals, if there are any. */
void nms_launch_emit(const nms_pass *pass, const nms_extent *extent, bool swept, void *stream);
void nms_launch_parents(const nms_pass *pass, const nms_extent *extent, bool swept, void *stream);

void nms_launch_sweep_start(const nms_sweeps *all, void *stream);
void nms_launch_screen(const nms_sweeps *all, uint32_t wave, void *stream);
void nms_launch_pair(const nms_sweeps *all, uint32_t wave, void *stream);
void nms_launch_resolve(const nms_sweeps *all, uint32_t wave, void *stream);

#ifdef __cplusplus
}
#endif

#endif
