/* Allocates, moves and probes this process's memory. */
#ifndef KILN_CLIENT_REMOTE_HOST_MEMORY_H
#define KILN_CLIENT_REMOTE_HOST_MEMORY_H

#include "proto/status.h"

/* Maps a new memfd, sealed as the daemon requires. */
bool host_memory_share(size_t size, char **data, int *memfd, error *err);
void host_memory_free(char *data, size_t size, int memfd);

/* Puts a new memfd with the same contents at the same addresses, and closes the old one. `old_data` is a
 * read-only mapping of that, which the caller unmaps. */
bool host_memory_move(char *data, size_t size, int *memfd, char **old_data, error *err);

/* Returns false where a read would fault, as at a GPU address. It costs one system call. */
bool host_memory_is_readable(const char *data);

#endif
