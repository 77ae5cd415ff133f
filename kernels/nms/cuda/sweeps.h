/* What the host hands to the kernels that sweep a segment in waves, and their launchers; see sweep.cuh. */
#ifndef KILN_NMS_CUDA_SWEEPS_H
#define KILN_NMS_CUDA_SWEEPS_H

#include "kernels/common/cuda/sort.h"
#include "kernels/nms/image.h"

enum { NMS_WAVE = 4096, NMS_SHORT_WAVE = 1024, NMS_LISTED = 14, NMS_NOBODY = NMS_WAVE };

/* The better candidates of a wave that overlap one. A word is 32 candidates in a row. */
typedef struct nms_blockers {
    uint16_t listed[NMS_LISTED]; /* the first few of earlier words, and then NMS_NOBODY */
    uint32_t in_word;            /* a bit for each of its own word */
} __attribute__((aligned(16))) nms_blockers;

/* A segment that is left for a sweep. */
typedef struct nms_deferral {
    uint32_t image, segment, count;
} nms_deferral;

typedef struct nms_deferrals {
    nms_deferral *list; /* in the pinned scratch */
    uint32_t *count;    /* on the device */
} nms_deferrals;

typedef struct nms_class_tally {
    uint32_t label, kept;
} nms_class_tally;

/* A kept box in its cell's chain. */
typedef struct nms_node {
    nms_box box;
    uint32_t next, unused;
} __attribute__((aligned(16))) nms_node;

/* The grid's levels that hold a box, along x and y. */
typedef struct level_range {
    int32_t least[2], greatest[2];
} level_range;

/* A deferred segment, or a head. */
typedef struct nms_sweep {
    key_list candidates;
    nms_deferral whole; /* of which a head's candidates may be only the best */
    uint32_t wave_size, cap, class_cap;
    nms_overlap overlap;

    /* The wave in hand. */
    float *corners;  /* four for each candidate */
    uint32_t *tags;  /* two: the bits of its bound, and its label */
    uint32_t *notes; /* see sweep.cuh */
    nms_blockers *blockers;

    /* The boxes kept in earlier waves, in a hashed grid. */
    nms_node *nodes;
    uint32_t *chains;
    nms_class_tally *tallies; /* with a class cap; as many as the chains */
    uint32_t chain_mask, kept_count;
    level_range levels;
    int32_t finest_level[2];

    uint32_t full; /* set in the posted copy once the cap is reached */
} nms_sweep;

typedef struct nms_sweeps {
    uint32_t count, longest, widest_wave;
    bool plain, f64_scores;
    nms_sweep *posted; /* in the pinned scratch, and NULL for heads; the others are on the device */
    nms_sweep *sweeps;
    key_list *lists;
    const struct nms_gpu_image *images;
    key_list *kept;
    nms_deferrals deferrals;
} nms_sweeps;

#ifdef __cplusplus
extern "C" {
#endif

void nms_launch_sweep_start(const nms_sweeps *all, void *stream);
void nms_launch_screen(const nms_sweeps *all, uint32_t wave, void *stream);
void nms_launch_pair(const nms_sweeps *all, uint32_t wave, void *stream);
void nms_launch_resolve(const nms_sweeps *all, uint32_t wave, void *stream);

#ifdef __cplusplus
}
#endif

#endif
