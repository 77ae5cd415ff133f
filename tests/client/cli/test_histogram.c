/* The percentiles of kiln bench, against sorted samples. */
#include "client/cli/histogram.h"
#include "tests/support/testing.h"

enum { SAMPLES = 1024 };

static int compare(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

TEST(merged_quantiles_are_close_at_every_magnitude) {
    static histogram halves[2], unused, merged;
    uint64_t samples[SAMPLES], seed = 1;
    for (int i = 0; i < SAMPLES; i++) {
        samples[i] = 1 + (random_bits(&seed) >> (1 + random_below(&seed, 63)));
        histogram_add(&halves[i % 2], samples[i]);
    }
    histogram_merge(&merged, &halves[0]);
    histogram_merge(&merged, &unused);
    histogram_merge(&merged, &halves[1]);
    qsort(samples, SAMPLES, sizeof *samples, compare);

    assert_int_equal(merged.count, SAMPLES);
    assert_int_equal(histogram_quantile(&merged, 0), samples[0]);
    assert_int_equal(histogram_quantile(&merged, 1), samples[SAMPLES - 1]);
    for (int rank = 1; rank <= SAMPLES; rank++) {
        uint64_t exact = samples[rank - 1], slack = exact / 250;
        assert_in_range(histogram_quantile(&merged, (double)rank / SAMPLES), exact - slack, exact + slack);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(merged_quantiles_are_close_at_every_magnitude)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
