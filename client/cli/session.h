/* A connection to the daemon, with one request's tensors placed where it can read them. */
#ifndef KILN_CLI_SESSION_H
#define KILN_CLI_SESSION_H

#include "client/cli/parameters.h"

#include <kiln/kiln.h>
#include <msgpack.h>

#define SOCKET_HELP "default: $KILN_SOCKET, else your kilnd's, else the system's"

/* These are the options of every command, and of those that send tensors. */
extern const option_group common_options, tensor_options;

typedef struct session {
    kiln_client *client;
    kiln_region *region; /* NULL where the tensors go inline */
    const char *method;
    const parameters *request;
} session;

kiln_options session_settings(const command_line *line);

/* `opened` is to be closed whatever the outcome. */
outcome session_open(const command_line *line, const kiln_options *settings, const char *method,
                     const parameters *request, session *opened);
void session_close(session *opened);

/* Makes a call that is ready to submit. */
outcome session_prepare(const session *opened, kiln_call **call);

/* Gives "inline" or "region". */
const char *session_transport(const session *opened);

/* A finished call. It starts as zeros, and is to be freed whatever the outcome. */
typedef struct exchange {
    const char *method;
    kiln_call *call;
    msgpack_unpacked result; /* a map */
    int64_t round_trip_ns;
    const char *transport;
} exchange;

void exchange_free(exchange *done);

/* Makes one call, and decodes its result. */
outcome session_run(const session *opened, exchange *done);

/* Connects, makes one call, and disconnects. */
outcome session_exchange(const command_line *line, kiln_options settings, const char *method,
                         const parameters *request, exchange *done);

/* The whole of a command that takes no operands and calls a method without parameters. It prints JSON if
 * asked to, and otherwise has `show` print the result. */
outcome session_show(const command_line *line, const char *method, outcome (*show)(msgpack_object *result));

#endif
