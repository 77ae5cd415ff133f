/* Real daemons die under load behind a held socket. Every answer is checked, and the counts are printed. */
#include "tests/client/daemon.h"
#include "tests/client/supervisor.h"

#include <math.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { CLIENTS = 4, DEPTH = 6, PAIRS = 8, BOXES = 2 * PAIRS, FRAMES = 3, SYMBOLS = 4 };
enum { STICKY_ERROR = 0 }; /* in place of a signal */

typedef enum call_kind { INLINE, BY_REGION, IN_PLACE, KIND_COUNT } call_kind;

/* One call's part of a region. */
typedef struct workspace {
    float boxes[4 * BOXES], scores[BOXES], logits[FRAMES * SYMBOLS], loss;
    int32_t indices[BOXES];
} workspace;

typedef struct slot {
    call_kind kind;
    kiln_call *call;
    workspace *memory;
    int answers; /* since the latest death */
} slot;

typedef struct caller {
    kiln_client *client;
    kiln_region *host, *gpu;
    int gpu_file;
    slot slots[DEPTH], witness;
} caller;

typedef struct tally {
    int safe, in_place, in_place_failed;
} tally;

static kiln_client *connect_to(const supervisor *init) {
    kiln_options options = options_for(&init->place);
    kiln_client *client;
    assert_ok(kiln_connect(&options, &client));
    return client;
}

/* The mock GPU's handle names a file of this process. */
static workspace *map_mock_gpu_memory(caller *user) {
    size_t bytes = DEPTH * sizeof(workspace);
    user->gpu_file = memfd_create("mock-gpu", MFD_CLOEXEC);
    require(user->gpu_file >= 0 && ftruncate(user->gpu_file, (off_t)bytes) == 0);
    void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, user->gpu_file, 0);
    require(base != MAP_FAILED);
    int32_t handle[KILN_CUDA_HANDLE_BYTES / sizeof(int32_t)] = {0, getpid(), user->gpu_file};
    memcpy(handle, (char[]){'m', 'o', 'c', 'k'}, sizeof *handle);
    assert_ok(kiln_region_map_cuda(user->client, handle, "kiln-mock-gpu-00", base, &user->gpu));
    return base;
}

static void prepare(slot *job, kiln_client *client, call_kind kind, workspace *memory) {
    *job = (slot){.kind = kind, .memory = memory};
    workspace plain, *input = kind == INLINE ? &plain : memory;
    fill_pairs(input->boxes, input->scores, PAIRS);
    kiln_tensor boxes = kiln_tensor_of(input->boxes, KILN_F32, 2, (int64_t[]){BOXES, 4});
    kiln_tensor scores = floats(input->scores, BOXES), loss = floats(&memory->loss, 1);
    kiln_tensor indices = kiln_tensor_of(memory->indices, KILN_I32, 1, (int64_t[]){BOXES});
    kiln_tensor logits = kiln_tensor_of(memory->logits, KILN_F32, 3, (int64_t[]){1, FRAMES, SYMBOLS});
    kiln_tensor labels = kiln_tensor_of((int32_t[]){1}, KILN_I32, 2, (int64_t[]){1, 1});
    if (kind == IN_PLACE)
        assert_ok(kiln_ctc_loss_call(client, &logits, &labels, NULL, &loss, &logits, &job->call));
    else
        assert_ok(kiln_nms_call(client, &boxes, &scores, NULL, &job->call));
    if (kind == BY_REGION)
        kiln_set_output(job->call, "indices", &indices);
    kiln_call_set_context(job->call, job);
}

static void submit(slot *job) {
    memset(job->memory->logits, 0, sizeof job->memory->logits);
    memset(job->memory->indices, 0, sizeof job->memory->indices);
    job->memory->loss = 0;
    assert_ok(kiln_submit(job->call));
}

static void caller_open(caller *user, const supervisor *init, bool has_gpu) {
    *user = (caller){.client = connect_to(init)};
    assert_ok(kiln_region_create(user->client, (DEPTH + 1) * sizeof(workspace), &user->host));
    workspace *host = kiln_region_data(user->host), *gpu = has_gpu ? map_mock_gpu_memory(user) : host;
    for (int i = 0; i < DEPTH; i++)
        prepare(&user->slots[i], user->client, (call_kind)(i % KIND_COUNT),
                (i < KIND_COUNT ? host : gpu) + i);
    prepare(&user->witness, user->client, IN_PLACE, host + DEPTH);
}

static void caller_close(caller *user) {
    for (int i = 0; i < DEPTH; i++)
        kiln_call_free(user->slots[i].call);
    kiln_call_free(user->witness.call);
    kiln_close(user->client);
    if (user->gpu) {
        munmap(kiln_region_data(user->gpu), DEPTH * sizeof(workspace));
        close(user->gpu_file);
    }
    kiln_region_free(user->host);
    kiln_region_free(user->gpu);
}

/* False for a call in place that was given up, as it may be. */
static bool check_answer(const slot *job, tally *counts) {
    kiln_status status = kiln_wait(job->call, 0);
    if (job->kind != IN_PLACE) {
        const kiln_detections *kept;
        assert_ok(status);
        assert_ok(kiln_nms_result(job->call, &kept));
        assert_pairs_kept(kept, PAIRS);
        counts->safe++;
        return true;
    }
    counts->in_place++;
    if (status == KILN_DISCONNECTED || status == KILN_SHUTTING_DOWN || status == KILN_DEVICE) {
        counts->in_place_failed++;
        return false;
    }
    /* 6 of the 64 equally likely paths spell the label. A second run, on the gradient, would differ. */
    assert_ok(status);
    assert_all_near(&job->memory->loss, &(float){logf(64.0F / 6)}, 1);
    return true;
}

static void serve_callers(caller *users, tally *counts) {
    struct pollfd events[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        events[i] = (struct pollfd){kiln_fd(users[i].client), POLLIN, 0};
    poll(events, CLIENTS, 1);
    for (caller *user = users; user < users + CLIENTS; user++) {
        kiln_call *call;
        for (int turn = 0; turn < DEPTH && kiln_next(user->client, 0, &call) == KILN_OK; turn++) {
            slot *job = kiln_call_context(call);
            job->answers += check_answer(job, counts);
            if (job != &user->witness)
                submit(job);
        }
    }
}

static bool all_have_answers(const caller *users, int answers) {
    for (int i = 0; i < CLIENTS * DEPTH; i++)
        if (users[i / DEPTH].slots[i % DEPTH].answers < answers)
            return false;
    return true;
}

/* Until the daemon after that many deaths has answered each slot; the first answer may be an old one's. */
static void run_load(supervisor *init, caller *users, int deaths, int answers, tally *counts) {
    time_t deadline = time(NULL) + 4 * PATIENCE_MS / 1000;
    while (init->deaths < deaths || !all_have_answers(users, answers)) {
        require(time(NULL) < deadline && init->deaths <= deaths);
        for (int i = 0; init->deaths < deaths && i < CLIENTS * DEPTH; i++)
            users[i / DEPTH].slots[i % DEPTH].answers = 0;
        supervisor_tend(init);
        serve_callers(users, counts);
    }
}

/* Each caller's witness is a call in place that the daemon has been sent, and has not begun. */
static void strike(const supervisor *init, caller *users, int blow) {
    supervisor_freeze(init);
    for (caller *user = users; user < users + CLIENTS; user++)
        submit(&user->witness);
    if (blow == STICKY_ERROR)
        supervisor_inject(init, "fail");
    else
        require(kill(init->process, blow) == 0);
    require(kill(init->process, SIGCONT) == 0);
}

static void check_witness(const slot *witness, int blow) {
    kiln_status status = kiln_wait(witness->call, 0);
    if (blow == SIGTERM) {
        assert_true(status == KILN_OK || status == KILN_SHUTTING_DOWN);
    } else if (blow == SIGKILL) {
        assert_fails(status, KILN_DISCONNECTED, "its output overlaps an input");
        assert_true(witness->memory->loss == 0 && witness->memory->logits[0] == 0);
    } else {
        assert_true(status == KILN_DEVICE || status == KILN_SHUTTING_DOWN || status == KILN_DISCONNECTED);
    }
}

static void restart_under_load(const char *title, const char *program, int blow, int restarts, int answers) {
    supervisor init = supervisor_start(program, blow == STICKY_ERROR ? "cuda" : "cpu");
    caller users[CLIENTS];
    tally counts = {0};
    for (caller *user = users; user < users + CLIENTS; user++)
        caller_open(user, &init, blow == STICKY_ERROR);
    for (int i = 0; i < CLIENTS * DEPTH; i++)
        submit(&users[i / DEPTH].slots[i % DEPTH]);
    run_load(&init, users, 0, answers, &counts);
    for (int restart = 1; restart <= restarts; restart++) {
        strike(&init, users, blow);
        run_load(&init, users, restart, answers, &counts);
        for (const caller *user = users; user < users + CLIENTS; user++)
            check_witness(&user->witness, blow);
    }
    print_message(
        "%s: %d restarts; %d calls safe to resend, all answered rightly; %d calls in place, of which %d "
        "were given up and none ran twice\n",
        title, init.deaths, counts.safe, counts.in_place, counts.in_place_failed);
    for (caller *user = users; user < users + CLIENTS; user++)
        caller_close(user);
    supervisor_stop(&init);
}

static void sigterm_loses_no_call(void **state) {
    (void)state;
    restart_under_load("SIGTERM", KILND, SIGTERM, RESTARTS, 50);
}

static void sigkill_loses_no_call(void **state) {
    (void)state;
    restart_under_load("SIGKILL", KILND, SIGKILL, RESTARTS, 50);
}

static void a_client_past_the_limit_gets_in_when_another_leaves(void **state) {
    (void)state;
    socket_place place = socket_place_make();
    const char *const arguments[] = {
        KILND, "--socket",    place.path, "--backend", "cpu", "--max-connections",
        "1",   "--state-dir", "none",     NULL};
    real_daemon kilnd = {.process = spawn(arguments, STDOUT_FILENO)};
    kiln_options options = options_for(&place);
    options.connect_ms = PATIENCE_MS;
    kiln_client *first, *patient, *hasty;
    assert_ok(kiln_connect(&options, &first));
    assert_ok(kiln_connect(&options, &patient));
    options.reconnect_ms = 20;
    assert_ok(kiln_connect(&options, &hasty));

    kiln_call *waiting = submitted(patient, "info"), *refused = new_call(hasty, "info");
    assert_fails(kiln_run(refused), KILN_OVERLOADED, "max_connections");
    assert_int_equal(kiln_wait(waiting, 20), KILN_PENDING);
    kiln_close(hasty);
    kiln_close(first);
    assert_int_equal(result_int(waiting, "limits.max_connections"), 1);
    kiln_call_free(waiting);
    kiln_call_free(refused);
    kiln_close(patient);
    assert_int_equal(daemon_stop(&kilnd, SIGTERM), 0);
    socket_place_remove(&place);
}

#ifdef KILND_EMULATED
static void a_sticky_error_loses_no_call(void **state) {
    (void)state;
    restart_under_load("sticky error", KILND_EMULATED, STICKY_ERROR, 2, 2);
}

static void finish(supervisor *init, kiln_call *call) {
    time_t deadline = time(NULL) + 4 * PATIENCE_MS / 1000;
    while (kiln_wait(call, 1) == KILN_PENDING) {
        require(time(NULL) < deadline);
        supervisor_tend(init);
    }
}

static void a_poisonous_request_costs_two_daemons_and_no_other_call(void **state) {
    (void)state;
    enum { POISONOUS_BOXES = 20000 }; /* the mock fails on an inline tensor of over 256 KiB */
    static float zeros[4 * POISONOUS_BOXES];
    supervisor init = supervisor_start(KILND_EMULATED, "cuda");
    supervisor_inject(&init, "poison");
    caller user;
    caller_open(&user, &init, false);
    kiln_tensor boxes = kiln_tensor_of(zeros, KILN_F32, 2, (int64_t[]){POISONOUS_BOXES, 4});
    kiln_tensor scores = floats(zeros, POISONOUS_BOXES);
    kiln_nms_options options = KILN_NMS_OPTIONS_INIT;
    options.score_threshold = 0.5;
    kiln_call *poison;
    assert_ok(kiln_nms_call(user.client, &boxes, &scores, &options, &poison));
    assert_ok(kiln_submit(poison));
    submit(&user.slots[INLINE]);
    submit(&user.slots[BY_REGION]);

    finish(&init, poison);
    assert_fails(kiln_wait(poison, 0), KILN_DEVICE, "");
    tally counts = {0};
    /* The second round is surely served by the daemon that remains. */
    for (int round = 0; round < 2; round++) {
        for (slot *job = user.slots; job < user.slots + IN_PLACE; job++) {
            if (round > 0)
                submit(job);
            finish(&init, job->call);
            check_answer(job, &counts);
        }
    }
    print_message("poison: %d daemons lost; %d other calls answered rightly\n", init.deaths, counts.safe);
    assert_int_equal(init.deaths, 2);
    assert_true(WIFEXITED(init.last_status) && WEXITSTATUS(init.last_status) == 1);
    kiln_call_free(poison);
    caller_close(&user);
    supervisor_stop(&init);
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sigterm_loses_no_call),
        cmocka_unit_test(sigkill_loses_no_call),
        cmocka_unit_test(a_client_past_the_limit_gets_in_when_another_leaves),
#ifdef KILND_EMULATED
        cmocka_unit_test(a_sticky_error_loses_no_call),
        cmocka_unit_test(a_poisonous_request_costs_two_daemons_and_no_other_call),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
