#include "client/remote/socket.h"

#include "client/core/errors.h"
#include "proto/clock.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_PAUSE (32 * MILLISECOND_NS)

static dial_result explain_refusal(const char *path, int number, error *err) {
    if (number == EAGAIN) {
        error_set(err, KILN_OVERLOADED, "kilnd at %s is not accepting connections; try again later", path);
        return DIAL_BUSY;
    }
    if (number == EACCES || number == EPERM) {
        error_set(err, KILN_SYSTEM,
                  "this user may not open %s; join the group that owns the socket, or start your own daemon "
                  "with `kilnd --socket PATH` and set KILN_SOCKET to that path",
                  path);
        return DIAL_REFUSED;
    }
    error_set(err, KILN_NO_DAEMON,
              "no daemon answers at %s (%s); start one with `kilnd --socket %s`, or set KILN_SOCKET", path,
              errno_text(number).text, path);
    return number == ENOENT || number == ECONNREFUSED ? DIAL_ABSENT : DIAL_REFUSED;
}

static bool peer_is_trusted(int connected, const char *path, error *err) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(connected, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
        return FAIL_ERRNO(err, "getsockopt(SO_PEERCRED)");
    if (peer.uid != geteuid() && peer.uid != 0)
        return FAIL(err, KILN_NO_DAEMON,
                    "%s is served by user %u, who is neither you nor root; start your own daemon with "
                    "`kilnd --socket PATH` and set KILN_SOCKET to that path",
                    path, (unsigned)peer.uid);
    return true;
}

dial_result socket_dial(const address *daemon, int *connected, error *err) {
    const char *path = daemon->socket.sun_path;
    int fresh = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fresh < 0) {
        error_from_errno(err, "socket");
        return DIAL_REFUSED;
    }
    dial_result result = DIAL_CONNECTED;
    if (connect(fresh, (const struct sockaddr *)&daemon->socket, sizeof daemon->socket) != 0)
        result = explain_refusal(path, errno, err);
    else if (daemon->in_shared_tmp && !peer_is_trusted(fresh, path, err))
        result = DIAL_REFUSED;

    if (result == DIAL_CONNECTED)
        *connected = fresh;
    else
        close(fresh);
    return result;
}

uint64_t socket_next_pause(uint64_t nanoseconds) {
    if (nanoseconds == 0)
        return MILLISECOND_NS;
    return 2 * nanoseconds < MAX_PAUSE ? 2 * nanoseconds : MAX_PAUSE;
}

ssize_t socket_send(int connected, struct iovec *parts, size_t part_count, int descriptor) {
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = part_count};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {0};
    if (descriptor >= 0) {
        struct cmsghdr header = {
            .cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(control, &header, sizeof header);
        memcpy(control + CMSG_LEN(0), &descriptor, sizeof descriptor);
        message.msg_control = control;
        message.msg_controllen = sizeof control;
    }
    return sendmsg(connected, &message, MSG_NOSIGNAL);
}

receive_result socket_receive(int connected, message_buffer *in) {
    writer *buffer = &in->received;
    message_buffer_compact(in);
    /* The buffer grows early, for what the message has claimed and what follows its last tensor, since
     * growing a buffer that is nearly full could copy it. */
    size_t known = in->scanner.length, missing = known > buffer->length ? known - buffer->length : 0;
    size_t spare = buffer->capacity - buffer->length;
    bool must_grow = spare <= missing || buffer->capacity < USUAL_BUFFER_BYTES;
    if (must_grow && !writer_reserve(buffer, missing + USUAL_BUFFER_BYTES))
        return RECEIVE_NO_MEMORY;
    spare = buffer->capacity - buffer->length;
    size_t wanted = spare < missing + USUAL_BUFFER_BYTES ? spare : missing + USUAL_BUFFER_BYTES;
    ssize_t received = recv(connected, buffer->bytes + buffer->length, wanted, 0);
    if (received <= 0)
        return received < 0 && (errno == EAGAIN || errno == EINTR) ? RECEIVE_IDLE : RECEIVE_CLOSED;
    buffer->length += (size_t)received;
    return RECEIVE_GOT_BYTES;
}

void socket_await_end(int connected) {
    shutdown(connected, SHUT_WR);
    char discarded[4096];
    for (ssize_t received; (received = recv(connected, discarded, sizeof discarded, 0)) != 0;) {
        if (received < 0 && errno != EAGAIN && errno != EINTR)
            return;
        poll(&(struct pollfd){connected, POLLIN, 0}, 1, -1);
    }
}

void socket_await_exit(int64_t pid) {
    enum { MAX_EXIT_MS = 5000 };
    if (pid <= 0)
        return;
    /* Where the process cannot be watched, poll ignores the descriptor and the whole time passes. */
    int process = (int)syscall(SYS_pidfd_open, (pid_t)pid, 0);
    if (process < 0 && errno == ESRCH)
        return;
    while (poll(&(struct pollfd){process, POLLIN, 0}, 1, MAX_EXIT_MS) < 0 && errno == EINTR)
        continue;
    if (process >= 0)
        close(process);
}
