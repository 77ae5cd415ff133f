/* Takes a message apart and hands it to its method. */
#ifndef KILN_SERVER_RPC_DISPATCH_H
#define KILN_SERVER_RPC_DISPATCH_H

#include "server/net/connection.h"

#include <msgpack.h>

typedef struct invocation {
    connection *from;
    uint64_t id;
    const char *method;           /* the daemon's own name for it; NULL if it has none */
    const msgpack_object *params; /* a map */
    message message;              /* a method that keeps it sets its owner to NULL */
    int descriptor;               /* -1 if none came; closed afterwards */
} invocation;

/* A method that is not an operator. It replies now or later, unless it returns an error. */
typedef struct builtin {
    const char *name;
    bool (*call)(invocation *asked, error *err);
    bool takes_descriptor;
} builtin;

/* Of the operators and then the builtins; NULL past the last. */
const char *method_name(size_t index);

extern const error shutting_down;

/* Takes the complete message from the connection's inbox. */
void dispatch(connection *from);

#endif
