/* The dispatcher takes a message apart and hands it to its method. For the loop's thread. */
#ifndef KILN_SERVER_RPC_DISPATCH_H
#define KILN_SERVER_RPC_DISPATCH_H

#include "server/rpc/admission.h"

enum { METHOD_NO_PARAMS = 1, METHOD_TAKES_DESCRIPTOR = 2, METHOD_WHILE_DRAINING = 4 };

/* A method that is not an operator. */
typedef struct builtin {
    const char *name;
    method_handler *call;
    void *module;
    unsigned flags;
} builtin;

typedef struct dispatcher {
    admission *admission;    /* takes the operators' requests */
    const builtin *builtins; /* ends with a NULL name */
    msgpack_zone zone;       /* holds the message being decoded */
} dispatcher;

/* Takes the complete message from the connection's inbox. */
void dispatch(dispatcher *self, connection *from);

#endif
