/* Where the daemon listens. Daemon and clients both ask here, so they agree. */
#ifndef KILN_PROTO_ADDRESS_H
#define KILN_PROTO_ADDRESS_H

#include "proto/status.h"

#include <sys/socket.h>
#include <sys/un.h>

typedef struct address {
    struct sockaddr_un socket;
    bool in_shared_tmp; /* the last default, which another user could have taken first */
} address;

/* `path`, else $KILN_SOCKET, else $XDG_RUNTIME_DIR/kiln.sock, else /tmp/kiln-UID/kiln.sock. */
bool address_resolve(const char *path, address *resolved, error *err);

#endif
