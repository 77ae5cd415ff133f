#include "kernels/conv/cuda/cudnn_graph.h"

/* A plan makes descriptors for its graph, and three for each configuration. */
enum { MAX_CONFIGS = 32, MAX_DESCRIPTORS = 16 + 3 * MAX_CONFIGS, MAX_NOTES = 16 };

enum { SUMS_TENSOR = CUDNN_TENSORS }; /* y before its bias, which is never stored */

/* Owns descriptors. After a failure it makes no more calls, so only the last of several needs a check. */
typedef struct builder {
    const cudnn_functions *api;
    void *descriptors[MAX_DESCRIPTORS];
    unsigned count;
    bool failed;
} builder;

static void *begin(builder *self, int kind) {
    void *made = NULL;
    self->failed = self->failed || self->api->create_descriptor(kind, &made) != 0;
    return self->failed ? NULL : (self->descriptors[self->count++] = made);
}

static void set(builder *self, void *descriptor, int attribute, int type, int64_t count, const void *values) {
    self->failed = self->failed || self->api->set(descriptor, attribute, type, count, values) != 0;
}

static void set_descriptor(builder *self, void *descriptor, int attribute, void *value) {
    set(self, descriptor, attribute, CUDNN_AS_DESCRIPTOR, 1, &value);
}

static int64_t get(builder *self, void *descriptor, int attribute, int type, int64_t capacity, void *values) {
    int64_t count = 0;
    self->failed = self->failed || self->api->get(descriptor, attribute, type, capacity, &count, values) != 0;
    return self->failed ? 0 : LESSER(count, capacity);
}

static void *end(builder *self, void *descriptor) {
    self->failed = self->failed || self->api->finalize(descriptor) != 0;
    return descriptor;
}

static void destroy_all_but(builder *self, const void *kept) {
    while (self->count > 0)
        if (self->descriptors[--self->count] != kept)
            self->api->destroy_descriptor(self->descriptors[self->count]);
}

void cudnn_describe(const cudnn_layer *layer, int tensor, int64_t *shape, int64_t *strides) {
    const conv_axis *down = &layer->axes[0], *across = &layer->axes[1];
    const int64_t shapes[][4] = {[CUDNN_W] = {layer->filters, layer->channels, down->taps, across->taps},
                                 [CUDNN_X] = {layer->images, layer->channels, down->input, across->input},
                                 [CUDNN_Y] = {layer->images, layer->filters, down->output, across->output},
                                 [CUDNN_BIAS] = {1, layer->filters, 1, 1}};
    const int *order = conv_innermost_first(layer->is_channels_last[LESSER(tensor, CUDNN_Y)]);
    int64_t stride = 1;
    for (const int *axis = order; axis < order + 4; axis++) {
        strides[*axis] = stride;
        stride *= shape[*axis] = shapes[tensor][*axis];
    }
}

static void *make_tensor(builder *self, const cudnn_layer *layer, int tensor) {
    const bool is_virtual = tensor == SUMS_TENSOR;
    const int dtype = is_virtual || layer->dtype == KILN_F32 ? CUDNN_F32
                      : layer->dtype == KILN_F16             ? CUDNN_F16
                                                             : CUDNN_BF16;
    int64_t shape[4], strides[4];
    cudnn_describe(layer, is_virtual ? CUDNN_Y : tensor, shape, strides);
    void *made = begin(self, CUDNN_TENSOR);
    set(self, made, CUDNN_TENSOR_DTYPE, CUDNN_AS_DTYPE, 1, &dtype);
    set(self, made, CUDNN_TENSOR_SHAPE, CUDNN_AS_INT64, 4, shape);
    set(self, made, CUDNN_TENSOR_STRIDES, CUDNN_AS_INT64, 4, strides);
    set(self, made, CUDNN_TENSOR_ID, CUDNN_AS_INT64, 1, &(int64_t){tensor + 1});
    set(self, made, CUDNN_TENSOR_ALIGNMENT, CUDNN_AS_INT64, 1, &(int64_t){CUDNN_ALIGNMENT});
    set(self, made, CUDNN_TENSOR_IS_VIRTUAL, CUDNN_AS_BOOLEAN, 1, &is_virtual);
    return end(self, made);
}

static void *make_convolution(builder *self, const cudnn_layer *layer) {
    const conv_axis *down = &layer->axes[0], *across = &layer->axes[1];
    const int64_t paddings[] = {down->padding, across->padding};
    void *made = begin(self, CUDNN_CONVOLUTION);
    set(self, made, CUDNN_CONVOLUTION_PRECISION, CUDNN_AS_DTYPE, 1, &(int){CUDNN_F32});
    set(self, made, CUDNN_CONVOLUTION_MODE, CUDNN_AS_CONVOLUTION_MODE, 1, &(int){CUDNN_CROSS_CORRELATION});
    set(self, made, CUDNN_CONVOLUTION_AXES, CUDNN_AS_INT64, 1, &(int64_t){2});
    set(self, made, CUDNN_CONVOLUTION_PRE_PADDINGS, CUDNN_AS_INT64, 2, paddings);
    set(self, made, CUDNN_CONVOLUTION_POST_PADDINGS, CUDNN_AS_INT64, 2, paddings);
    set(self, made, CUDNN_CONVOLUTION_DILATIONS, CUDNN_AS_INT64, 2,
        (int64_t[]){down->dilation, across->dilation});
    set(self, made, CUDNN_CONVOLUTION_STRIDES, CUDNN_AS_INT64, 2, (int64_t[]){down->stride, across->stride});
    return end(self, made);
}

static void *make_pass(builder *self, const cudnn_layer *layer, void *y) {
    static const struct {
        int kind, first_attribute;
    } passes[] = {[CONV_PASS_Y] = {CUDNN_FORWARD, CUDNN_FORWARD_ATTRIBUTES},
                  [CONV_PASS_DX] = {CUDNN_BACKWARD_DATA, CUDNN_BACKWARD_DATA_ATTRIBUTES},
                  [CONV_PASS_DW] = {CUDNN_BACKWARD_FILTER, CUDNN_BACKWARD_FILTER_ATTRIBUTES}};
    int attribute = passes[layer->pass].first_attribute;
    void *made = begin(self, passes[layer->pass].kind);
    set(self, made, attribute++, CUDNN_AS_FLOAT, 1, &(float){1});
    set(self, made, attribute++, CUDNN_AS_FLOAT, 1, &(float){0});
    set_descriptor(self, made, attribute++, make_convolution(self, layer));
    set_descriptor(self, made, attribute++, make_tensor(self, layer, CUDNN_W));
    set_descriptor(self, made, attribute++, make_tensor(self, layer, CUDNN_X));
    set_descriptor(self, made, attribute, y);
    return end(self, made);
}

static void *make_bias_addition(builder *self, const cudnn_layer *layer, void *sums) {
    void *addition = begin(self, CUDNN_POINTWISE);
    set(self, addition, CUDNN_POINTWISE_MODE, CUDNN_AS_POINTWISE_MODE, 1, &(int){CUDNN_ADD});
    set(self, addition, CUDNN_POINTWISE_PRECISION, CUDNN_AS_DTYPE, 1, &(int){CUDNN_F32});
    void *made = begin(self, CUDNN_POINTWISE_OPERATION);
    set_descriptor(self, made, CUDNN_OPERATION_POINTWISE, end(self, addition));
    set_descriptor(self, made, CUDNN_OPERATION_X, sums);
    set_descriptor(self, made, CUDNN_OPERATION_B, make_tensor(self, layer, CUDNN_BIAS));
    set_descriptor(self, made, CUDNN_OPERATION_Y, make_tensor(self, layer, CUDNN_Y));
    return end(self, made);
}

static void *make_graph(builder *self, void *handle, const cudnn_layer *layer) {
    void *y = make_tensor(self, layer, layer->has_bias ? SUMS_TENSOR : CUDNN_Y);
    void *operations[2] = {make_pass(self, layer, y)};
    if (layer->has_bias)
        operations[1] = make_bias_addition(self, layer, y);
    void *made = begin(self, CUDNN_GRAPH);
    set(self, made, CUDNN_GRAPH_HANDLE, CUDNN_AS_HANDLE, 1, &handle);
    set(self, made, CUDNN_GRAPH_OPERATIONS, CUDNN_AS_DESCRIPTOR, 1 + layer->has_bias, operations);
    return end(self, made);
}

static unsigned notes_of(builder *self, void *engine, int attribute, int type) {
    int notes[MAX_NOTES];
    unsigned bits = 0;
    for (int64_t left = get(self, engine, attribute, type, MAX_NOTES, notes); left > 0; left--)
        bits |= 1U << notes[left - 1] % 32;
    return bits;
}

/* kiln promises bits that repeat, float32 sums, and an inf or NaN only where it is a term. An engine without
 * tensor cores is no faster than kiln's own kernels, and one that compiles would take seconds to start. */
static bool is_acceptable(builder *self, void *config) {
    const unsigned refused = 1U << CUDNN_NARROWS_INPUTS | 1U << CUDNN_NARROWS_SUMS | 1U << CUDNN_USES_FFT |
                             1U << CUDNN_IS_NONDETERMINISTIC | 1U << CUDNN_USES_WINOGRAD;
    void *engine = begin(self, CUDNN_ENGINE);
    get(self, config, CUDNN_CONFIG_ENGINE, CUDNN_AS_DESCRIPTOR, 1, &engine);
    const unsigned numerical = notes_of(self, engine, CUDNN_ENGINE_NUMERICAL_NOTES, CUDNN_AS_NUMERICAL_NOTE),
                   behavior = notes_of(self, engine, CUDNN_ENGINE_BEHAVIOR_NOTES, CUDNN_AS_BEHAVIOR_NOTE);
    return !self->failed && !(numerical & refused) && numerical & 1U << CUDNN_USES_TENSOR_CORES &&
           !(behavior & 1U << CUDNN_COMPILES_AT_RUN_TIME);
}

static cudnn_plan try_config(builder *self, void *handle, void *config) {
    int64_t bytes = 0;
    self->failed = !is_acceptable(self, config);
    void *plan = begin(self, CUDNN_PLAN);
    set(self, plan, CUDNN_PLAN_HANDLE, CUDNN_AS_HANDLE, 1, &handle);
    set_descriptor(self, plan, CUDNN_PLAN_CONFIG, config);
    get(self, end(self, plan), CUDNN_PLAN_WORKSPACE_BYTES, CUDNN_AS_INT64, 1, &bytes);
    const bool is_made = !self->failed && bytes <= CONV_MAX_COPY_BYTES;
    self->failed = false;
    return (cudnn_plan){is_made ? plan : NULL, (size_t)bytes};
}

/* It takes the first engine that cuDNN's heuristics list. They time nothing, so the choice repeats. */
cudnn_plan cudnn_make_plan(const cudnn_functions *api, void *handle, const cudnn_layer *layer) {
    builder self = {.api = api};
    void *heuristics = begin(&self, CUDNN_HEURISTICS), *configs[MAX_CONFIGS];
    set_descriptor(&self, heuristics, CUDNN_HEURISTICS_GRAPH, make_graph(&self, handle, layer));
    set(&self, heuristics, CUDNN_HEURISTICS_MODE, CUDNN_AS_HEURISTICS_MODE, 1, &(int){CUDNN_HEURISTICS_A});
    for (int i = 0; i < MAX_CONFIGS; i++)
        configs[i] = begin(&self, CUDNN_ENGINE_CONFIG);
    const int64_t count = get(&self, end(&self, heuristics), CUDNN_HEURISTICS_RESULTS, CUDNN_AS_DESCRIPTOR,
                              MAX_CONFIGS, configs);
    cudnn_plan plan = {0};
    for (int64_t i = 0; i < count && !plan.descriptor; i++)
        plan = try_config(&self, handle, configs[i]);
    destroy_all_but(&self, plan.descriptor);
    return plan;
}

bool cudnn_run_plan(const cudnn_functions *api, void *handle, const cudnn_layer *layer,
                    const cudnn_plan *plan, void *const *pointers, void *workspace) {
    static const int64_t ids[] = {CUDNN_W + 1, CUDNN_X + 1, CUDNN_Y + 1, CUDNN_BIAS + 1};
    builder self = {.api = api};
    void *pack = begin(&self, CUDNN_VARIANT_PACK);
    set(&self, pack, CUDNN_VARIANT_IDS, CUDNN_AS_INT64, CUDNN_BIAS + layer->has_bias, ids);
    set(&self, pack, CUDNN_VARIANT_POINTERS, CUDNN_AS_POINTER, CUDNN_BIAS + layer->has_bias, pointers);
    set(&self, pack, CUDNN_VARIANT_WORKSPACE, CUDNN_AS_POINTER, 1, &workspace);
    end(&self, pack);
    const bool ran = !self.failed && api->execute(handle, plan->descriptor, pack) == 0;
    destroy_all_but(&self, NULL);
    return ran;
}
