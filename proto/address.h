/* Finds the path of the daemon's socket. The daemon and its clients both ask here, so they agree. */
#ifndef KILN_PROTO_ADDRESS_H
#define KILN_PROTO_ADDRESS_H

#include "proto/status.h"

#include <sys/socket.h>
#include <sys/un.h>

typedef struct address {
    struct sockaddr_un socket;
    bool is_default;    /* neither a path nor $KILN_SOCKET named it */
    bool in_shared_tmp; /* it is the default in /tmp, which another user could have taken first */
} address;

/* Takes `path`, else $KILN_SOCKET, else $XDG_RUNTIME_DIR/kiln.sock, else /tmp/kiln-UID/kiln.sock. */
bool address_resolve(const char *path, address *resolved, error *err);

/* Returns the system service's socket if `resolved` is a default that does not exist and the service's does,
 * and otherwise `resolved`. Only clients use this. */
address address_or_system_service(const address *resolved);

#endif
