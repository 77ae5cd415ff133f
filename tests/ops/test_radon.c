/* Holds one backend of the Radon transforms to the plain reference, on seeded random requests. */
#include "tests/ops/dense.h"
#include "tests/ops/radon_reference.h"
#include "tests/ops/suite.h"

static const op *const methods[] = {[RADON_FORWARD] = &radon_op,
                                    [RADON_ADJOINT] = &backproject_op,
                                    [RADON_FBP] = &fbp_op,
                                    [RADON_FBP_ADJOINT] = &fbp_adjoint_op};

typedef struct sizes {
    int64_t images, height, width, angles, detectors;
} sizes;

static sizes draw_sizes(sizes least, sizes most, uint64_t *seed) {
    least.images += random_below(seed, most.images - least.images + 1);
    least.height += random_below(seed, most.height - least.height + 1);
    least.width += random_below(seed, most.width - least.width + 1);
    least.angles += random_below(seed, most.angles - least.angles + 1);
    least.detectors += random_below(seed, most.detectors - least.detectors + 1);
    return least;
}

static void set_real(dense_case *asked, int param, double value) {
    asked->job.args[param] = (op_arg){.present = true, .real = value};
}

static void set_integer(dense_case *asked, int param, int64_t value) {
    asked->job.args[param] = (op_arg){.present = true, .integer = value};
}

/* A parallel beam, with detectors as wide as pixels. */
static dense_case *plain_case(radon_kind kind, kiln_dtype dtype, sizes size, uint64_t *seed) {
    dense_case *asked = dense_open(methods[kind], *seed);
    bool forward = radon_takes_images(kind);
    layout input = {dtype,
                    3,
                    {size.images, forward ? size.height : size.angles, forward ? size.width : size.detectors},
                    {0}};
    dense_draw(asked, RADON_INPUT, input, 1, seed);
    dense_draw(asked, RADON_ANGLES, (layout){dense_draw_dtype(seed), 1, {size.angles}, {0}}, 7, seed);
    if (forward) {
        set_integer(asked, RADON_DETECTORS, size.detectors);
    } else {
        set_integer(asked, RADON_HEIGHT, size.height);
        set_integer(asked, RADON_WIDTH, size.width);
    }
    return asked;
}

/* The angles come in any order. Those of a short scan are even over 2 radians, and the others are uneven over
 * the whole period, and some are whole periods away. Two angles are always even, so they are opposite. */
static void draw_scan(dense_case *asked, int64_t count, double period, bool is_short, uint64_t *seed) {
    double *angles = test_memory((size_t)count, sizeof *angles);
    const double start = 7 * random_unit(seed);
    for (int64_t i = 0; i < count; i++) {
        int64_t other = random_below(seed, i + 1);
        double along = ((double)i + (is_short || count == 2 ? 0 : 0.5 * random_unit(seed))) / (double)count;
        angles[i] = angles[other];
        angles[other] = start + (is_short ? 2 * along : period * (along - (double)random_below(seed, 3)));
    }
    layout shape = {KILN_F64, 1, {count}, {1}};
    free(asked->stored[RADON_ANGLES]);
    free(asked->values[RADON_ANGLES]);
    asked->values[RADON_ANGLES] = angles;
    asked->stored[RADON_ANGLES] =
        memcpy(test_memory((size_t)count, sizeof *angles), angles, (size_t)count * sizeof *angles);
    asked->job.args[RADON_ANGLES].tensor = (op_tensor){shape, asked->stored[RADON_ANGLES]};
}

/* The reference has no weights for a complete scan whose axis is off centre. */
static bool has_short_scan(const dense_case *asked) {
    return asked->job.args[RADON_OFFSET].present;
}

static dense_case *draw_typed_case(radon_kind kind, kiln_dtype dtype, sizes least, sizes most,
                                   uint64_t number) {
    static const double spacings[] = {0.2, 0.5, 0.77, 1.3, 2, 5}, distances[] = {1.01, 1.5, 2, 5, 1000};
    uint64_t seed = number;
    sizes size = draw_sizes(least, most, &seed);
    dense_case *asked = plain_case(kind, dtype, size, &seed);
    asked->number = number;
    if (size.angles > 0 && one_in(&seed, 2))
        dense_set(asked, RADON_ANGLES, 0, M_PI / 2 * (double)random_below(&seed, 4));
    if (one_in(&seed, 2))
        set_real(asked, RADON_SPACING, RANDOM_PICK(&seed, spacings));
    if (one_in(&seed, 2)) {
        /* FBP magnifies what lies at the source without bound, and its rounding too. */
        double distance = fmax(RANDOM_PICK(&seed, distances), radon_filters(kind) ? 2 : 1);
        double source = distance * fmax(hypot((double)size.height, (double)size.width) / 2, 1);
        set_real(asked, RADON_SOURCE_DISTANCE, source);
        set_real(asked, RADON_DETECTOR_DISTANCE, source * (double)random_below(&seed, 3) / 2);
    }
    if (one_in(&seed, 2))
        set_real(asked, RADON_OFFSET, (double)size.detectors * (1.5 * random_unit(&seed) - 0.75));
    if (radon_filters(kind)) {
        set_integer(asked, kind == RADON_FBP ? RADON_FILTER : RADON_ADJOINT_FILTER,
                    random_below(&seed, RADON_NO_FILTER + 1));
        draw_scan(asked, size.angles, asked->job.args[RADON_SOURCE_DISTANCE].present ? 2 * M_PI : M_PI,
                  has_short_scan(asked), &seed);
    }
    return asked;
}

static dense_case *draw_case(radon_kind kind, sizes least, sizes most, uint64_t number) {
    uint64_t seed = ~number;
    return draw_typed_case(kind, dense_draw_dtype(&seed), least, most, number);
}

/* The error in a weight grows with the sides, as places are rounded; those of a sum's terms add at random. */
static double float32_slack(const radon_problem *problem) {
    double sides = 8.0 + problem->height + problem->width;
    double density = (problem->source > 0 ? 2 * problem->focal / problem->source : 1) / problem->spacing;
    if (radon_filters(problem->kind)) {
        double term =
            5e-7 * (problem->bins + sides * fmax(density, 1)) * density / (problem->angle_count + 1.0);
        double terms = problem->kind == RADON_FBP ? problem->angle_count + 1.0 : 4 * sides / fmin(density, 1);
        /* The ramp's taps have a norm of 0.29. */
        return term * sqrt(terms) / (problem->filter == RADON_NO_FILTER ? 0.29 : 1);
    }
    return 2e-7 * sides *
           sqrt(problem->kind == RADON_FORWARD ? sides : (problem->angle_count + 1.0) * fmax(density, 1));
}

/* Float64 has 29 more bits, of which the reference's own rounding takes a few. */
static double slack_for(const radon_problem *problem) {
    return float32_slack(problem) * (problem->image.dtype == KILN_F64 ? 0x1p-25 : 1);
}

static void check(const dense_case *asked) {
    const radon_problem problem = radon_problem_of(&asked->answered);
    double *due =
        test_memory((size_t)layout_elements(&asked->answered.outputs[0].tensor.layout), sizeof *due);
    radon_reference(&problem, asked->values[RADON_ANGLES], has_short_scan(asked), asked->values[RADON_INPUT],
                    due);
    dense_check(asked, 0, due, slack_for(&problem));
    free(due);
}

static void run_and_check(dense_case *asked) {
    dense_run(&backend_under_test, &asked, 1);
    check(asked);
    dense_close(asked);
}

static void check_cases(uint64_t first, long count, sizes least, sizes most) {
    for (uint64_t number = first; number < first + scaled(count); number++)
        for (radon_kind kind = RADON_FORWARD; kind <= RADON_FBP_ADJOINT; kind++)
            run_and_check(draw_case(kind, least, most, number));
}

TEST(tiny_and_empty_sizes) {
    check_cases(0, 100, (sizes){0}, (sizes){3, 4, 4, 3, 4});
}

TEST(every_count_of_images) {
    for (int64_t images = 1; images <= 20; images++)
        check_cases(1000 * (uint64_t)images, 5, (sizes){images, 1, 1, 1, 1}, (sizes){images, 20, 20, 10, 36});
}

TEST(several_tiles_each_way) {
    check_cases(30000, 15, (sizes){1, 30, 30, 15, 30}, (sizes){10, 70, 70, 40, 70});
}

/* A GPU projects such a batch in image groups, and backprojects it in squares of pixels. */
TEST(large_batches) {
    check_cases(35000, 40, (sizes){26, 0, 0, 0, 0}, (sizes){32, 14, 14, 10, 20});
    check_cases(36000, 10, (sizes){52, 17, 33, 9, 17}, (sizes){64, 24, 40, 12, 40});
}

/* A thread takes several packs of a parallel beam only where the images make hundreds of blocks. */
TEST(thousands_of_small_images) {
    static const int64_t images[] = {3100, 6200};
    for (uint64_t seed = 0; seed < 2 * COUNT_OF(images); seed++)
        run_and_check(plain_case(RADON_ADJOINT, seed < 2 ? KILN_F32 : KILN_F64,
                                 (sizes){images[seed % 2], 3, 4, 10, 6}, &(uint64_t){seed}));
}

TEST(float64_for_every_count_of_images) {
    for (int64_t images = 1; images <= 18; images++)
        for (radon_kind kind = RADON_FORWARD; kind <= RADON_FBP_ADJOINT; kind++)
            run_and_check(draw_typed_case(kind, KILN_F64, (sizes){images, 5, 5, 2, 5},
                                          (sizes){images, 36, 36, 10, 36}, 37000 + (uint64_t)images));
}

static double *results_of(dense_case *asked, int64_t *count) {
    dense_run(&backend_under_test, &asked, 1);
    assert_string_equal(asked->answered.err.message, "");
    const op_tensor *result = &asked->answered.outputs[0].tensor;
    *count = layout_elements(&result->layout);
    double *values = test_memory((size_t)*count, sizeof *values);
    for (int64_t i = 0; i < *count; i++)
        values[i] = load_double(result->data, result->layout.dtype, i);
    return values;
}

/* An impulse shows which weights are not 0. The angles lie on the axes, where a ray's second weight is. */
static void check_reach(radon_kind kind, kiln_dtype dtype, int64_t images, double spoiler, uint64_t seed) {
    const sizes size = {images, 7, 9, 2, 11};
    dense_case *asked = plain_case(kind, dtype, size, &seed);
    draw_scan(asked, size.angles, M_PI, true, &seed);
    for (int64_t i = 0; i < size.angles; i++)
        dense_set(asked, RADON_ANGLES, i, M_PI / 2 * (double)i);
    if (radon_filters(kind))
        set_integer(asked, kind == RADON_FBP ? RADON_FILTER : RADON_ADJOINT_FILTER, RADON_NO_FILTER);
    int64_t count;
    const int64_t place = radon_takes_images(kind) ? 3 * size.width + 4 : 5;
    double *before = results_of(asked, &count);
    dense_set(asked, RADON_INPUT, place, 1000);
    double *moved = results_of(asked, &count);
    dense_set(asked, RADON_INPUT, place, spoiler);
    double *spoilt = results_of(asked, &count);
    int64_t reached = 0;
    for (int64_t i = 0; i < count; i++) {
        const bool has_weight = moved[i] != before[i];
        reached += has_weight;
        assert_true(!has_weight      ? spoilt[i] == before[i]
                    : isnan(spoiler) ? isnan(spoilt[i])
                                     : spoilt[i] == spoiler);
    }
    assert_true(reached > 0);
    free(before);
    free(moved);
    free(spoilt);
    dense_close(asked);
}

TEST(an_inf_or_nan_reaches_only_what_has_a_weight) {
    static const kiln_dtype dtypes[] = {KILN_F16, KILN_F32, KILN_F64};
    static const int64_t images[] = {1, 12, 32};
    for (radon_kind kind = RADON_FORWARD; kind <= RADON_FBP_ADJOINT; kind++)
        for (size_t i = 0; i < COUNT_OF(dtypes) * COUNT_OF(images); i++)
            check_reach(kind, dtypes[i / 3], images[i % 3], i % 2 ? NAN : -INFINITY, i);
}

TEST(many_detectors) {
    check_cases(31000, 10, (sizes){1, 1, 200, 1, 257}, (sizes){9, 8, 400, 3, 600});
}

TEST(many_angles) {
    check_cases(32000, 5, (sizes){1, 1, 1, 257, 1}, (sizes){5, 9, 9, 600, 9});
}

TEST(more_images_than_the_cache_holds) {
    if (scaled(100) < 100)
        skip();
    check_cases(33000, 1, (sizes){70, 128, 128, 2, 100}, (sizes){75, 130, 130, 2, 130});
}

TEST(a_request_gets_the_same_bits_in_a_batch_and_alone_on_one_thread) {
    harness alone = backend_under_test;
    alone.thread_pool = &(op_thread_pool){.threads = 1, .level = backend_under_test.thread_pool->level};
    for (radon_kind kind = RADON_FORWARD; kind <= RADON_FBP_ADJOINT; kind++) {
        dense_case *cases[5];
        for (size_t i = 0; i < COUNT_OF(cases); i++)
            cases[i] = i == 2
                           ? draw_case(kind, (sizes){9, 40, 40, 33, 40}, (sizes){12, 50, 50, 40, 50}, 34000)
                           : draw_case(kind, (sizes){0}, (sizes){9, 20, 20, 9, 20}, 34001 + i);
        dense_run(&backend_under_test, cases, COUNT_OF(cases));
        for (size_t i = 0; i < COUNT_OF(cases); i++) {
            check(cases[i]);
            dense_check_repeats(&alone, cases[i]);
            dense_close(cases[i]);
        }
    }
}

TEST(a_bad_angle_fails_its_own_request) {
    for (radon_kind kind = RADON_FORWARD; kind <= RADON_FBP_ADJOINT; kind++) {
        uint64_t seed = 1;
        dense_case *cases[3];
        for (int64_t i = 0; i < 3; i++)
            cases[i] = plain_case(kind, KILN_F32, (sizes){i, 5, 6, 4, 7}, &seed);
        draw_scan(cases[2], 4, M_PI, false, &seed);
        dense_set(cases[0], RADON_ANGLES, 0, NAN);
        dense_set(cases[1], RADON_ANGLES, 3, -INFINITY);
        dense_run(&backend_under_test, cases, 3);
        assert_contains(cases[0]->answered.err.message, "angles[0]: found a value that is not finite");
        assert_contains(cases[1]->answered.err.message, "angles[3]: found a value that is not finite");
        check(cases[2]);
        for (int i = 0; i < 3; i++)
            dense_close(cases[i]);
    }
}

TEST(a_sum_past_f16_is_refused) {
    for (radon_kind kind = RADON_FORWARD; kind <= RADON_FBP_ADJOINT; kind++) {
        uint64_t seed = 2;
        dense_case *asked = plain_case(kind, KILN_F16, (sizes){1, 3, 3, 3, 3}, &seed);
        set_real(asked, RADON_SPACING, 0.1);
        for (int64_t i = 0; i < 9; i++)
            dense_set(asked, RADON_INPUT, i, 60000);
        dense_run(&backend_under_test, &asked, 1);
        assert_contains(asked->answered.err.message, "found a sum past 65504");
        dense_close(asked);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tiny_and_empty_sizes),
        cmocka_unit_test(every_count_of_images),
        cmocka_unit_test(several_tiles_each_way),
        cmocka_unit_test(large_batches),
        cmocka_unit_test(thousands_of_small_images),
        cmocka_unit_test(float64_for_every_count_of_images),
        cmocka_unit_test(an_inf_or_nan_reaches_only_what_has_a_weight),
        cmocka_unit_test(many_detectors),
        cmocka_unit_test(many_angles),
        cmocka_unit_test(more_images_than_the_cache_holds),
        cmocka_unit_test(a_request_gets_the_same_bits_in_a_batch_and_alone_on_one_thread),
        cmocka_unit_test(a_bad_angle_fails_its_own_request),
        cmocka_unit_test(a_sum_past_f16_is_refused),
    };
    return suite_run(argc, argv, tests, COUNT_OF(tests));
}
