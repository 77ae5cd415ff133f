#include "tests/client/relay.h"

#include "proto/address.h"
#include "tests/client/harness.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static struct sockaddr_un address_of(const char *path) {
    address place;
    error err;
    require(address_resolve(path, &place, &err));
    return place.socket;
}

int listen_at(const char *path) {
    struct sockaddr_un place = address_of(path);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    unlink(path);
    require(listener >= 0 && bind(listener, (const struct sockaddr *)&place, sizeof place) == 0);
    require(listen(listener, SOMAXCONN) == 0);
    return listener;
}

static bool pass_on(int from, int to) {
    char bytes[1 << 16];
    ssize_t length = read(from, bytes, sizeof bytes);
    return length > 0 && send(to, bytes, (size_t)length, MSG_NOSIGNAL) == length;
}

static void join(int client, int daemon) {
    struct pollfd ends[] = {{client, POLLIN, 0}, {daemon, POLLIN, 0}};
    while (poll(ends, 2, -1) > 0)
        if ((ends[1].revents && !pass_on(daemon, client)) || (ends[0].revents && !pass_on(client, daemon)))
            return;
}

pid_t relay_start(const char *path, const char *target) {
    struct sockaddr_un place = address_of(target);
    int listener = listen_at(path);
    pid_t relay = fork();
    require(relay >= 0);
    if (relay > 0) {
        close(listener);
        return relay;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client)) {
        int daemon = socket(AF_UNIX, SOCK_STREAM, 0);
        if (daemon >= 0 && connect(daemon, (const struct sockaddr *)&place, sizeof place) == 0)
            join(client, daemon);
        close(daemon);
    }
    _exit(1);
}

void relay_stop(pid_t relay) {
    require(relay > 0 && kill(relay, SIGKILL) == 0 && waitpid(relay, NULL, 0) == relay);
}
