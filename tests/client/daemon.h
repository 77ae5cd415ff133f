/* The real kilnd, on a private socket, with a limit on messages that is cheap to pass. */
#ifndef KILN_TESTS_CLIENT_DAEMON_H
#define KILN_TESTS_CLIENT_DAEMON_H

#include "tests/client/harness.h"

#include <sys/types.h>

typedef struct real_daemon {
    socket_place place;
    pid_t process;
    kiln_client *client;
} real_daemon;

#define DAEMON_TEST(test) cmocka_unit_test_setup_teardown(test, daemon_set_up, daemon_tear_down)
int daemon_set_up(void **state);
int daemon_tear_down(void **state);

/* Does not wait for the socket. */
void daemon_start(real_daemon *kilnd);

/* Returns the status that waitpid gives. */
int daemon_stop(real_daemon *kilnd, int signal_number);

/* Runs a program that dies with this one, with its output on `output`. */
pid_t spawn(const char *const *arguments, int output);

/* Pairs of boxes that nearly coincide, far from all other pairs; the later pair scores lower. Of each pair,
 * NMS keeps the second. */
void fill_pairs(float *boxes, float *scores, int64_t pairs);
void assert_pairs_kept(const kiln_detections *kept, int64_t pairs);

#endif
