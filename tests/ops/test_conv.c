/* Holds one backend of the convolutions to the plain reference, on seeded random requests. */
#include "tests/ops/conv_reference.h"
#include "tests/ops/dense.h"
#include "tests/ops/suite.h"

#include <math.h>

/* Channels and filters are those of one group. */
typedef struct sizes {
    int64_t images, groups, channels, filters, side, taps, stride, padding, dilation;
} sizes;

typedef enum contents {
    ORDINARY, /* within ±1, in any types */
    FLOAT64,  /* f64, with every digit in use, and past float32's range */
    NONFINITE /* ordinary, with a few infs and NaNs */
} contents;

static bool draws_channels_last; /* x and dy */

static int64_t between(int64_t least, int64_t most, uint64_t *seed) {
    return least + random_below(seed, most - least + 1);
}

static void set_pair(dense_case *asked, int param, int64_t down, int64_t across) {
    asked->job.args[param] = (op_arg){.present = true, .integer = down, .second = across};
}

/* The padding grows until the kernel fits. */
static conv_axis draw_axis(const sizes *least, const sizes *most, uint64_t *seed) {
    conv_axis axis;
    axis.input = (int32_t)between(least->side, most->side, seed);
    axis.taps = (int32_t)between(GREATER(least->taps, 1), most->taps, seed);
    axis.stride = (int32_t)between(1, most->stride, seed);
    axis.dilation = (int32_t)between(1, most->dilation, seed);
    axis.padding = (int32_t)between(0, most->padding, seed);
    int32_t extent = (axis.taps - 1) * axis.dilation + 1;
    while (axis.input + 2 * axis.padding < extent)
        axis.padding++;
    axis.output = (axis.input + 2 * axis.padding - extent) / axis.stride + 1;
    return axis;
}

/* The bias is as large as the products. */
static double largest_of(contents kind, int param, bool backward) {
    static const double x = 1e60 / 3, w = 1e-100 / 7, dy = 1e45 / 11;
    return kind != FLOAT64 ? 1 : param == CONV_X ? x : param == CONV_W ? w : backward ? dy : x * w;
}

static void scatter_nonfinite(dense_case *asked, int last_param, uint64_t *seed) {
    static const double values[] = {INFINITY, INFINITY, -INFINITY, NAN};
    for (int64_t left = between(1, 4, seed); left > 0; left--) {
        int param = (int)between(CONV_X, last_param, seed);
        int64_t count = layout_elements(&asked->job.args[param].tensor.layout);
        if (count > 0)
            dense_set(asked, param, random_below(seed, count), RANDOM_PICK(seed, values));
    }
}

static layout with_channels_last(layout tensor) {
    const int64_t *shape = tensor.shape,
                  strides[] = {shape[1] * shape[2] * shape[3], 1, shape[1] * shape[3], shape[1]};
    memcpy(tensor.strides, strides, sizeof strides);
    return tensor;
}

static dense_case *draw_case(contents kind, bool backward, sizes least, sizes most, uint64_t number) {
    uint64_t seed = number;
    dense_case *asked = dense_open(backward ? &conv2d_backward_op : &conv2d_op, number);
    const int64_t images = between(least.images, most.images, &seed),
                  groups = between(GREATER(least.groups, 1), most.groups, &seed);
    const int64_t channels = between(least.channels, most.channels, &seed);
    const int64_t filters = groups * between(least.filters, most.filters, &seed);
    const conv_axis down = draw_axis(&least, &most, &seed), across = draw_axis(&least, &most, &seed);
    layout tensors[] = {
        [CONV_X] = {.rank = 4, .shape = {images, groups * channels, down.input, across.input}},
        [CONV_W] = {.rank = 4, .shape = {filters, channels, down.taps, across.taps}},
        [CONV_DY] = {.rank = 4, .shape = {images, filters, down.output, across.output}}};
    if (!backward)
        tensors[CONV_BIAS] = (layout){.rank = 1, .shape = {filters}};
    const kiln_dtype dtype = dense_draw_dtype(&seed);
    const bool mixed = one_in(&seed, 8), has_third = backward || !one_in(&seed, 3);
    for (int param = CONV_X; param <= (has_third ? CONV_BIAS : CONV_W); param++) {
        tensors[param].dtype = kind == FLOAT64 ? KILN_F64 : mixed ? dense_draw_dtype(&seed) : dtype;
        const bool is_last = draws_channels_last && param != CONV_W && tensors[param].rank == 4;
        (is_last ? dense_draw_strided : dense_draw)(asked, param, with_channels_last(tensors[param]),
                                                    largest_of(kind, param, backward), &seed);
    }
    if (kind == NONFINITE)
        scatter_nonfinite(asked, has_third ? CONV_BIAS : CONV_W, &seed);
    set_pair(asked, CONV_STRIDE, down.stride, across.stride);
    set_pair(asked, CONV_PADDING, down.padding, across.padding);
    set_pair(asked, CONV_DILATION, down.dilation, across.dilation);
    set_pair(asked, CONV_GROUPS, groups, 0);
    set_pair(asked, CONV_ALLOW_CUDNN, false, 0);
    for (int param = CONV_WANT_DX; backward && param <= CONV_WANT_DB; param++)
        if (least.images == 0 && one_in(&seed, 4))
            set_pair(asked, param, false, 0);
    return asked;
}

static double *zeros_like(const layout *tensor) {
    return test_memory((size_t)layout_elements(tensor), sizeof(double));
}

/* For a sum of so many terms within ±1. Losing one term, or rounding them to a narrower type, is far more. */
static double slack_for(const dense_case *asked, double terms) {
    bool has_f64 = false;
    for (int param = CONV_X; param <= CONV_BIAS; param++)
        has_f64 |= asked->values[param] && asked->job.args[param].tensor.layout.dtype == KILN_F64;
    /* A half result is rounded to float32 on its way. */
    bool is_f64 = has_f64 && dtype_size(asked->job.args[CONV_X].tensor.layout.dtype) >= sizeof(float);
    return (is_f64 ? 0x1p-29 : 1) * (1e-6 * sqrt(terms + 1) + 5e-8 * terms);
}

static void check(const dense_case *asked, contents kind) {
    const op_job *job = &asked->answered;
    const conv_problem problem = conv_problem_of(job);
    const conv_axis *down = &problem.axes[0], *across = &problem.axes[1];
    const double taps = (double)down->taps * across->taps,
                 outputs = (double)problem.images * down->output * across->output;
    double *const *values = asked->values;
    const double x = largest_of(kind, CONV_X, true), w = largest_of(kind, CONV_W, true),
                 dy = largest_of(kind, CONV_DY, true);
    if (!problem.backward) {
        double *y = zeros_like(&job->outputs[CONV_OUT_Y].tensor.layout);
        conv_reference(&problem, values[CONV_X], values[CONV_W], values[CONV_BIAS], y);
        dense_check(asked, CONV_OUT_Y, y, x * w * slack_for(asked, taps * problem.channels));
        free(y);
        return;
    }
    double *due[] = {zeros_like(&job->args[CONV_X].tensor.layout),
                     zeros_like(&job->args[CONV_W].tensor.layout),
                     test_memory((size_t)problem.groups * problem.filters, sizeof(double))};
    conv_backward_reference(&problem, values[CONV_X], values[CONV_W], values[CONV_DY], due[CONV_OUT_DX],
                            due[CONV_OUT_DW], due[CONV_OUT_DB]);
    const double largest_terms[] = {[CONV_OUT_DX] = w * dy, [CONV_OUT_DW] = x * dy, [CONV_OUT_DB] = dy};
    for (int result = CONV_OUT_DX; result <= CONV_OUT_DB; result++) {
        if (job->args[CONV_WANT_DX + result].present ||
            (result == CONV_OUT_DB && job->args[CONV_WANT_DW].present))
            assert_false(job->outputs[result].produced);
        else
            dense_check(asked, result, due[result],
                        largest_terms[result] *
                            slack_for(asked, result == CONV_OUT_DX ? taps * problem.filters : outputs));
        free(due[result]);
    }
}

/* Takes way number `turn` of whatever it is offered, as a trial. */
static struct { unsigned turn, max_tactics, reports; } search;

static op_choice choose(const op_tuner *tuner, const char *key, const char *const *tactics) {
    (void)tuner;
    unsigned count = 1;
    while (tactics[count])
        count++;
    assert_in_range(count, 2, OP_MAX_TACTICS);
    assert_in_range(strlen(key), 1, OP_TUNING_KEY_BYTES - 2);
    search.max_tactics = GREATER(search.max_tactics, count);
    return (op_choice){search.turn % count, true};
}

static void report(const op_tuner *tuner, const char *key, unsigned tactic, double elapsed_us) {
    (void)tuner;
    assert_contains(key, "conv2d ");
    assert_true(tactic <= search.turn && elapsed_us >= 0 && elapsed_us < 1e9);
    search.reports++;
}

static void check_every_way(dense_case *asked, contents kind) {
    harness tuned = backend_under_test;
    tuned.tuner = &(op_tuner){choose, report};
    search.turn = search.max_tactics = search.reports = 0;
    dense_run(&tuned, &asked, 1);
    check(asked, kind);
    assert_int_equal(search.reports > 0, search.max_tactics > 0);
    while (++search.turn < search.max_tactics)
        dense_check_repeats(&tuned, asked);
}

static void check_cases_of(contents kind, uint64_t first, long count, sizes least, sizes most) {
    for (uint64_t number = first; number < first + scaled(count); number++)
        for (int backward = 0; backward < 2; backward++) {
            dense_case *asked = draw_case(kind, backward, least, most, number);
            check_every_way(asked, kind);
            dense_close(asked);
        }
}

static void check_cases(uint64_t first, long count, sizes least, sizes most) {
    check_cases_of(ORDINARY, first, count, least, most);
}

TEST(tiny_and_empty_sizes) {
    check_cases(0, 150, (sizes){0}, (sizes){3, 2, 3, 3, 5, 3, 2, 2, 2});
}

TEST(strides_dilations_and_groups) {
    check_cases(1000, 100, (sizes){1, 1, 1, 1, .side = 1}, (sizes){2, 3, 5, 5, 14, 5, 4, 5, 4});
    check_cases(1500, 30, (sizes){1, 1, 5, 5, .side = 1}, (sizes){2, 2, 8, 8, 10, 4, 4, 5, 4});
    check_cases(2000, 20, (sizes){1, 1, 1, 1, .side = 1}, (sizes){2, 1, 2, 2, 8, 7, 12, 9, 12});
}

/* As in a network's first layer. */
TEST(few_channels_under_a_wide_strided_kernel) {
    check_cases(2500, 15, (sizes){1, 1, 1, 1, .side = 15, .taps = 3}, (sizes){2, 1, 4, 20, 30, 7, 3, 3, 1});
}

TEST(few_channels_under_a_tall_kernel_or_in_a_flat_image) {
    check_cases(2600, 10, (sizes){1, 1, 1, 6, .side = 9, .taps = 5}, (sizes){2, 2, 4, 9, 20, 11, 2, 6, 1});
    check_cases(2700, 20, (sizes){1, 1, 1, 33, .side = 1, .taps = 2}, (sizes){2, 2, 4, 40, 24, 4, 2, 2, 1});
}

/* A GPU copies such tensors into packs of images, channels or filters, the last of which has room left. */
TEST(enough_of_every_axis_to_be_packed) {
    check_cases(2800, 25, (sizes){7, 1, 13, 13, .side = 0, .taps = 2}, (sizes){8, 2, 16, 16, 5, 3, 2, 2, 2});
    check_cases(2900, 5, (sizes){13, 1, 3, 33, .side = 8, .taps = 5}, (sizes){16, 1, 4, 40, 10, 7, 2, 3, 1});
    check_cases(2950, 5, (sizes){7, 1, 21, 65, .side = 3, .taps = 3}, (sizes){8, 1, 24, 72, 4, 3, 1, 1, 1});
}

TEST(a_channel_to_a_group) {
    check_cases(3000, 10, (sizes){1, 1, 1, 1, .side = 5}, (sizes){2, 12, 1, 2, 20, 3, 2, 1, 1});
}

/* On the CPU: several runs of channels, several tiles each way, more taps than a panel has, and more than a
 * window takes. */
static void check_depthwise(contents kind, uint64_t first) {
    check_cases_of(kind, first, 12, (sizes){0, 30, 1, 1, .side = 0}, (sizes){2, 70, 1, 1, 9, 4, 3, 3, 2});
    check_cases_of(kind, first + 100, 6, (sizes){1, 4, 1, 1, .side = 57, .taps = 2},
                   (sizes){2, 5, 1, 1, 120, 3, 2, 3, 2});
    check_cases_of(kind, first + 200, 6, (sizes){1, 4, 1, 1, .side = 12, .taps = 10},
                   (sizes){1, 6, 1, 1, 24, 12, 2, 6, 1});
    check_cases_of(kind, first + 400, 2, (sizes){1, 4, 1, 1, .side = 36, .taps = 31},
                   (sizes){1, 4, 1, 1, 38, 33, 1, 1, 1});
    check_cases_of(kind, first + 300, 2, (sizes){1, 520, 1, 1, .side = 3, .taps = 2},
                   (sizes){2, 530, 1, 1, 5, 3, 1, 1, 1});
}

TEST(depthwise_in_each_order_and_with_any_values) {
    for (contents kind = ORDINARY; kind <= NONFINITE; kind++)
        for (int is_last = 1; is_last >= 0; is_last--) {
            draws_channels_last = is_last;
            check_depthwise(kind, 23000 + 1000 * kind + 500 * (uint64_t)is_last);
        }
}

TEST(channels_last_with_padding_and_several_tiles) {
    draws_channels_last = true;
    check_cases(27000, 6, (sizes){1, 1, 13, 90, .side = 9, .taps = 2},
                (sizes){2, 1, 20, 110, 14, 3, 2, 2, 2});
    draws_channels_last = false;
}

/* The last block has channels to spare, and so may a thread. */
static void check_channels_last(contents kind, uint64_t first) {
    check_cases_of(kind, first, 20, (sizes){1, 8, 1, 1, .side = 1}, (sizes){2, 40, 1, 1, 9, 5, 3, 3, 2});
    check_cases_of(kind, first + 100, 5, (sizes){2, 36, 1, 1, .side = 13},
                   (sizes){3, 36, 1, 1, 16, 3, 1, 1, 1});
    check_cases_of(kind, first + 300, 60, (sizes){1, 8, 1, 1, .side = 1},
                   (sizes){2, 8, 1, 1, 16, 7, 1, 7, 1});
    check_cases_of(kind, first + 200, 10, (sizes){7, 1, 32, 32, .side = 2},
                   (sizes){8, 2, 40, 40, 4, 2, 2, 1, 1});
    check_cases_of(kind, first + 250, 10, (sizes){7, 1, 32, 32, .side = 2},
                   (sizes){9, 2, 40, 40, 5, 1, 2, 1, 1});
}

TEST(channels_last) {
    draws_channels_last = true;
    check_channels_last(ORDINARY, 3100);
    check_channels_last(NONFINITE, 3500);
    draws_channels_last = false;
}

TEST(channels_around_the_edge_of_each_tile) {
    static const int64_t edges[] = {4, 8, 16, 32, 64, 96, 128};
    for (uint64_t i = 0; i < 3 * COUNT_OF(edges); i++) {
        int64_t count = edges[i / 3] + (int64_t)(i % 3) - 1;
        check_cases(4000 + 100 * i, 4, (sizes){1, 1, count, 1, .side = 2},
                    (sizes){2, 1, count, 9, 6, 2, 2, 1, 1});
        check_cases(7000 + 100 * i, 4, (sizes){1, 1, 1, count, .side = 2},
                    (sizes){2, 1, 9, count, 6, 2, 2, 1, 1});
    }
}

TEST(several_tiles_each_way) {
    check_cases(10000, 5, (sizes){2, 1, 20, 60, .side = 8}, (sizes){2, 2, 70, 140, 12, 3, 1, 1, 1});
}

/* Sides of whole vectors, which may be loaded as such. */
TEST(round_sizes) {
    check_cases(11000, 10, (sizes){1, 1, 16, 16, .side = 8}, (sizes){3, 2, 16, 16, 8, 1, 1, 0, 1});
    check_cases(12000, 5, (sizes){1, 1, 8, 32, .side = 16, .taps = 3}, (sizes){2, 1, 8, 32, 16, 3, 2, 1, 1});
}

TEST(sums_long_enough_to_be_split) {
    check_cases(13000, 5, (sizes){3, 1, 1, 1, .side = 45}, (sizes){5, 2, 3, 5, 60, 3, 1, 1, 2});
    check_cases(14000, 3, (sizes){1, 1, 500, 1, .side = 3, .taps = 3}, (sizes){1, 1, 700, 4, 4, 3, 1, 1, 1});
    check_cases(15000, 3, (sizes){1, 1, 1, 500, .side = 3, .taps = 3}, (sizes){1, 1, 4, 700, 4, 3, 1, 1, 1});
}

/* A shape for each of the GPU's four algorithms, then several tiles, and split sums. */
static void check_every_route(contents kind, uint64_t first) {
    check_cases_of(kind, first, 40, (sizes){0}, (sizes){2, 3, 4, 4, 9, 4, 3, 3, 3});
    check_cases_of(kind, first + 200, 30, (sizes){1, 1, 5, 5, .side = 1},
                   (sizes){2, 2, 9, 9, 10, 4, 3, 3, 3});
    check_cases_of(kind, first + 400, 30, (sizes){1, 1, 1, 33, .side = 3, .taps = 2},
                   (sizes){2, 2, 4, 36, 14, 5, 2, 3, 1});
    check_cases_of(kind, first + 600, 20, (sizes){7, 1, 13, 13, .side = 2, .taps = 2},
                   (sizes){8, 2, 16, 16, 5, 3, 2, 2, 2});
    check_cases_of(kind, first + 800, 3, (sizes){2, 1, 97, 65, .side = 9},
                   (sizes){2, 1, 100, 70, 10, 2, 1, 1, 1});
    check_cases_of(kind, first + 900, 3, (sizes){3, 1, 1, 1, .side = 45},
                   (sizes){4, 1, 3, 6, 50, 3, 1, 1, 2});
    check_cases_of(kind, first + 950, 3, (sizes){1, 1, 1, 500, .side = 3, .taps = 3},
                   (sizes){1, 1, 6, 600, 4, 3, 1, 1, 1});
}

TEST(f64_keeps_its_digits_and_its_range) {
    check_every_route(FLOAT64, 20000);
}

TEST(an_inf_or_nan_reaches_only_the_sums_that_it_is_a_term_of) {
    check_every_route(NONFINITE, 21000);
}

TEST(a_request_gets_the_same_bits_in_a_batch_and_alone_on_one_thread) {
    harness alone = backend_under_test;
    alone.thread_pool = &(op_thread_pool){.threads = 1, .level = backend_under_test.thread_pool->level};
    for (int backward = 0; backward < 2; backward++) {
        dense_case *cases[6];
        for (size_t i = 0; i < 5; i++)
            cases[i] = i == 2 ? draw_case(ORDINARY, backward, (sizes){4, 1, 6, 8, .side = 40, .taps = 3},
                                          (sizes){4, 1, 6, 8, 44, 3, 1, 1, 1}, 16000)
                              : draw_case(ORDINARY, backward, (sizes){0}, (sizes){3, 2, 9, 9, 12, 3, 2, 2, 2},
                                          16001 + i);
        cases[5] = draw_case(ORDINARY, backward, (sizes){3, 34, 1, 1, .side = 30, .taps = 3},
                             (sizes){3, 40, 1, 1, 36, 3, 1, 1, 1}, 16010);
        dense_run(&backend_under_test, cases, COUNT_OF(cases));
        for (size_t i = 0; i < COUNT_OF(cases); i++) {
            check(cases[i], ORDINARY);
            dense_check_repeats(&alone, cases[i]);
            dense_close(cases[i]);
        }
    }
}

TEST(an_inf_or_nan_in_one_request_leaves_the_rest_of_its_batch_right) {
    dense_case *cases[12];
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        cases[i] =
            draw_case(i % 3 == 2 ? ORDINARY : NONFINITE, true, (sizes){1, 1, 1, 1, .side = 4, .taps = 2},
                      (sizes){1, 1, 6, 6, 8, 3, 2, 1, 1}, 22000 + i);
    dense_run(&backend_under_test, cases, COUNT_OF(cases));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        check(cases[i], ORDINARY);
        dense_close(cases[i]);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tiny_and_empty_sizes),
        cmocka_unit_test(strides_dilations_and_groups),
        cmocka_unit_test(few_channels_under_a_wide_strided_kernel),
        cmocka_unit_test(few_channels_under_a_tall_kernel_or_in_a_flat_image),
        cmocka_unit_test(enough_of_every_axis_to_be_packed),
        cmocka_unit_test(a_channel_to_a_group),
        cmocka_unit_test(depthwise_in_each_order_and_with_any_values),
        cmocka_unit_test(channels_last_with_padding_and_several_tiles),
        cmocka_unit_test(channels_last),
        cmocka_unit_test(channels_around_the_edge_of_each_tile),
        cmocka_unit_test(several_tiles_each_way),
        cmocka_unit_test(round_sizes),
        cmocka_unit_test(sums_long_enough_to_be_split),
        cmocka_unit_test(f64_keeps_its_digits_and_its_range),
        cmocka_unit_test(an_inf_or_nan_reaches_only_the_sums_that_it_is_a_term_of),
        cmocka_unit_test(a_request_gets_the_same_bits_in_a_batch_and_alone_on_one_thread),
        cmocka_unit_test(an_inf_or_nan_in_one_request_leaves_the_rest_of_its_batch_right),
    };
    return suite_run(argc, argv, tests, COUNT_OF(tests));
}
