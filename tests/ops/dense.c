#include "tests/ops/dense.h"

#include "tests/support/testing.h"

#include <math.h>

dense_case *dense_open(const op *method, uint64_t number) {
    dense_case *self = test_memory(1, sizeof *self);
    self->method = method;
    self->number = number;
    return self;
}

void dense_close(dense_case *self) {
    harness_free_outputs(&self->answered);
    for (int param = 0; param < OP_MAX_PARAMS; param++) {
        free(self->values[param]);
        free(self->stored[param]);
    }
    free(self);
}

kiln_dtype dense_draw_dtype(uint64_t *seed) {
    static const kiln_dtype dtypes[] = {KILN_F32, KILN_F32,  KILN_F32, KILN_F16,
                                        KILN_F16, KILN_BF16, KILN_F64};
    return RANDOM_PICK(seed, dtypes);
}

/* Axes in any order, with gaps, and now and then broadcast. */
static void scatter_strides(layout *tensor, uint64_t *seed) {
    int order[] = {0, 1, 2, 3};
    for (int axis = tensor->rank - 1; axis > 0; axis--) {
        int other = (int)random_below(seed, axis + 1), moved = order[axis];
        order[axis] = order[other];
        order[other] = moved;
    }
    int64_t stride = one_in(seed, 4) ? 2 : 1;
    for (int i = 0; i < tensor->rank; i++) {
        tensor->strides[order[i]] = one_in(seed, 12) ? 0 : stride;
        stride = stride * tensor->shape[order[i]] + random_below(seed, 2);
    }
}

static int64_t offset_of(const layout *tensor, int64_t index) {
    int64_t offset = 0;
    for (int axis = tensor->rank - 1; axis >= 0; index /= tensor->shape[axis--])
        offset += index % tensor->shape[axis] * tensor->strides[axis];
    return offset;
}

void dense_draw(dense_case *self, int param, layout shape, double largest, uint64_t *seed) {
    layout_make_contiguous(&shape);
    if (one_in(seed, 3))
        scatter_strides(&shape, seed);
    dense_draw_strided(self, param, shape, largest, seed);
}

void dense_draw_strided(dense_case *self, int param, layout shape, double largest, uint64_t *seed) {
    uint64_t span;
    assert_true(layout_span(&shape, &span));
    size_t skew = one_in(seed, 4) ? dtype_size(shape.dtype) : 0;
    self->stored[param] = memset(test_memory(skew + span, 1), 0xff, skew + span); /* gaps hold NaN */
    void *data = (char *)self->stored[param] + skew;
    int64_t count = layout_elements(&shape);
    /* The roundings in a sum of equal terms do not cancel, so values that repeat get few bits. */
    const double step = ldexp(1, ilogb(largest) - 4);
    bool repeats = false;
    for (int axis = 0; axis < shape.rank; axis++)
        repeats |= shape.strides[axis] == 0 && shape.shape[axis] > 1;
    for (int64_t i = 0; i < count; i++) {
        double value = largest * (2.0 * random_unit(seed) - 1);
        store_double(data, shape.dtype, offset_of(&shape, i), repeats ? round(value / step) * step : value);
    }
    self->values[param] = test_memory((size_t)count, sizeof(double));
    for (int64_t i = 0; i < count; i++)
        self->values[param][i] = load_double(data, shape.dtype, offset_of(&shape, i));
    self->job.args[param] = (op_arg){.present = true, .is_tensor = true, .tensor = {shape, data}};
}

void dense_set(dense_case *self, int param, int64_t index, double value) {
    const op_tensor *tensor = &self->job.args[param].tensor;
    store_double(tensor->data, tensor->layout.dtype, offset_of(&tensor->layout, index), value);
    for (int64_t i = 0; i < layout_elements(&tensor->layout); i++)
        self->values[param][i] =
            load_double(tensor->data, tensor->layout.dtype, offset_of(&tensor->layout, i));
}

void dense_run(harness *runner, dense_case **cases, size_t count) {
    op_job *jobs[HARNESS_MAX_JOBS];
    for (size_t i = 0; i < count; i++) {
        harness_free_outputs(&cases[i]->answered);
        jobs[i] = memcpy(&cases[i]->answered, &cases[i]->job, sizeof(op_job));
    }
    harness_run(runner, cases[0]->method, jobs, count);
}

void dense_check(const dense_case *self, int result, const double *due, double slack) {
    const op_tensor *tensor = &self->answered.outputs[result].tensor;
    const kiln_dtype dtype = tensor->layout.dtype;
    const double rounding = dtype == KILN_F16    ? 0x1p-11
                            : dtype == KILN_BF16 ? 0x1p-8
                            : dtype == KILN_F32  ? 0x1p-24
                                                 : 0x1p-53;
    const double smallest_normal = dtype == KILN_F64 ? 0 : 0x1p-14; /* of a half */
    assert_string_equal(self->answered.err.message, "");
    assert_true(self->answered.outputs[result].produced);
    assert_int_equal(dtype, self->job.args[0].tensor.layout.dtype);
    for (int64_t i = 0, count = layout_elements(&tensor->layout); i < count; i++) {
        double found = load_double(tensor->data, dtype, i);
        bool is_right = isfinite(due[i])
                            ? fabs(found - due[i]) <= slack + rounding * (fabs(due[i]) + smallest_normal)
                        : isnan(due[i]) ? isnan(found)
                                        : found == due[i];
        if (!is_right)
            fail_msg("%s, case %lu: entry %ld of %s, %s %s, is %.17g for %.17g, with a slack of %.2g",
                     self->method->name, self->number, i, self->method->results[result], dtype_name(dtype),
                     layout_shape_text(&tensor->layout).text, found, due[i], slack);
    }
}

void dense_check_repeats(harness *runner, dense_case *self) {
    dense_case *again = dense_open(self->method, self->number);
    memcpy(&again->job, &self->job, sizeof(op_job));
    dense_run(runner, &again, 1);
    for (size_t i = 0; i < self->method->result_count; i++) {
        const op_output *before = &self->answered.outputs[i];
        uint64_t span;
        if (before->produced && layout_span(&before->tensor.layout, &span) &&
            memcmp(before->tensor.data, again->answered.outputs[i].tensor.data, span) != 0)
            fail_msg("%s, case %lu: %s has other bits the second time", self->method->name, self->number,
                     self->method->results[i]);
    }
    dense_close(again);
}
