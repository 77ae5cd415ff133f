/* A loss job on the GPU: its workspace, and the stages that it goes through.
 *
 * The alpha and beta recursions of CTC and RNN-T have one shape. At each step, the state at u depends on the
 * last step's states at u and u - 1. A step is a frame for CTC, and a diagonal t + u for RNN-T. */
#ifndef KILN_LOSS_CUDA_WORK_H
#define KILN_LOSS_CUDA_WORK_H

#include "kernels/common/cuda/refusal.h"
#include "kernels/loss/problem.h"

#define LOSS_NONE UINT32_MAX

enum {
    LOSS_THREADS = 256,
    LOSS_WARPS = LOSS_THREADS / 32,
    LOSS_VALUES_PER_THREAD = 16, /* of a row, loaded at once */
    LOSS_NODES_PER_BLOCK = 2 * LOSS_THREADS,
    LOSS_MAX_STAGES = 16,

    LOSS_WIDEST_CHUNK = 384, /* the most values of u that one block takes */
    LOSS_EDGE_STEPS = 256,   /* the steps in a wavefront, if there are several chunks */

    LOSS_SCALED_MAX_U_COUNT = 128, /* CTC's scaled recursions take no larger lattice */
    LOSS_SCALED_MAX_FRAMES = 4096,

    /* Rounding drifts over a long lattice, so RNN-T normalizes its occupancies once in this many steps. */
    LOSS_NORMALIZE_STEPS = 32,

    LOSS_GEMM_TILE = 64 /* the side of a block's tile of a GEMM */
};

enum { LOSS_FORWARD, LOSS_BACKWARD };

typedef struct loss_item {
    loss_lengths lengths;
    uint32_t columns; /* CTC: the blank and the distinct labels; decoding: the entries in the beam */
    bool infeasible;  /* too short for any alignment; CTC then keeps no labels */
    bool nonfinite;   /* it holds a NaN or +inf */
    bool done;        /* CTC: a fast path has written its results */
    double log_likelihood;
    loss_status status;
} loss_item;

/* How a block shares out rows of logits. */
typedef struct loss_tiling {
    uint32_t pack, grad_pack;       /* the values in one load, and in one store */
    bool has_edges, has_grad_edges; /* rows are not whole packs, so some values lie before and after those */
    uint32_t group;                 /* the threads on one row */
    uint32_t rows;                  /* in a block: a multiple of LOSS_THREADS / group */
} loss_tiling;

/* The first axis of each array is the item. Those that a job does not need are empty. */
typedef struct loss_work {
    loss_problem problem;
    uint32_t u_count, steps, columns, chunks, log_total_count;
    uint32_t directions;
    bool tries_scaled;
    bool is_fused;      /* CTC: an item fits in one block's shared memory */
    bool single_launch; /* the fused kernel runs first, without the upload and the validation */
    loss_tiling tiling;
    uint64_t first_block[LOSS_MAX_STAGES], blocks_per_item[LOSS_MAX_STAGES];

    unsigned long long min_error_rank; /* all ones for none */
    loss_status *status;               /* in the pinned scratch, or in the workspace of a whole job */

    loss_item *items;
    uint32_t *first_labels; /* where labels are concatenated */
    uint32_t *labels;       /* [u_count] */
    loss_row_sum *row_sums; /* [frames, rows] */
    loss_pair *carried;     /* [directions, u_count], from one wavefront to the next */
    double *edges;          /* [directions, chunks, 2, LOSS_EDGE_STEPS], from chunk to chunk */

    union {
        struct {
            uint32_t *column_of;   /* [u_count] */
            uint32_t *class_of;    /* [columns] */
            double *emissions;     /* [frames, columns]: log-probabilities */
            double *probabilities; /* for the scaled recursions: exp(emissions) */
            loss_pair *states[2];  /* [frames, u_count], by direction */
            uint8_t *moves;        /* for alignment, [steps, u_count]: Viterbi's backpointers */
        };                         /* CTC */
        struct {
            loss_pair *arcs;         /* [frames, u_count]: log-probabilities */
            loss_pair *lattice_arcs; /* what the recursions take: `arcs`, unless those are altered */
            double *sums[2];         /* [frames, u_count], by direction */
            double *log_totals;      /* [log_total_count]: the log-likelihood, as measured on a diagonal */
            uint32_t *starts;        /* [frames] */
            loss_pair *occupancies;  /* [frames, u_count], where loss_stores_occupancies */

            struct simple_row *side_rows;          /* simple [frames + u_count] */
            struct simple_normaliser *normalisers; /* simple [frames, u_count], as are the next two */
            loss_pair *slopes;                     /* the joint gradient of a node's blank and label */
            void *weights;                         /* as the products' type */
            struct simple_totals *totals;          /* simple [frames + u_count] */

            uint32_t *durations;      /* TDT [duration_count] */
            loss_pair *duration_arcs; /* TDT [frames, duration_count, u_count] */
        };                            /* transducers */
        struct {
            struct decode_frame *decoded_frames; /* [frames] */
            struct decode_class *best_classes;   /* [frames, decode_class_count] */
            struct decode_token *tokens;         /* [frames, beam] */
            struct decode_entry *entries;        /* [beam], from one wavefront to the next */
        };                                       /* decoding */
    };
} loss_work;

/* The regular RNN-T loss finds a node's occupancies as it writes its gradient, and so stores none. */
PORTABLE bool loss_stores_occupancies(const loss_work *work) {
    return work->directions == 2 && (work->problem.kind != LOSS_RNNT || loss_alters_arcs(&work->problem));
}

/* One launch: some of the blocks of one stage, over all the jobs of a batch. */
typedef struct loss_launch {
    const loss_work *host_desc; /* in the pinned scratch */
    loss_work *works;
    uint32_t work_count;
    uint32_t stage;
    uint64_t first_block;
    uint32_t blocks;
    uint32_t wavefront, wavefront_steps, chunk_width;
    kiln_dtype dtype;
    bool *needs_fallback; /* beside the statuses: a fast path has left an item undone */
    void *stream;
} loss_launch;

typedef enum loss_stage_kind {
    LOSS_AT_ONCE,
    LOSS_IN_WAVEFRONTS,
    LOSS_FAST_PATH /* the later stages run only if it sets `needs_fallback` */
} loss_stage_kind;

typedef struct loss_stage {
    uint64_t (*blocks_per_item)(const loss_work *work);
    void (*launch)(const loss_launch *part);
    double share; /* of the estimated cost, roughly */
    loss_stage_kind kind;
} loss_stage;

typedef struct loss_fault {
    loss_problem problem;
    loss_status status;
} loss_fault;

EXTERN_C_BEGIN

/* Copies the jobs' descriptors from the pinned scratch to the device, and finds where each item's
 * concatenated labels start. */
void loss_launch_upload(const loss_launch *batch);

/* Checks and copies the lengths, labels, starts and durations. After an error, the job's later stages do
 * nothing. */
void loss_launch_validate(const loss_launch *part);

/* Reduces the jobs' losses. A whole job's refusal has a ring, and its report is a loss_fault. */
void loss_launch_conclusion(const loss_launch *batch, const gpu_refusal *refusal);

EXTERN_C_END

#endif
