/* What the library asks of the kernel about this process's memory. */
#ifndef KILN_CLIENT_HOST_MEMORY_H
#define KILN_CLIENT_HOST_MEMORY_H

#include "proto/status.h"

/* Maps a new memfd, sealed as the daemon requires. */
bool host_memory_share(size_t size, char **data, int *memfd, error *err);
void host_memory_free(char *data, size_t size, int memfd);

/* False where a read would fault, as at an address of the GPU's. Costs one system call. */
bool host_memory_is_readable(const char *data);

#endif
