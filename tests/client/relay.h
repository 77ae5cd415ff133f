/* A proxy that passes bytes and nothing else, so that descriptors do not cross it. */
#ifndef KILN_TESTS_CLIENT_RELAY_H
#define KILN_TESTS_CLIENT_RELAY_H

#include <sys/types.h>

/* Listens at `path`, in place of whatever was there. */
int listen_at(const char *path);

/* A process that joins each connection at `path`, one at a time, to a new one to `target`. */
pid_t relay_start(const char *path, const char *target);
void relay_stop(pid_t relay);

#endif
