/* A daemon that a test plays by hand, one message at a time, with a client connected to it.
 *
 * While the mock waits it lets the client run, so a script needs no thread and has no races. */
#ifndef KILN_TESTS_CLIENT_MOCK_H
#define KILN_TESTS_CLIENT_MOCK_H

#include "proto/descriptor.h"
#include "tests/client/harness.h"

enum { MORE_THAN_A_SOCKET_HOLDS = 4 << 20 };

typedef struct mock_daemon {
    socket_place place;
    int listener;
    int peer;
    kiln_client *client;
    bool runs_client;            /* by kiln_next, which also collects the finished calls */
    bool obeys_event_descriptor; /* runs it only while kiln_fd is readable */

    writer received;
    size_t request_bytes; /* of the latest request, at the front of `received` */
    msgpack_unpacked request;
    int descriptor; /* the latest that came */
    int descriptors_at_start;
} mock_daemon;

#define MOCK_TEST(test) cmocka_unit_test_setup_teardown(test, mock_set_up, mock_tear_down)
int mock_set_up(void **state);

/* Also checks that the test left no descriptor or region behind. */
int mock_tear_down(void **state);

/* Replaces the client. */
void mock_connect(mock_daemon *mock, const kiln_options *options);

void mock_listen(mock_daemon *mock);
void mock_stop_listening(mock_daemon *mock);
void mock_accept(mock_daemon *mock);
void mock_hang_up(mock_daemon *mock);

/* Hangs up, accepts the client's next connection, and answers its handshake. */
void mock_restart(mock_daemon *mock);

/* Reads the next request, which must be for `method`, and returns its id. */
uint64_t mock_expect(mock_daemon *mock, const char *method);

/* Reads no more than the start of the next request. */
uint64_t mock_peek_id(mock_daemon *mock);

/* The client must close the connection without sending more. */
void mock_expect_end(mock_daemon *mock);

/* Of the latest request. NULL where it is absent. */
const msgpack_object *mock_parameter(const mock_daemon *mock, const char *name);
uint64_t mock_uint(const mock_daemon *mock, const char *name);
descriptor mock_tensor(const mock_daemon *mock, const char *name);
descriptor mock_output(const mock_daemon *mock, const char *name);

void mock_send(mock_daemon *mock, const void *bytes, size_t length);

/* The start of a reply whose result is a map of `pairs`; mock_send_reply sends and frees it. */
writer mock_begin_reply(uint64_t id, size_t pairs);
void mock_send_reply(mock_daemon *mock, writer *reply);

void mock_answer(mock_daemon *mock, uint64_t id, const char *key, uint64_t value);
void mock_refuse(mock_daemon *mock, uint64_t id, const char *code, const char *message);

/* Serves kiln_region_create. */
kiln_region *mock_region(mock_daemon *mock, size_t size, uint64_t region_id);

/* Proves that the client had nothing else to send: a new call is the next thing to arrive. */
void mock_expect_nothing(mock_daemon *mock);

#endif
