/* Where the daemon listens. Daemon and clients both ask here, so they agree. */
#ifndef KILN_PROTO_ADDRESS_H
#define KILN_PROTO_ADDRESS_H

#include "proto/status.h"

#include <sys/socket.h>
#include <sys/un.h>

typedef struct address {
    struct sockaddr_un socket;
    bool is_default;    /* neither a path nor $KILN_SOCKET named it */
    bool in_shared_tmp; /* the last default, which another user could have taken first */
} address;

/* `path`, else $KILN_SOCKET, else $XDG_RUNTIME_DIR/kiln.sock, else /tmp/kiln-UID/kiln.sock. */
bool address_resolve(const char *path, address *resolved, error *err);

/* For clients only: the system service's socket, if `resolved` is a default that does not exist and the
 * service's does. Otherwise `resolved`. */
address address_or_system_service(const address *resolved);

#endif
