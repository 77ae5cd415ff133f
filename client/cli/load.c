#include "client/cli/load.h"

#include "proto/clock.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CLEAR_LINE "\r\033[K"

enum { TICK_MS = 100 };

static atomic_bool interrupted;

static void on_signal(int number) {
    (void)number;
    atomic_store(&interrupted, true);
}

static void catch_signals(void) {
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static void show_progress(const load *generator, const load_phase *phase, int64_t elapsed_ns) {
    uint64_t replies = 0;
    for (size_t i = 0; i < generator->client_count; i++)
        replies += atomic_load_explicit(&generator->clients[i].replies, memory_order_relaxed);
    double done =
        fmax((double)elapsed_ns / (double)phase->duration_ns, (double)replies / (double)phase->requests);
    fprintf(stderr, CLEAR_LINE "%s: %3.0f%%, %" PRIu64 " replies, %.0f a second", phase->name,
            100 * fmin(done, 1), replies, (double)replies * 1e9 / (double)elapsed_ns);
}

static bool joined_within_tick(pthread_t thread) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    int64_t nanoseconds = until.tv_nsec + TICK_MS * MILLISECOND_NS;
    until = (struct timespec){until.tv_sec + nanoseconds / SECOND_NS, nanoseconds % SECOND_NS};
    return pthread_timedjoin_np(thread, NULL, &until) == 0;
}

static void await_threads(const load *generator, const load_phase *phase, size_t count, int64_t started_ns) {
    bool on_terminal = isatty(STDERR_FILENO);
    for (const load_client *running = generator->clients; running < generator->clients + count; running++) {
        while (!joined_within_tick(running->thread)) {
            if (atomic_load(&interrupted))
                atomic_store(&running->control->abandoned, true);
            else if (on_terminal)
                show_progress(generator, phase, (int64_t)now_ns() - started_ns);
        }
    }
    if (on_terminal)
        fputs(CLEAR_LINE, stderr);
}

static outcome run_threads(const load *generator, const load_phase *phase, load_control *control,
                           int64_t started_ns) {
    size_t count = 0;
    int refusal = 0;
    for (; count < generator->client_count; count++) {
        load_client *client = &generator->clients[count];
        atomic_store(&client->replies, 0);
        memset(&client->latency_ns, 0, sizeof client->latency_ns);
        client->control = control;
        refusal = pthread_create(&client->thread, NULL, load_client_drive, client);
        if (refusal) {
            atomic_store(&control->abandoned, true);
            break;
        }
    }
    await_threads(generator, phase, count, started_ns);
    return refusal ? FAILURE("thread %zu cannot start: %s; lower --clients", count + 1, strerror(refusal))
                   : SUCCEEDED;
}

static outcome gather(const load *generator, int64_t started_ns, load_stats *stats) {
    memset(stats, 0, sizeof *stats);
    for (size_t i = 0; i < generator->client_count; i++) {
        const load_client *client = &generator->clients[i];
        if (client->answer_differed)
            return FAILURE("a reply to client %zu differs from the first reply to the same request; "
                           "that is a fault in the daemon",
                           i + 1);
        if (client->failure.code != KILN_OK) {
            complain_of_call(client->failure.code, client->failure.message);
            return FAILED;
        }
        histogram_merge(&stats->latency_ns, &client->latency_ns);
        if (client->ended_ns - started_ns > stats->elapsed_ns)
            stats->elapsed_ns = client->ended_ns - started_ns;
    }
    return atomic_load(&interrupted) ? INTERRUPTED : SUCCEEDED;
}

outcome load_run(const load *generator, const load_phase *phase, load_stats *stats) {
    load_control control = {.expected = generator->first.result.data,
                            .timeout_ns = generator->timeout_ms * MILLISECOND_NS,
                            .requests_left = phase->requests};
    catch_signals();

    int64_t started_ns = (int64_t)now_ns();
    control.submit_until_ns =
        phase->duration_ns == LOAD_UNLIMITED ? INT64_MAX : started_ns + phase->duration_ns;
    outcome status = run_threads(generator, phase, &control, started_ns);
    return status == SUCCEEDED ? gather(generator, started_ns, stats) : status;
}
