/* What an operator is. The engine knows operators only through this interface. */
#ifndef KILN_KERNELS_OP_H
#define KILN_KERNELS_OP_H

#include "kernels/common/cpu_level.h"
#include "kernels/common/report.h"
#include "proto/clock.h"
#include "proto/schema.h"

#include <stdatomic.h>

enum { OP_MAX_PARAMS = 30, OP_MAX_RESULTS = 7, OP_MAX_MIRROR_BYTES = 256 << 20 };

typedef enum backend { BACKEND_CPU, BACKEND_CUDA, BACKEND_COUNT } backend;

/* ---- One request ---- */

/* `data` is aligned to the element size and addressable by the backend. It is set only once the job runs,
 * and its owner may rewrite it at any time, so a value that guards memory is read once. */
typedef struct op_tensor {
    layout layout;
    void *data;
} op_tensor;

typedef struct op_arg {
    bool present;
    bool is_tensor;
    bool on_gpu;     /* the tensor lies in a GPU's own memory */
    int64_t integer; /* also a boolean, or the index of a choice */
    int64_t second;  /* of a pair */
    double real;
    op_tensor tensor;
    const char *preview; /* the tensor's data if `plan` may read it, perhaps unaligned; else NULL */
} op_arg;

/* The plan gives the type and the largest shape. The engine may then change the strides, and lower the first
 * dimension of a ragged output to the room there is. The backend writes no more rows than that, and reports
 * in `rows` how many there were. */
typedef struct op_output {
    bool produced;
    bool ragged;
    const op_arg *may_replace; /* an input whose very memory it may be given */
    op_tensor tensor;
    int64_t rows;
} op_output;

/* Lets a test force some of an operator's paths, and see which ran. The operator defines the bits. */
typedef struct op_paths {
    unsigned forced;
    atomic_uint taken;
} op_paths;

/* Lets whoever runs a job see its progress and pause it, wherever the job looks at `stop`. A backend must
 * look every few milliseconds, whatever its data. */
typedef struct op_checkpoint {
    atomic_bool is_due;
    void (*pass)(struct op_checkpoint *self); /* any of the job's threads may call it */
} op_checkpoint;

static inline void op_checkpoint_pass(op_checkpoint *self) {
    if (self && atomic_load_explicit(&self->is_due, memory_order_relaxed))
        self->pass(self);
}

typedef struct op_job {
    const struct op *op;
    op_arg args[OP_MAX_PARAMS];
    op_output outputs[OP_MAX_RESULTS];
    double cost_us[BACKEND_COUNT];    /* from shapes alone, on a typical machine, without launch costs */
    double worst_cpu_us;              /* the same, for the least favourable data */
    double latency_us[BACKEND_COUNT]; /* on top of the cost: dependent steps, which a batch takes together */
    uint64_t batch_key;               /* jobs of one operator may share a batch if this is equal */
    bool low_memory;                  /* memory is short: the backend takes none that only buys speed */
    atomic_bool stop;                 /* nobody wants the answer any more */
    uint64_t deadline_ns;             /* optional: the job counts as stopped from then on */
    report_target reports;            /* has a ring only if the job is enqueued whole; see op_backend */
    op_checkpoint *checkpoint;        /* optional */
    bool finished;                    /* the backend is done with the job's memory */
    op_paths *paths;                  /* NULL except in tests */
    error err;
} op_job;

static inline const layout *op_layout(const op_job *job, unsigned param) {
    return &job->args[param].tensor.layout;
}

static inline double op_job_duration_us(const op_job *job, backend where) {
    return job->cost_us[where] + job->latency_us[where];
}

static inline void op_job_took_path(const op_job *job, unsigned path) {
    if (job && job->paths)
        atomic_fetch_or(&job->paths->taken, path);
}

static inline bool op_job_stopped(const op_job *job) {
    op_checkpoint_pass(job->checkpoint);
    return atomic_load_explicit(&job->stop, memory_order_relaxed) ||
           (job->deadline_ns && now_ns() >= job->deadline_ns);
}

static inline bool op_job_is_whole(const op_job *job) {
    return job->reports.ring != NULL;
}

static inline bool op_job_reads_gpu_memory(const op_job *job) {
    for (size_t i = 0; i < OP_MAX_PARAMS; i++)
        if (job->args[i].on_gpu)
            return true;
    return false;
}

/* ---- One batch ---- */

typedef enum op_space {
    OP_WORKSPACE,         /* the backend's own memory */
    OP_PINNED_SCRATCH,    /* host memory that the device reaches too */
    OP_DYNAMIC_WORKSPACE, /* a second workspace, for needs that show only once the data has been seen */
    OP_SPACE_COUNT
} op_space;

/* Holds whatever the last batch left in it. */
typedef struct op_memory {
    size_t wanted;
    void *data;
} op_memory;

typedef void op_task(void *context, size_t index, unsigned thread);

/* Threads that a CPU backend may borrow. Tasks that run at the same time get different values of
 * `thread`, each below both `threads` and the number of tasks. */
typedef struct op_thread_pool {
    unsigned threads;
    cpu_level level; /* the instructions that they may use */
    void (*run)(const struct op_thread_pool *thread_pool, size_t tasks, op_task *task, void *context);
} op_thread_pool;

/* Finds the fastest of several tactics for the same work, and remembers it for the device's model. A search
 * does no work of its own: the first requests for a key each try one tactic, and report its time. */
typedef struct op_choice {
    unsigned tactic;
    bool is_profiling;
} op_choice;

enum { OP_TUNING_KEY_BYTES = 160, OP_MAX_TACTICS = 8 };

/* Keys and tactics are printable ASCII. `tactics` ends with NULL, starts with the likeliest, and is the same
 * each time for a key. Safe across threads. */
typedef struct op_tuner {
    op_choice (*choose)(const struct op_tuner *tuner, const char *key, const char *const *tactics);
    void (*report)(const struct op_tuner *tuner, const char *key, unsigned tactic, double elapsed_us);
} op_tuner;

typedef struct op_batch {
    op_job **jobs; /* the engine takes a finished job away between slices, and leaves NULL */
    size_t count;
    size_t slice; /* 0 on the first call */
    op_memory memory[OP_SPACE_COUNT];
    void *stream;
    const op_thread_pool *thread_pool;
    const op_tuner *tuner; /* NULL where nothing is to be tuned: the first tactic is taken */
} op_batch;

/* Neither function allocates, logs or exits. */
typedef struct op_backend {
    /* Sets `wanted` for the workspace and the pinned scratch. */
    void (*measure)(op_batch *batch);

    /* Does or enqueues one bounded slice of work. While a job is unfinished the engine waits for the stream,
     * supplies OP_DYNAMIC_WORKSPACE if more of it is wanted (its contents go), and calls again. A CPU backend
     * may instead do all in one call, looking at `stop` as it goes.
     *
     * A whole job is alone in its batch. One call enqueues all its work and marks it finished, and nothing
     * waits. Its kernels must not touch the pinned scratch, which the next job gets at once. They answer bad
     * data as kernels/common/cuda/refusal.h describes. */
    void (*run)(op_batch *batch);
} op_backend;

/* Initialises an operator's CUDA backend or program, or leaves it empty in a build without CUDA. */
#ifdef KILN_HAVE_CUDA
#define OP_IF_CUDA(...) __VA_ARGS__
#else
#define OP_IF_CUDA(...) 0
#endif

typedef struct op {
    const char *name;
    unsigned variant; /* tells apart the operators that share their functions */
    const op_param *params;
    size_t param_count;
    const char *const *results;
    size_t result_count;

    /* The backends differ in the last bits, so the same request always goes to the same one. */
    bool routed_by_shape;

    /* Its kernels revisit values or touch them piecemeal, which is slow across PCIe, so a host tensor of up
     * to OP_MAX_MIRROR_BYTES bytes is copied to the GPU and back where there is room. */
    bool mirrors_regions;

    /* Checks the arguments against each other, and fills in the outputs, the costs and the batch key. It
     * reads no tensor data but a `preview`. On failure it sets job->err. */
    bool (*plan)(op_job *job);

    /* Optional: whether the CUDA backend can enqueue this planned job whole. */
    bool (*can_enqueue)(const op_job *job);

    /* Optional, where the time depends on the data: estimates each backend's duration once more, for a job
     * that has succeeded. It reads no tensor data. */
    void (*review)(const op_job *job, double duration_us[BACKEND_COUNT]);

    /* Fills in the arguments of the small job number `index`, for warm-up; false past the last one.
     * A tensor will hold its `preview`, or else zeros. */
    bool (*sample)(op_job *job, unsigned index);

    op_backend backends[BACKEND_COUNT];  /* zeros where one is not built */
    const void *programs[BACKEND_COUNT]; /* for a backend that operators share: this one's steps */
} op;

/* The `can_enqueue` of an operator that can enqueue any job whole. */
static inline bool op_always_enqueues(const op_job *job) {
    (void)job;
    return true;
}

/* Ends with NULL. */
extern const op *const op_registry[];

static inline size_t op_count(void) {
    size_t count = 0;
    while (op_registry[count])
        count++;
    return count;
}

#endif
