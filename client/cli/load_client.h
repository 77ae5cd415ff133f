/* One connection of the load generator, which keeps its pipeline full and checks every reply. */
#ifndef KILN_CLI_LOAD_CLIENT_H
#define KILN_CLI_LOAD_CLIENT_H

#include "client/cli/histogram.h"
#include "client/cli/session.h"
#include "proto/writer.h"

#include <msgpack.h>
#include <pthread.h>
#include <stdatomic.h>

/* What the clients of one run share. */
typedef struct load_control {
    msgpack_object expected;
    int64_t timeout_ns;
    int64_t submit_until_ns;
    atomic_int_fast64_t requests_left;
    atomic_bool abandoned;
} load_control;

typedef struct load_slot {
    kiln_call *call;
    int64_t submitted_ns;
} load_slot;

typedef struct load_client {
    session session;
    load_slot *slots;
    size_t depth;
    writer checked; /* the bytes of the latest result that was decoded and found right */

    /* The rest describes the latest run. While it lasts, only its thread touches what follows `replies`. */
    load_control *control;
    pthread_t thread;
    atomic_uint_fast64_t replies;
    int64_t ended_ns;
    bool answer_differed;
    error failure;
    histogram latency_ns;
} load_client;

/* Takes a zeroed client with an open session. The client is to be closed whatever the outcome. */
outcome load_client_prepare(load_client *client, size_t depth);
void load_client_close(load_client *client);

/* A load_client's thread. It ends once `control` allows no more requests and all are answered, or the run is
 * abandoned. A client that fails abandons it for all. */
void *load_client_drive(void *argument);

#endif
