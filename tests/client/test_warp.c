/* The functions of docs/api/warp.md against the real kilnd, on cases small enough to work out by hand.
 */
#include "tests/client/daemon.h"

#include "warp_page.inc"

#include <math.h>

static void ctc_takes_time_major_activations_and_flat_labels(void **state) {
    enum { FRAMES = 2, ITEMS = 3, SYMBOLS = 3, BLANK = 2, VALUES = FRAMES * ITEMS * SYMBOLS };
    /* Item 0 can only spell "0" in its one frame, item 1 only "1 0", and item 2 has no room for "1 1". */
    static const int labels[] = {0, 1, 0, 1, 1}, label_lengths[] = {1, 2, 2}, input_lengths[] = {1, 2, 2};
    static const float odds[VALUES] = {1, 2, 1, 1, 6, 1, 1, 1, 1, 9, 9, 9, 2, 1, 1, 1, 1, 1};
    static const float expected[VALUES] = {-0.75F, 0.5F, 0.25F, 0.125F, -0.25F, 0.125F, 0,    0,
                                           0,      0,    0,     0,      -0.5F,  0.25F,  0.25F};
    const float expected_costs[ITEMS] = {-logf(0.25F), -logf(0.75F * 0.5F), 0};
    real_daemon *kilnd = *state;
    kiln_region *region;
    assert_ok(kiln_region_create(kilnd->client, sizeof odds, &region));
    float *activations = kiln_region_data(region), plain[VALUES];
    for (int i = 0; i < VALUES; i++)
        activations[i] = logf(odds[i]);

    float *places[] = {NULL, plain, activations};
    for (int i = 0; i < 3; i++) {
        float costs[ITEMS] = {NAN, NAN, NAN};
        assert_ok(ctc_costs(kilnd->client, activations, places[i], labels, label_lengths, input_lengths,
                            SYMBOLS, ITEMS, costs, BLANK));
        assert_all_near(costs, expected_costs, ITEMS);
        if (places[i])
            assert_all_near(places[i], expected, VALUES);
    }
    kiln_region_free(region);
}

static void ctc_refuses_the_blank_as_a_label(void **state) {
    real_daemon *kilnd = *state;
    float activations[2] = {0}, cost = 0;
    const int zero = 0, one = 1;
    assert_fails(ctc_costs(kilnd->client, activations, NULL, &zero, &one, &one, 2, 1, &cost, 0),
                 KILN_BAD_ARGUMENT, "labels");
}

static void rnnt_takes_logits_or_log_probabilities(void **state) {
    enum {
        ITEMS = 2,
        FRAMES = 2,
        NODES = 2,
        SYMBOLS = 2,
        BLANK = 1,
        VALUES = ITEMS * FRAMES * NODES * SYMBOLS
    };
    /* Item 0 emits its label and then a blank in one frame, and item 1 a blank in each of two. */
    static const int labels[] = {0, -1}, label_lengths[] = {1, 0}, input_lengths[] = {1, 2};
    static const float chances[VALUES] = {0.25F, 0.75F, 0.5F, 0.5F, 1,    1,    1, 1,
                                          0.25F, 0.75F, 1,    1,    0.5F, 0.5F, 1, 1};
    static const float expected[2][VALUES] = {
        {-0.75F, 0.75F, 0.5F, -0.5F, 0, 0, 0, 0, 0.25F, -0.25F, 0, 0, 0.5F, -0.5F},
        {-1, 0, 0, -1, 0, 0, 0, 0, 0, -1, 0, 0, 0, -1}};
    const float expected_costs[ITEMS] = {-logf(0.25F * 0.5F), -logf(0.75F * 0.5F)};
    real_daemon *kilnd = *state;
    float activations[VALUES], gradients[VALUES], costs[ITEMS];
    for (int i = 0; i < VALUES; i++)
        activations[i] = logf(chances[i]);
    for (int normalized = 0; normalized < 2; normalized++) {
        assert_ok(rnnt_costs(kilnd->client, activations, gradients, labels, label_lengths, input_lengths,
                             SYMBOLS, ITEMS, costs, BLANK, FRAMES, NODES, normalized));
        assert_all_near(costs, expected_costs, ITEMS);
        assert_all_near(gradients, expected[normalized], VALUES);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DAEMON_TEST(ctc_takes_time_major_activations_and_flat_labels),
        DAEMON_TEST(ctc_refuses_the_blank_as_a_label),
        DAEMON_TEST(rnnt_takes_logits_or_log_probabilities),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
