#include "tests/ops/loss_case.h"

#include "tests/support/testing.h"

loss_case loss_case_draw(uint64_t *seed, loss_kind kind, int64_t max_frames, int64_t max_labels,
                         int64_t max_classes) {
    static const kiln_dtype dtypes[] = {KILN_F32, KILN_F32, KILN_F16, KILN_BF16, KILN_F64};
    static const int64_t multiples[] = {1, 2, 4, 8};
    loss_case self = {.kind = kind, .dtype = RANDOM_PICK(seed, dtypes)};
    int64_t multiple = RANDOM_PICK(seed, multiples);
    self.style = (logit_style)random_below(seed, LOGIT_STYLE_COUNT);
    self.items = one_in(seed, 30) ? 0 : 1 + random_below(seed, 3);
    self.frames = random_below(seed, max_frames + 1);
    self.classes = (1 + random_below(seed, max_classes) + multiple - 1) / multiple * multiple;
    self.max_labels = self.classes > 1 ? random_below(seed, max_labels + 1) : 0;
    self.blank = random_below(seed, self.classes);
    self.ragged = !one_in(seed, 3);
    self.normalized = kind != LOSS_SIMPLE && one_in(seed, 4);
    self.zero_infinity = kind != LOSS_SIMPLE && one_in(seed, 3);
    self.with_grad = kind != LOSS_ALIGN && !one_in(seed, 6);
    self.scaled = kind != LOSS_ALIGN && one_in(seed, 3);
    self.nonfinite = one_in(seed, 10);
    if (kind == LOSS_RNNT) {
        self.fastemit = one_in(seed, 3) ? 0.25 : 0;
        self.clamp = one_in(seed, 4) ? 0.03125 : 0;
    }
    if (kind >= LOSS_RNNT && self.frames > 0 && one_in(seed, 2))
        self.width = 2 + random_below(seed, 3) + self.max_labels / (self.frames / 2 + 1) * 2;
    return self;
}

int64_t offset_of_element(const layout *tensor, int64_t index) {
    int64_t offset = 0;
    for (int axis = tensor->rank - 1; axis >= 0; index /= tensor->shape[axis--])
        offset += index % tensor->shape[axis] * tensor->strides[axis];
    return offset;
}

/* Mostly rows side by side, as models leave them. */
static void draw_strides(layout *tensor, uint64_t *seed) {
    int order[] = {0, 1, 2, 3};
    for (int axis = tensor->rank - (one_in(seed, 6) ? 1 : 2); axis > 0; axis--) {
        int other = (int)random_below(seed, axis + 1), moved = order[axis];
        order[axis] = order[other];
        order[other] = moved;
    }
    int64_t stride = 1;
    for (int place = tensor->rank - 1; place >= 0; place--) {
        tensor->strides[order[place]] = stride;
        stride =
            stride * GREATER(tensor->shape[order[place]], 1) + (one_in(seed, 6) ? random_below(seed, 5) : 0);
    }
}

/* Rounds `values` to what is stored. */
static void store(loss_case *self, int param, layout shape, double *values, uint64_t *seed) {
    draw_strides(&shape, seed);
    uint64_t span;
    assert_true(layout_span(&shape, &span));
    size_t skew = one_in(seed, 5) ? dtype_size(shape.dtype) * (size_t)random_below(seed, 3) % 16 : 0;
    char *data = (char *)test_memory(skew + span, 1) + skew;
    for (int64_t i = 0; i < layout_elements(&shape); i++) {
        int64_t at = offset_of_element(&shape, i);
        if (shape.dtype == KILN_I32) {
            ((int32_t *)data)[at] = (int32_t)values[i];
        } else if (shape.dtype == KILN_I64) {
            ((int64_t *)data)[at] = (int64_t)values[i];
        } else {
            store_double(data, shape.dtype, at, values[i]);
            values[i] = load_double(data, shape.dtype, at);
        }
    }
    self->stored[param] = data;
    self->job.args[param] = (op_arg){.present = true, .is_tensor = true, .tensor = {shape, data}};
}

static void store_list(loss_case *self, int param, int64_t length, double *values, uint64_t *seed) {
    layout shape = {one_in(seed, 2) ? KILN_I32 : KILN_I64, length < 0 ? 1 : 2, {self->items, length}, {0}};
    store(self, param, shape, values, seed);
}

static double draw_logit(const loss_case *self, uint64_t *seed) {
    double unit = random_unit(seed) + random_unit(seed) - 1.0;
    if (self->style == MASKED && one_in(seed, 40))
        return -INFINITY;
    return self->style == FUSED_INTEGERS ? floor(2 * unit)
                                         : unit * (self->style == FAR_APART ? 900
                                                   : self->style == STEEP   ? 300
                                                   : self->style == SPREAD  ? 15
                                                                            : 3);
}

/* The padding is NaN. */
static double *draw_values(const loss_case *self, uint64_t *seed, int64_t frames, int64_t rows, bool is_lm) {
    double *values = test_memory((size_t)(self->items * frames * rows * self->classes), sizeof *values),
           *next = values;
    for (int64_t item = 0; item < self->items; item++) {
        for (int64_t row = 0; row < frames * rows; row++) {
            int64_t frame = row / rows,
                    start = self->starts && !is_lm ? (int64_t)self->starts[item * frames + frame] : 0;
            bool live = (is_lm || (double)frame < self->input_lengths[item]) &&
                        (double)(start + row % rows) <= self->label_lengths[item];
            for (int64_t v = 0; v < self->classes; v++)
                *next++ = live ? draw_logit(self, seed) : NAN;
        }
    }
    if (self->nonfinite && next > values)
        values[random_below(seed, next - values)] = one_in(seed, 2) ? NAN : INFINITY;
    return values;
}

static void draw_item(loss_case *self, int64_t item, uint64_t *seed) {
    int64_t frames = self->frames, labels = self->max_labels;
    if (self->ragged) {
        frames -= one_in(seed, 15) && self->width == 0 ? frames : random_below(seed, frames / 2 + 1);
        labels -= random_below(seed, labels + 1) / (one_in(seed, 3) ? 1 : 4);
    }
    if (self->kind == LOSS_SIMPLE && self->width > 0 && frames * (self->width - 1) < labels)
        frames = self->frames;
    self->input_lengths[item] = (double)frames;
    self->label_lengths[item] = (double)labels;
    self->scales[item] = self->scaled ? (double)(random_below(seed, 64) - 8) / 4 : 1;
    for (int64_t u = 0; u < self->max_labels; u++)
        self->labels[item * self->max_labels + u] =
            u < labels ? (double)((self->blank + 1 + random_below(seed, self->classes - 1)) % self->classes)
                       : -7;
    for (int64_t t = 0; self->starts && t < self->frames; t++) {
        int64_t start = (labels + 1) * t / GREATER(frames, 1) - random_below(seed, 2);
        self->starts[item * self->frames + t] = t < frames ? (double)GREATER(start, 0) : -1;
    }
}

void loss_case_build(loss_case *self, uint64_t *seed) {
    size_t items = (size_t)self->items;
    bool pruned = self->kind == LOSS_RNNT && self->width > 0, simple = self->kind == LOSS_SIMPLE;
    self->rows = self->kind < LOSS_RNNT ? 1 : pruned ? self->width : self->max_labels + 1 + one_in(seed, 5);
    self->input_lengths = test_memory(items, sizeof(double));
    self->label_lengths = test_memory(items, sizeof(double));
    self->scales = test_memory(items, sizeof(double));
    self->labels = test_memory(items * (size_t)self->max_labels, sizeof(double));
    self->starts = pruned ? test_memory(items * (size_t)self->frames, sizeof(double)) : NULL;
    for (int64_t item = 0; item < self->items; item++)
        draw_item(self, item, seed);

    self->logits = draw_values(self, seed, self->frames, simple ? 1 : self->rows, false);
    layout shape = {self->dtype, 3, {self->items, self->frames, self->classes}, {0}};
    if (self->kind == LOSS_RNNT)
        shape = (layout){self->dtype, 4, {self->items, self->frames, self->rows, self->classes}, {0}};
    store(self, LOSS_LOGITS, shape, self->logits, seed);
    store_list(self, LOSS_LABELS, self->max_labels, self->labels, seed);
    if (self->ragged) {
        store_list(self, LOSS_INPUT_LENGTHS, -1, self->input_lengths, seed);
        store_list(self, LOSS_LABEL_LENGTHS, -1, self->label_lengths, seed);
    }
    if (self->scaled)
        store(self, LOSS_GRAD_SCALE, (layout){KILN_F32, 1, {self->items}, {0}}, self->scales, seed);
    if (pruned)
        store_list(self, LOSS_STARTS, self->frames, self->starts, seed);

    op_arg *args = self->job.args;
    args[LOSS_BLANK] =
        (op_arg){.present = true, .integer = self->blank - (one_in(seed, 2) ? self->classes : 0)};
    args[LOSS_GRAD] = (op_arg){.present = true, .integer = self->with_grad};
    args[LOSS_FASTEMIT].real = self->fastemit;
    args[LOSS_CLAMP] = (op_arg){.present = self->clamp > 0, .real = self->clamp};
    args[LOSS_NORMALIZED].integer = self->normalized;
    args[LOSS_ZERO_INFINITY].integer = self->zero_infinity;
    if (simple) {
        self->lm = draw_values(self, seed, 1, self->rows, true);
        store(self, LOSS_LM, (layout){self->dtype, 3, {self->items, self->rows, self->classes}, {0}},
              self->lm, seed);
        args[LOSS_PRUNE_WIDTH] = (op_arg){.present = self->width > 0, .integer = self->width};
    }
}

void loss_case_rewind(loss_case *self) {
    for (int param = 0; param < LOSS_PARAM_COUNT; param++)
        self->job.args[param].tensor.data = self->stored[param];
    memset(self->job.outputs, 0, sizeof self->job.outputs);
    self->job.finished = false;
}

void loss_case_free(loss_case *self) {
    for (int param = 0; param < LOSS_PARAM_COUNT; param++)
        if (self->stored[param])
            free((char *)self->stored[param] - (uintptr_t)self->stored[param] % 16);
    double *arrays[] = {self->logits,        self->lm,           self->scales, self->labels, self->starts,
                        self->input_lengths, self->label_lengths};
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        free(arrays[i]);
}
