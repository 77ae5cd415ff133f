#include "proto/layout.h"
#include "tests/support/testing.h"

#include <string.h>

enum { FIELD_BYTES = 4096 };

static layout random_layout(uint64_t *seed) {
    layout tensor = {.dtype = (kiln_dtype)random_below(seed, DTYPE_COUNT),
                     .rank = 1 + (int)random_below(seed, 3)};
    for (int axis = 0; axis < tensor.rank; axis++) {
        tensor.shape[axis] = random_below(seed, 5);
        tensor.strides[axis] = random_below(seed, 13);
    }
    return tensor;
}

static size_t offset_of(const layout *tensor, int64_t element) {
    int64_t place = 0;
    for (int axis = 0; axis < tensor->rank; element /= tensor->shape[axis++])
        place += element % tensor->shape[axis] * tensor->strides[axis];
    return (size_t)place * dtype_size(tensor->dtype);
}

/* Adds one to every byte of every element, and returns the greatest count. */
static int paint(const layout *tensor, uint64_t offset, uint8_t *field) {
    int most = 0;
    size_t size = dtype_size(tensor->dtype);
    for (int64_t element = 0; element < layout_elements(tensor); element++) {
        for (size_t byte = 0; byte < size; byte++) {
            int count = ++field[offset + offset_of(tensor, element) + byte];
            most = count > most ? count : most;
        }
    }
    return most;
}

TEST(no_overlap_is_missed) {
    for (uint64_t number = 0; number < 30000; number++) {
        uint64_t seed = number, a_offset = 8 * (uint64_t)random_below(&seed, 8),
                 b_offset = 8 * (uint64_t)random_below(&seed, 8);
        layout a = random_layout(&seed), b = random_layout(&seed);
        uint8_t in_a[FIELD_BYTES] = {0}, in_b[FIELD_BYTES] = {0};
        if (paint(&a, a_offset, in_a) > 1)
            assert_true(layout_overlaps_itself(&a));
        paint(&b, b_offset, in_b);
        bool shared = false;
        for (size_t byte = 0; byte < FIELD_BYTES; byte++)
            shared |= in_a[byte] && in_b[byte];
        if (shared)
            assert_true(layouts_overlap(&a, a_offset, &b, b_offset));
    }
}

TEST(a_copy_writes_every_element_and_nothing_else) {
    uint8_t source[FIELD_BYTES];
    for (size_t byte = 0; byte < FIELD_BYTES; byte++)
        source[byte] = (uint8_t)(byte % 251 + 1);
    for (uint64_t number = 0; number < 10000; number++) {
        uint64_t seed = number;
        layout to = random_layout(&seed), from = to;
        for (int axis = 0; axis < to.rank; axis++)
            from.strides[axis] = random_below(&seed, 2) ? to.strides[axis] : random_below(&seed, 13);
        if (layout_overlaps_itself(&to))
            continue;
        uint8_t found[FIELD_BYTES] = {0}, expected[FIELD_BYTES] = {0};
        size_t size = dtype_size(to.dtype);
        for (int64_t element = 0; element < layout_elements(&to); element++)
            memcpy(expected + offset_of(&to, element), source + offset_of(&from, element), size);
        layout_copy(&to, size, found, to.strides, source, from.strides);
        assert_memory_equal(found, expected, FIELD_BYTES);
    }
}

TEST(columns_of_one_table_are_apart) {
    layout boxes = {KILN_F32, 2, {100, 4}, {6, 1}}, column = {KILN_I32, 1, {100}, {6}};
    assert_false(layout_overlaps_itself(&boxes));
    assert_false(layouts_overlap(&boxes, 0, &column, 16));
    assert_false(layouts_overlap(&column, 20, &column, 16));
    assert_true(layouts_overlap(&boxes, 0, &column, 12));
}

TEST(sizes_near_2_to_the_63_are_refused) {
    const layout hostile[] = {
        {KILN_F32, 1, {INT64_MAX}, {1}},
        {KILN_F32, 1, {2}, {INT64_MAX}},
        {KILN_F64, 1, {2}, {INT64_C(1) << 61}},
        {KILN_F16, 2, {INT64_C(1) << 32, INT64_C(1) << 32}, {0, 0}},
        {KILN_F16, 3, {0, INT64_C(1) << 40, INT64_C(1) << 40}, {0, 0, 0}},
        {KILN_F16, 4, {2, 2, 2, 2}, {INT64_C(1) << 62, INT64_C(1) << 62, INT64_C(1) << 62, INT64_C(1) << 62}},
    };
    uint64_t bytes;
    for (size_t i = 0; i < COUNT_OF(hostile); i++)
        assert_false(layout_span(&hostile[i], &bytes));
    assert_true(layout_span(&(layout){KILN_F16, 2, {3, 4}, {10, 2}}, &bytes));
    assert_int_equal(bytes, 54);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_overlap_is_missed),
        cmocka_unit_test(a_copy_writes_every_element_and_nothing_else),
        cmocka_unit_test(columns_of_one_table_are_apart),
        cmocka_unit_test(sizes_near_2_to_the_63_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
