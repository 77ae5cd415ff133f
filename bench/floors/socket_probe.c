#include "bench/floors/host_probes.h"
#include "proto/clock.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* After so many polls, the other thread is probably waiting for this core. */
enum { POLLS_BEFORE_YIELDING = 256 };

typedef struct end {
    int socket;
    char *buffer;
    size_t sends, receives;
} end;

static bool transfer(const end *self, bool sending) {
    size_t bytes = sending ? self->sends : self->receives;
    for (size_t done = 0, polls = 1; done < bytes; polls++) {
        ssize_t moved = sending ? send(self->socket, self->buffer + done, bytes - done, MSG_NOSIGNAL)
                                : recv(self->socket, self->buffer + done, bytes - done, 0);
        if (moved > 0)
            done += (size_t)moved;
        else if (moved == 0 || (errno != EAGAIN && errno != EINTR))
            return false;
        else if (polls % POLLS_BEFORE_YIELDING == 0)
            sched_yield();
    }
    return true;
}

static void *answer(void *context) {
    const end *self = context;
    while (transfer(self, false) && transfer(self, true))
        continue;
    shutdown(self->socket, SHUT_RDWR);
    return NULL;
}

static bool ask(const end *client, end *server, size_t count, double *microseconds) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, answer, server) != 0)
        return false;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        uint64_t start = now_ns();
        ok = transfer(client, true) && transfer(client, false);
        microseconds[i] = microseconds_since(start);
    }
    shutdown(client->socket, SHUT_RDWR);
    pthread_join(thread, NULL);
    return ok;
}

bool probe_socket(size_t request_bytes, size_t reply_bytes, size_t count, double *microseconds) {
    int pair[2];
    if (request_bytes == 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) != 0)
        return false;
    end client = {pair[0], calloc(1, request_bytes + reply_bytes), request_bytes, reply_bytes};
    end server = {pair[1], calloc(1, request_bytes + reply_bytes), reply_bytes, request_bytes};
    bool ok = client.buffer && server.buffer && ask(&client, &server, count, microseconds);
    free(client.buffer);
    free(server.buffer);
    close(pair[0]);
    close(pair[1]);
    return ok;
}
