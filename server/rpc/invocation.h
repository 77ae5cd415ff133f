/* An invocation is one decoded message on its way to its method. */
#ifndef KILN_SERVER_RPC_INVOCATION_H
#define KILN_SERVER_RPC_INVOCATION_H

#include "server/net/connection.h"

#include <msgpack.h>

typedef struct invocation {
    connection *from;
    uint64_t id;
    const char *method;           /* the daemon's own copy of the name; NULL for an unknown one */
    const msgpack_object *params; /* a map */
    raw_message message;          /* a method that keeps it sets its owner to NULL */
    int descriptor;               /* -1 if none came; closed afterwards */
    writer reply;                 /* a method that replies at once may write here */
} invocation;

/* A method that is not an operator replies now or later, unless it returns an error. `module` is the struct
 * of the module that serves it. */
typedef bool method_handler(void *module, invocation *asked, error *err);

#endif
