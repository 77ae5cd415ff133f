#include "proto/address.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_set(const char *text) {
    return text && *text;
}

bool address_resolve(const char *path, address *resolved, error *err) {
    *resolved = (address){.socket.sun_family = AF_UNIX};
    char *text = resolved->socket.sun_path;
    size_t capacity = sizeof resolved->socket.sun_path;
    const char *runtime_directory = getenv("XDG_RUNTIME_DIR");
    if (!is_set(path))
        path = getenv("KILN_SOCKET");

    resolved->is_default = !is_set(path);
    int length;
    if (is_set(path)) {
        length = snprintf(text, capacity, "%s", path);
    } else if (is_set(runtime_directory)) {
        length = snprintf(text, capacity, "%s/kiln.sock", runtime_directory);
    } else {
        length = snprintf(text, capacity, "/tmp/kiln-%u/kiln.sock", (unsigned)geteuid());
        resolved->in_shared_tmp = true;
    }
    if (length < 0 || (size_t)length >= capacity)
        return FAIL(err, KILN_BAD_ARGUMENT,
                    "the socket path %s has %d bytes and Linux allows %zu; choose a shorter one",
                    strbuf_quote(text, strlen(text)).text, length, capacity - 1);
    return true;
}

address address_or_system_service(const address *resolved) {
    static const address service = {.socket = {AF_UNIX, "/run/kiln/kiln.sock"}};
    if (!resolved->is_default || access(resolved->socket.sun_path, F_OK) == 0)
        return *resolved;
    /* A socket in a closed folder counts as present, so that the error says which group to join. */
    return access(service.socket.sun_path, F_OK) == 0 || errno == EACCES ? service : *resolved;
}
