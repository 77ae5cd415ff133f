#include "tests/client/daemon.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

pid_t spawn(const char *const *arguments, int output) {
    pid_t child = fork();
    require(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(output, STDOUT_FILENO);
        execv(arguments[0], (char *const *)arguments);
        _exit(127);
    }
    return child;
}

void daemon_start(real_daemon *kilnd) {
    const char *const arguments[] = {KILND,       "--socket",    kilnd->place.path,
                                     "--backend", "cpu",         "--max-message-bytes",
                                     "1048576",   "--state-dir", "none",
                                     NULL};
    kilnd->process = spawn(arguments, STDOUT_FILENO);
}

int daemon_stop(real_daemon *kilnd, int signal_number) {
    int status;
    require(kilnd->process > 0 && kill(kilnd->process, signal_number) == 0);
    require(waitpid(kilnd->process, &status, 0) == kilnd->process);
    kilnd->process = 0;
    return status;
}

int daemon_set_up(void **state) {
    real_daemon *kilnd = malloc(sizeof *kilnd);
    require(kilnd);
    *kilnd = (real_daemon){.place = socket_place_make()};
    *state = kilnd;
    daemon_start(kilnd);
    kiln_options options = options_for(&kilnd->place);
    options.connect_ms = PATIENCE_MS;
    assert_ok(kiln_connect(&options, &kilnd->client));
    return 0;
}

int daemon_tear_down(void **state) {
    real_daemon *kilnd = *state;
    kiln_close(kilnd->client);
    int status = daemon_stop(kilnd, SIGTERM);
    socket_place_remove(&kilnd->place);
    free(kilnd);
    assert_int_equal(status, 0);
    return 0;
}

void fill_pairs(float *boxes, float *scores, int64_t pairs) {
    enum { PAIRS_IN_A_ROW = 100, SIDE = 10 };
    for (int64_t box = 0; box < 2 * pairs; box++) {
        int64_t pair = box / 2, second = box % 2;
        int64_t x = pair % PAIRS_IN_A_ROW * 2 * SIDE + second, y = pair / PAIRS_IN_A_ROW * 2 * SIDE;
        const int64_t corners[] = {x, y, x + SIDE, y + SIDE};
        for (int i = 0; i < 4; i++)
            boxes[4 * box + i] = (float)corners[i];
        scores[box] = (float)(2 * (pairs - pair) + second);
    }
}

void assert_pairs_kept(const kiln_detections *kept, int64_t pairs) {
    require(kept);
    assert_int_equal(kept->images, 1);
    assert_int_equal(kept->counts[0], pairs);
    for (int64_t pair = 0; pair < pairs; pair++)
        assert_int_equal(kept->indices[pair], 2 * pair + 1);
}
