#include "kernels/conv/cuda/cudnn.h"

#include "kernels/conv/cuda/cudnn_graph.h"
#include "proto/symbols.h"

#include <pthread.h>

/* With fewer channels or filters, kiln's own kernels are as fast. In channels-last that holds from half of
 * it. */
enum { MIN_WIDTH = 32 };

enum { MAX_GPUS = 64, MAX_PLANS = 1024 };

typedef struct cached_plan {
    cudnn_layer layer;
    cudnn_plan plan;
} cached_plan;

/* A handle serves one thread at a time. Its calls only enqueue work, so one lock does for all threads. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    cudnn_functions api;
    bool was_sought;
    void *handles[MAX_GPUS];
    bool was_opened[MAX_GPUS];    /* a failure is for good, so that a job's plan does not change once it is
                                     measured */
    cached_plan plans[MAX_PLANS]; /* a new one replaces the oldest */
    uint64_t plans_made;
} shared;

static bool is_installed(void) {
    static const char *const names[] = {"cudnnCreate",
                                        "cudnnSetStream",
                                        "cudnnBackendCreateDescriptor",
                                        "cudnnBackendDestroyDescriptor",
                                        "cudnnBackendSetAttribute",
                                        "cudnnBackendGetAttribute",
                                        "cudnnBackendFinalize",
                                        "cudnnBackendExecute"};
    void *found[sizeof names / sizeof *names];
    _Static_assert(sizeof found == sizeof shared.api, "names the functions in their order");
    if (shared.was_sought)
        return shared.api.create;
    shared.was_sought = true;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (!(found[i] = find_symbol(CUDNN_LIBRARY, names[i])))
            return false;
    memcpy(&shared.api, found, sizeof found);
    return true;
}

/* The caller holds the lock. NULL if there is none. */
static const cudnn_plan *plan_of(const cudnn_layer *layer) {
    for (const cached_plan *known = shared.plans; known < shared.plans + LESSER(shared.plans_made, MAX_PLANS);
         known++)
        if (memcmp(&known->layer, layer, sizeof *layer) == 0)
            return known->plan.descriptor ? &known->plan : NULL;
    void **handle = &shared.handles[layer->gpu], *made;
    if (!shared.was_opened[layer->gpu] && is_installed() && shared.api.create(&made) == 0)
        *handle = made;
    shared.was_opened[layer->gpu] = true;
    if (!*handle)
        return NULL;
    cached_plan *entry = &shared.plans[shared.plans_made++ % MAX_PLANS];
    if (entry->plan.descriptor)
        shared.api.destroy_descriptor(entry->plan.descriptor);
    *entry = (cached_plan){*layer, cudnn_make_plan(&shared.api, *handle, layer)};
    return entry->plan.descriptor ? &entry->plan : NULL;
}

static bool has_strides(const cudnn_layer *layer, int role, const strided *tensor) {
    int64_t shape[4], strides[4];
    cudnn_describe(layer, role, shape, strides);
    for (int axis = 0; axis < 4; axis++)
        if (shape[axis] > 1 && tensor->strides[role == CUDNN_BIAS ? 0 : axis] != strides[axis])
            return false;
    return true;
}

/* The results are planned in the format of x, as PyTorch allocates them. */
static cudnn_layer layer_of(const conv_problem *problem, conv_pass pass) {
    cudnn_layer layer = {.gpu = conv_current_gpu(),
                         .pass = (int32_t)pass,
                         .dtype = (int32_t)problem->x.dtype,
                         .has_bias = problem->has_bias,
                         .images = (int32_t)problem->images,
                         .channels = (int32_t)problem->channels,
                         .filters = (int32_t)problem->filters,
                         .axes = {problem->axes[0], problem->axes[1]}};
    const bool is_last = !has_strides(&layer, CUDNN_X, &problem->x);
    for (int role = CUDNN_W; role <= CUDNN_Y; role++)
        layer.is_channels_last[role] = is_last;
    if (pass != CONV_PASS_DW && !has_strides(&layer, CUDNN_W, &problem->w))
        layer.is_channels_last[CUDNN_W] = !is_last;
    return layer;
}

static const strided *tensor_of(const conv_problem *problem, conv_pass pass, int role) {
    return role == CUDNN_W   ? (pass == CONV_PASS_DW ? &problem->dw : &problem->w)
           : role == CUDNN_X ? (pass == CONV_PASS_DX ? &problem->dx : &problem->x)
           : role == CUDNN_Y ? &problem->y
                             : &problem->bias;
}

static bool is_wide(const conv_problem *problem) {
    return problem->groups == 1 && problem->images > 0 && problem->axes[0].input > 0 &&
           problem->axes[1].input > 0 &&
           LESSER(problem->channels, problem->filters) >=
               (problem->x.strides[1] == 1 ? MIN_WIDTH / 2 : MIN_WIDTH) &&
           CONV_USES_TENSOR_CORES(conv_mode_of(problem)) &&
           (!problem->has_bias || problem->bias.dtype == problem->x.dtype);
}

bool conv_cudnn_has_plan(const conv_problem *problem, conv_pass pass, size_t *workspace_bytes) {
    if (!problem->allows_cudnn || !is_wide(problem))
        return false;
    const cudnn_layer layer = layer_of(problem, pass);
    if (layer.gpu < 0 || layer.gpu >= MAX_GPUS || !has_strides(&layer, CUDNN_X, &problem->x))
        return false;
    pthread_mutex_lock(&lock);
    const cudnn_plan *plan = plan_of(&layer);
    if (plan)
        *workspace_bytes = GREATER(*workspace_bytes, plan->workspace_bytes);
    pthread_mutex_unlock(&lock);
    return plan;
}

bool conv_cudnn_fits(const conv_problem *problem, conv_pass pass) {
    const cudnn_layer layer = layer_of(problem, pass);
    for (int role = CUDNN_W; role < CUDNN_BIAS + layer.has_bias; role++) {
        const strided *tensor = tensor_of(problem, pass, role);
        if ((uintptr_t)tensor->data % CUDNN_ALIGNMENT != 0 || !has_strides(&layer, role, tensor))
            return false;
    }
    return true;
}

bool conv_cudnn_launch(const conv_problem *problem, conv_pass pass, void *workspace, void *stream) {
    const cudnn_layer layer = layer_of(problem, pass);
    void *pointers[CUDNN_TENSORS];
    for (int role = CUDNN_W; role < CUDNN_TENSORS; role++)
        pointers[role] = tensor_of(problem, pass, role)->data;
    pthread_mutex_lock(&lock);
    const cudnn_plan *plan = plan_of(&layer);
    void *handle = shared.handles[layer.gpu];
    const bool ran = plan && shared.api.set_stream(handle, stream) == 0 &&
                     cudnn_run_plan(&shared.api, handle, &layer, plan, pointers, workspace);
    pthread_mutex_unlock(&lock);
    return ran;
}
