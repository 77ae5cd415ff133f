/* Where the router sends simulated traffic, and what that costs. */
#include "server/sched/router.h"
#include "tests/support/testing.h"

typedef struct simulation {
    router routes;
    route_query call;
    double total_us;
    bool in_virtual_machine;
    double second_delay_us;
    backend latest;
    uint64_t changed_ns, since_change;
} simulation;

static double reviewed_us[BACKEND_COUNT];

static void change_data(double cpu_estimate, double gpu_estimate) {
    reviewed_us[BACKEND_CPU] = cpu_estimate;
    reviewed_us[BACKEND_CUDA] = gpu_estimate;
}

static simulation *simulate(double cpu_estimate, double gpu_estimate) {
    static const op method = {0};
    static simulation world;
    world = (simulation){.routes.launch_us = {3, 45}, .call.estimate_us = {cpu_estimate, gpu_estimate}};
    world.call.op = &method;
    change_data(cpu_estimate, gpu_estimate);
    return &world;
}

/* Under KVM, the requests of the first 3 ms after a change are slow, except for the second one. */
static double delay_from_waking(simulation *world, backend where) {
    if (where != world->latest) {
        world->latest = where;
        world->changed_ns = world->call.start_ns;
        world->since_change = 0;
    }
    if (++world->since_change == 2)
        return world->second_delay_us;
    bool is_waking = world->call.start_ns < world->changed_ns + 3000000;
    return !is_waking || !world->in_virtual_machine ? 0 : where == BACKEND_CPU ? 45 : 135;
}

/* Returns how many of the requests went to the GPU. */
static int send_requests(simulation *world, int count, double cpu_us, double gpu_us, double gap_us) {
    int on_gpu = 0;
    world->total_us = 0;
    for (int i = 0; i < count; i++) {
        backend where = router_choose(&world->routes, &world->call);
        double latency = (where == BACKEND_CPU ? cpu_us : gpu_us) + delay_from_waking(world, where);
        router_observe(&world->routes, &world->call, where, latency, reviewed_us);
        world->call.start_ns += (uint64_t)((latency + gap_us) * 1e3);
        world->total_us += latency;
        on_gpu += where == BACKEND_CUDA;
    }
    return on_gpu;
}

TEST(a_clear_loser_is_never_tried) {
    assert_int_equal(send_requests(simulate(5000, 200), 10000, 5000, 250, 0), 10000);
}

TEST(a_wrong_estimate_is_found_out) {
    simulation *world = simulate(200, 40);
    send_requests(world, 100, 60, 90, 0);
    assert_in_range(send_requests(world, 10000, 60, 90, 0), 1, 100);
}

TEST(a_busy_gpu_loses_its_traffic_at_once_and_costs_little_after) {
    simulation *world = simulate(200, 40);
    assert_in_range(send_requests(world, 5000, 200, 80, 0), 4950, 5000);
    assert_in_range(send_requests(world, 20, 200, 2000, 0), 1, 2);
    send_requests(world, 5000, 200, 2000, 0);
    assert_true(world->total_us < 1.05 * 200 * 5000);
}

TEST(a_gpu_that_is_free_again_wins_slow_traffic_back) {
    simulation *world = simulate(200, 40);
    send_requests(world, 50000, 200, 2000, 0);
    send_requests(world, 200, 200, 80, 33000);
    assert_in_range(send_requests(world, 100, 200, 80, 33000), 90, 100);
}

TEST(one_stall_changes_nothing) {
    simulation *world = simulate(200, 40);
    send_requests(world, 1, 200, 50000, 0);
    assert_int_equal(send_requests(world, 10, 200, 80, 0), 10);
}

TEST(brief_spells_of_slowness_do_not_swap_close_backends) {
    simulation *world = simulate(200, 40);
    int on_gpu = 0;
    for (int spell = 0; spell < 200; spell++)
        on_gpu += send_requests(world, 47, 115, 100, 0) + send_requests(world, 3, 115, 130, 0);
    assert_in_range(on_gpu, 9900, 10000);
}

TEST(a_small_lead_that_lasts_wins) {
    simulation *world = simulate(200, 40);
    send_requests(world, 1000, 115, 100, 0);
    send_requests(world, 200, 115, 125, 0);
    assert_in_range(send_requests(world, 1000, 115, 125, 0), 1, 50);
}

TEST(a_backend_is_not_judged_while_it_wakes) {
    simulation *world = simulate(200, 40);
    send_requests(world, ROUTE_SAMPLES, 100, 85, 0);
    world->in_virtual_machine = true;
    assert_in_range(send_requests(world, 2000, 100, 85, 0), 1980, 2000);
}

TEST(a_low_estimate_is_put_down_to_waking_for_a_few_milliseconds_only) {
    simulation *world = simulate(70, 5);
    send_requests(world, 50, 70, 120, 0);
    assert_in_range(send_requests(world, 10, 70, 120, 0), 0, ROUTE_SAMPLES);
}

TEST(a_probe_outlasts_the_waking_of_a_backend_that_may_win) {
    simulation *world = simulate(200, 40);
    send_requests(world, 5000, 100, 85, 0);
    world->in_virtual_machine = true;
    send_requests(world, 2000, 100, 250, 0);
    assert_in_range(send_requests(world, 5000, 100, 250, 0), 1, 25);
    send_requests(world, 2000, 100, 85, 0);
    assert_in_range(send_requests(world, 5000, 100, 85, 0), 4950, 5000);
}

static simulation *never_quick_while_waking(void) {
    simulation *world = simulate(200, 40);
    world->in_virtual_machine = true;
    world->second_delay_us = 25;
    return world;
}

TEST(a_backend_that_is_never_quick_while_it_wakes_still_wins) {
    simulation *world = never_quick_while_waking();
    send_requests(world, 500, 100, 85, 0);
    assert_in_range(send_requests(world, 2000, 100, 85, 0), 1980, 2000);
}

TEST(a_backend_that_has_lost_a_long_probe_gets_few_more_and_can_win_one) {
    simulation *world = never_quick_while_waking();
    send_requests(world, 1000, 100, 130, 0);
    assert_in_range(send_requests(world, 20000, 100, 130, 0), 1, 600);
    send_requests(world, 4000, 100, 85, 0);
    assert_in_range(send_requests(world, 5000, 100, 85, 0), 4950, 5000);
}

TEST(a_backend_that_lost_by_chance_wins_back_against_its_estimate) {
    simulation *world = never_quick_while_waking();
    world->second_delay_us = 15;
    send_requests(world, 2000, 100, 130, 0);
    send_requests(world, 5000, 160, 110, 0);
    send_requests(world, 5000, 100, 110, 0);
    assert_in_range(send_requests(world, 20000, 100, 110, 0), 1, 700);
}

TEST(queueing_is_not_put_down_to_waking) {
    simulation *world = simulate(200, 40);
    send_requests(world, ROUTE_SAMPLES, 100, 85, 0);
    route_query calls[2] = {world->call, world->call};
    backend places[2] = {router_choose(&world->routes, &calls[0])};
    int on_gpu = 0;
    for (int i = 1; i <= 20; i++) {
        int older = 1 - i % 2;
        calls[i % 2].start_ns += (uint64_t)i * 1000;
        on_gpu += (places[i % 2] = router_choose(&world->routes, &calls[i % 2])) == BACKEND_CUDA;
        router_observe(&world->routes, &calls[older], places[older], places[older] == BACKEND_CPU ? 100 : 280,
                       reviewed_us);
    }
    assert_in_range(on_gpu, 1, 8);
}

TEST(a_few_quick_answers_do_not_win_a_slow_gpu_its_traffic_back) {
    simulation *world = simulate(200, 40);
    send_requests(world, 2000, 100, 85, 0);
    int on_gpu = 0;
    for (uint32_t i = 0, chance = 1; i < 50000; i++) {
        chance = chance * 1664525 + 1013904223;
        on_gpu += send_requests(world, 1, 100, chance < UINT32_MAX / 3 ? 85 : 280, 0);
    }
    assert_in_range(on_gpu, 1, 5000);
}

TEST(missed_deadlines_count_against_a_backend_and_early_cancels_do_not) {
    simulation *world = simulate(200, 40);
    for (int i = 0; i < ROUTE_SAMPLES; i++)
        router_observe_stopped(&world->routes, &world->call, BACKEND_CPU, 1, false);
    assert_int_equal(router_choose(&world->routes, &world->call), BACKEND_CUDA);
    for (int i = 0; i < 2; i++)
        router_observe_stopped(&world->routes, &world->call, BACKEND_CUDA, 150, true);
    assert_int_equal(router_choose(&world->routes, &world->call), BACKEND_CPU);
}

TEST(sizes_are_judged_apart) {
    simulation *world = simulate(200, 40);
    send_requests(world, 10, 200, 2000, 0);
    world->call.estimate_us[BACKEND_CPU] = 50000;
    world->call.estimate_us[BACKEND_CUDA] = 900;
    change_data(50000, 900);
    assert_int_equal(send_requests(world, 10, 50000, 3000, 0), 10);
}

TEST(heavy_data_is_not_taken_for_a_busy_gpu) {
    simulation *world = simulate(200, 40);
    send_requests(world, 1000, 200, 85, 0);
    change_data(100000, 2000);
    assert_int_equal(send_requests(world, 100, 170000, 3000, 0), 100);
}

static int send_heavy(simulation *world) {
    change_data(100000, 2000);
    return send_requests(world, 1, 170000, 3000, 0);
}

static int send_light(simulation *world, int count) {
    change_data(40, 35);
    return send_requests(world, count, 45, 85, 0);
}

TEST(light_data_moves_to_the_cpu_but_not_between_heavy_requests) {
    simulation *world = simulate(2000, 40);
    int heavy_on_gpu = 0;
    for (int round = 0; round < 20; round++) {
        heavy_on_gpu += send_heavy(world);
        send_light(world, 10);
    }
    assert_in_range(heavy_on_gpu, 19, 20);
    send_light(world, 5000);
    assert_in_range(send_light(world, 1000), 0, 20);
}

/* Sends one heavy request, and then light ones. Returns how many of the light ones went to the GPU. */
static int send_burst(simulation *world, int light_ones) {
    send_heavy(world);
    double heavy_us = world->total_us;
    int on_gpu = send_light(world, light_ones);
    world->total_us += heavy_us;
    return on_gpu;
}

/* The second heavy request loses 167 ms on the CPU, which is 40 us for each of 4,175 light ones. */
static simulation *surprise_the_cpu(void) {
    simulation *world = simulate(2000, 40);
    send_burst(world, 200);
    send_burst(world, 200);
    return world;
}

TEST(rare_heavy_requests_that_take_most_of_the_time_keep_the_gpu) {
    simulation *world = surprise_the_cpu();
    for (int burst = 0; burst < 50; burst++) {
        send_burst(world, 999);
        assert_true(world->total_us < 1.2 * (3000 + 999 * 85));
    }
}

TEST(heavy_requests_too_rare_to_pay_for_the_gpu_leave_most_light_ones_on_the_cpu) {
    simulation *world = simulate(2000, 40);
    for (int burst = 0; burst < 5; burst++)
        assert_in_range(send_burst(world, 10000), 1, 3000);
}

TEST(savings_from_long_ago_do_not_excuse_heavy_requests) {
    simulation *world = simulate(2000, 40);
    send_burst(world, 100000);
    send_burst(world, 200);
    assert_in_range(send_burst(world, 200), 200 - ROUTE_SAMPLES, 200);
}

TEST(light_requests_alone_lose_no_more_on_the_gpu_than_a_heavy_one_did_on_the_cpu) {
    assert_in_range(send_light(surprise_the_cpu(), 20000), 1, 167000 / (85 - 45));
}

TEST(a_busy_gpu_loses_no_more_than_a_heavy_request_did_on_the_cpu) {
    simulation *world = surprise_the_cpu();
    send_requests(world, 2000, 45, 2500, 0);
    assert_true(world->total_us < 2000 * 45 + 167000);
}

TEST(requests_that_time_out_on_the_gpu_move_to_the_cpu_even_after_heavy_data) {
    simulation *world = surprise_the_cpu();
    for (int i = 0; i < 20; i++)
        router_observe_stopped(&world->routes, &world->call, BACKEND_CUDA, 2000, true);
    assert_int_equal(router_choose(&world->routes, &world->call), BACKEND_CPU);
}

TEST(a_stall_on_the_cpu_is_not_taken_for_heavy_data) {
    simulation *world = simulate(200, 40);
    send_requests(world, 100, 200, 210, 0);
    send_requests(world, 1, 50000, 210, 0);
    assert_in_range(send_requests(world, 20, 200, 210, 0), 0, ROUTE_SAMPLES);
}

TEST(a_choice_by_shape_counts_the_threads_for_long_work_only) {
    simulation *world = simulate(3200, 600);
    world->routes.threads = 2;
    assert_int_equal(router_choose_by_shape(&world->routes, &world->call), BACKEND_CUDA);
    world->routes.threads = 16;
    assert_int_equal(router_choose_by_shape(&world->routes, &world->call), BACKEND_CPU);
    world->call.estimate_us[BACKEND_CPU] = 300;
    world->call.estimate_us[BACKEND_CUDA] = 30;
    assert_int_equal(router_choose_by_shape(&world->routes, &world->call), BACKEND_CUDA);
    world->call.estimate_us[BACKEND_CPU] = 60;
    assert_int_equal(router_choose_by_shape(&world->routes, &world->call), BACKEND_CPU);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_clear_loser_is_never_tried),
        cmocka_unit_test(a_wrong_estimate_is_found_out),
        cmocka_unit_test(a_busy_gpu_loses_its_traffic_at_once_and_costs_little_after),
        cmocka_unit_test(a_gpu_that_is_free_again_wins_slow_traffic_back),
        cmocka_unit_test(one_stall_changes_nothing),
        cmocka_unit_test(brief_spells_of_slowness_do_not_swap_close_backends),
        cmocka_unit_test(a_small_lead_that_lasts_wins),
        cmocka_unit_test(a_backend_is_not_judged_while_it_wakes),
        cmocka_unit_test(a_low_estimate_is_put_down_to_waking_for_a_few_milliseconds_only),
        cmocka_unit_test(a_probe_outlasts_the_waking_of_a_backend_that_may_win),
        cmocka_unit_test(a_backend_that_is_never_quick_while_it_wakes_still_wins),
        cmocka_unit_test(a_backend_that_has_lost_a_long_probe_gets_few_more_and_can_win_one),
        cmocka_unit_test(a_backend_that_lost_by_chance_wins_back_against_its_estimate),
        cmocka_unit_test(queueing_is_not_put_down_to_waking),
        cmocka_unit_test(a_few_quick_answers_do_not_win_a_slow_gpu_its_traffic_back),
        cmocka_unit_test(missed_deadlines_count_against_a_backend_and_early_cancels_do_not),
        cmocka_unit_test(sizes_are_judged_apart),
        cmocka_unit_test(heavy_data_is_not_taken_for_a_busy_gpu),
        cmocka_unit_test(light_data_moves_to_the_cpu_but_not_between_heavy_requests),
        cmocka_unit_test(rare_heavy_requests_that_take_most_of_the_time_keep_the_gpu),
        cmocka_unit_test(heavy_requests_too_rare_to_pay_for_the_gpu_leave_most_light_ones_on_the_cpu),
        cmocka_unit_test(savings_from_long_ago_do_not_excuse_heavy_requests),
        cmocka_unit_test(light_requests_alone_lose_no_more_on_the_gpu_than_a_heavy_one_did_on_the_cpu),
        cmocka_unit_test(a_busy_gpu_loses_no_more_than_a_heavy_request_did_on_the_cpu),
        cmocka_unit_test(requests_that_time_out_on_the_gpu_move_to_the_cpu_even_after_heavy_data),
        cmocka_unit_test(a_stall_on_the_cpu_is_not_taken_for_heavy_data),
        cmocka_unit_test(a_choice_by_shape_counts_the_threads_for_long_work_only),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
