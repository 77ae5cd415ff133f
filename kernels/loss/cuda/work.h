/* A loss job on the GPU: its workspace, and the stages that it goes through.
 *
 * Both lattices are swept alike. Lane u holds what has u labels behind it, and at each step it needs its own
 * last value and that of lane u - 1. A step is a frame for CTC, and a diagonal t + u for RNN-T. */
#ifndef KILN_LOSS_CUDA_WORK_H
#define KILN_LOSS_CUDA_WORK_H

#include "kernels/loss/problem.h"

#define LOSS_NONE UINT32_MAX

enum {
    LOSS_THREADS = 256,
    LOSS_WARPS = LOSS_THREADS / 32,
    LOSS_VALUES_PER_THREAD = 16, /* of a row, loaded at once */
    LOSS_MAX_STAGES = 10,

    LOSS_WIDEST_CHUNK = 384, /* the lanes that one block sweeps */
    LOSS_EDGE_STEPS = 256,   /* those of a wave, where chunks wait for each other */

    LOSS_SHORTCUT_LANES = 128, /* the most that CTC sweeps in probabilities */
    LOSS_SHORTCUT_FRAMES = 4096,

    /* Rounding drifts over a long lattice, so RNN-T scales occupancies to sum to 1 every so many steps. */
    LOSS_ANCHOR_STEPS = 32,

    LOSS_PRODUCT_TILE = 64 /* the side of a block's share of a matrix product */
};

enum { LOSS_FORWARD, LOSS_BACKWARD };

/* Something of the two ways out of an RNN-T node, or of the two states in a CTC lane. */
typedef struct __attribute__((aligned(16))) loss_pair {
    double blank, label;
} loss_pair;

/* A node of the simple loss: log p(v) = (am(v) - its peak) + (lm(v) - its peak) - shift - log(total). */
typedef struct __attribute__((aligned(16))) loss_normaliser {
    double shift; /* 0, unless the product underflowed and the node was summed directly */
    double total;
} loss_normaliser;

typedef struct loss_item {
    loss_lengths lengths;
    uint32_t columns; /* CTC: the blank and the distinct labels */
    bool hopeless;    /* too short for any alignment, so not swept; CTC then keeps no labels */
    bool poisoned;    /* by a NaN or +inf */
    bool underflowed; /* simple: some node was summed directly */
    bool settled;     /* CTC: a sweep in probabilities has written its results */
    double log_likelihood;
    loss_fault fault;
} loss_item;

/* How a block shares out rows of logits. */
typedef struct loss_tiling {
    uint32_t pack, grad_pack; /* the values in one load, and in one store */
    uint32_t group;           /* the threads on one row */
    uint32_t rows;            /* in a block: a multiple of LOSS_THREADS / group */
} loss_tiling;

/* The first axis of each array is the item. Those that a job does not need are empty. */
typedef struct loss_work {
    loss_problem problem;
    uint32_t lanes, steps, columns, chunks, anchor_count;
    uint32_t directions;
    bool tries_shortcut;
    bool is_small;   /* an item fits in a block's own memory */
    bool runs_ahead; /* its small items are tried before the job is posted and admitted */
    loss_tiling tiling;
    uint64_t first_block[LOSS_MAX_STAGES], blocks_per_item[LOSS_MAX_STAGES];

    unsigned long long least_fault_rank; /* all ones for none */
    loss_fault *verdict;                 /* in the pinned scratch */

    loss_item *items;
    uint32_t *labels;       /* [lanes] */
    loss_row_sum *row_sums; /* [frames, rows]; the simple loss has [frames + rows] */
    loss_pair *carried;     /* [directions, lanes], from wave to wave */
    double *edges;          /* [directions, chunks, 2, LOSS_EDGE_STEPS], from chunk to chunk */

    uint32_t *column_of;   /* CTC [lanes] */
    uint32_t *class_of;    /* CTC [columns] */
    double *emissions;     /* CTC [frames, columns]: log-probabilities */
    double *probabilities; /* CTC's shortcut: the same, as they are */
    loss_pair *states[2];  /* CTC [frames, lanes], by direction */
    uint8_t *moves;        /* alignment [steps, lanes] */

    loss_pair *arcs;  /* RNN-T [frames, lanes]: log-probabilities */
    double *sums[2];  /* RNN-T [frames, lanes], by direction */
    double *anchors;  /* RNN-T [anchor_count]: the log-likelihood, as the steps near there see it */
    uint32_t *starts; /* RNN-T [frames] */
    loss_normaliser *normalisers; /* simple [frames, lanes] */
    loss_pair *flows;             /* simple [frames, lanes]: occupancies */
    loss_pair *flow_totals;       /* simple [frames + lanes] */
} loss_work;

/* One launch: some of the blocks of one stage, over all the jobs of a batch. */
typedef struct loss_launch {
    const loss_work *posted; /* in the pinned scratch */
    loss_work *works;
    uint32_t work_count;
    uint32_t stage;
    uint64_t first_block;
    uint32_t blocks;
    uint32_t wave, wave_steps, chunk_lanes;
    kiln_dtype dtype;
    bool *has_open_items; /* in the pinned scratch: a shortcut has left something to the later stages */
    void *stream;
} loss_launch;

typedef enum loss_pace {
    LOSS_AT_ONCE,
    LOSS_IN_WAVES,
    LOSS_SHORTCUT /* the later stages run only if it leaves items open */
} loss_pace;

typedef struct loss_stage {
    uint64_t (*blocks_per_item)(const loss_work *work);
    void (*launch)(const loss_launch *part);
    double share; /* of the estimated cost, roughly */
    loss_pace pace;
} loss_stage;

#ifdef __cplusplus
extern "C" {
#endif

/* Brings the jobs from the pinned scratch to the device. */
void loss_launch_post(const loss_launch *batch);

/* Checks and copies the lengths, labels and starts. After a fault, the job's later stages do nothing. */
void loss_launch_admit(const loss_launch *part);

#ifdef __cplusplus
}
#endif

#endif
