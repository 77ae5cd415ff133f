#include "tests/stress/soak/wire.h"

#include "proto/value.h"
#include "tests/stress/soak/soak.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { READ_BYTES = 1 << 16 };

int wire_dial(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, shared->socket_path, sizeof address.sun_path);
    int connected = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connected < 0 || connect(connected, (struct sockaddr *)&address, sizeof address) == 0)
        return connected;
    close(connected);
    return -1;
}

void wire_open(wire *link) {
    *link = (wire){.socket = wire_dial()};
    if (link->socket < 0 || !msgpack_zone_init(&link->zone, 8192))
        fail("cannot connect: %s", strerror(errno));
}

void wire_close(wire *link) {
    close(link->socket);
    writer_free(&link->out);
    writer_free(&link->in);
    msgpack_zone_destroy(&link->zone);
}

uint64_t wire_begin(wire *link, const char *method, size_t params) {
    write_array(&link->out, 4);
    write_uint(&link->out, 0);
    write_uint(&link->out, ++link->last_id);
    write_string(&link->out, method);
    write_array(&link->out, 1);
    write_map(&link->out, params);
    return link->last_id;
}

/* False at the end of the stream. */
static bool read_some(wire *link) {
    writer *in = &link->in;
    if (link->taken > 0)
        memmove(in->bytes, in->bytes + link->taken, in->length -= link->taken);
    link->taken = 0;
    if (!writer_reserve(in, READ_BYTES))
        fail("out of memory");
    ssize_t bytes = recv(link->socket, in->bytes + in->length, READ_BYTES, MSG_DONTWAIT);
    in->length += bytes > 0 ? (size_t)bytes : 0;
    return bytes > 0 || (bytes < 0 && errno == EAGAIN);
}

static void wait_for(const wire *link, short events) {
    if (poll(&(struct pollfd){.fd = link->socket, .events = events}, 1, PATIENCE_MS) == 0)
        fail("a request is lost: nothing came from the daemon for %d s", PATIENCE_MS / 1000);
}

static ssize_t send_some(const wire *link, size_t from, int descriptor) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof descriptor)] = {0};
    struct iovec rest = {link->out.bytes + from, link->out.length - from};
    struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1};
    if (descriptor >= 0) {
        struct cmsghdr header = {
            .cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(control, &header, sizeof header);
        memcpy(control + CMSG_LEN(0), &descriptor, sizeof descriptor);
        message.msg_control = control;
        message.msg_controllen = sizeof control;
    }
    return sendmsg(link->socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool wire_send(wire *link, int descriptor) {
    bool open = true;
    for (size_t sent = 0; open && sent < link->out.length;) {
        ssize_t bytes = send_some(link, sent, sent == 0 ? descriptor : -1);
        if (bytes >= 0) {
            sent += (size_t)bytes;
        } else if (errno == EAGAIN) {
            wait_for(link, POLLIN | POLLOUT);
            open = read_some(link);
        } else {
            open = false;
        }
    }
    link->out.length = 0;
    return open;
}

static bool scan(wire *link) {
    if (link->taken == link->in.length)
        return false;
    error err;
    frame_state state = frame_scan(&link->scanner, link->in.bytes + link->taken,
                                   link->in.length - link->taken, 1 << 24, &err);
    if (state == FRAME_REFUSED)
        fail("a reply is malformed: %s", err.message);
    return state == FRAME_COMPLETE;
}

bool wire_has_answer(wire *link, bool look) {
    if (look && !scan(link) && !read_some(link))
        fail("a request is lost: the daemon closed the connection");
    return scan(link);
}

static error outcome_of(const msgpack_object *failure) {
    error outcome = {KILN_OK, "a result"};
    if (failure->type == MSGPACK_OBJECT_NIL)
        return outcome;
    const msgpack_object *code = field(failure, "code"), *message = field(failure, "message");
    if (code->type != MSGPACK_OBJECT_STR || message->type != MSGPACK_OBJECT_STR ||
        !status_from_name(code->via.str.ptr, code->via.str.size, &outcome.code))
        fail("a reply is malformed: its error code is %s", value_text(code).text);
    error_set(&outcome, outcome.code, "%s: %.*s", status_name(outcome.code), (int)message->via.str.size,
              message->via.str.ptr);
    return outcome;
}

answer wire_receive(wire *link) {
    wire_send(link, -1);
    for (bool look = false; !wire_has_answer(link, look); look = true)
        wait_for(link, POLLIN);
    msgpack_zone_clear(&link->zone);
    msgpack_object whole = {0};
    msgpack_unpack(link->in.bytes + link->taken, link->scanner.length, NULL, &link->zone, &whole);
    link->taken += link->scanner.length;
    link->scanner = (frame_scanner){0};
    if (whole.type != MSGPACK_OBJECT_ARRAY || whole.via.array.size != 4 ||
        whole.via.array.ptr[0].via.u64 != 1)
        fail("a reply is malformed: it is %s", value_text(&whole).text);
    const msgpack_object *parts = whole.via.array.ptr;
    return (answer){parts[1].via.u64, outcome_of(&parts[2]), &parts[3]};
}

const msgpack_object *wire_result(wire *link) {
    answer reply = wire_receive(link);
    if (reply.id != link->last_id || reply.outcome.code != KILN_OK)
        fail("expected a result for id %zu, and id %zu got %s", (size_t)link->last_id, (size_t)reply.id,
             reply.outcome.message);
    return reply.result;
}

const msgpack_object *field(const msgpack_object *map, const char *key) {
    for (uint32_t i = 0; map->type == MSGPACK_OBJECT_MAP && i < map->via.map.size; i++)
        if (value_is_string(&map->via.map.ptr[i].key, key))
            return &map->via.map.ptr[i].val;
    fail("a reply is malformed: it lacks %s", key);
}

uint64_t count_field(const msgpack_object *map, const char *key) {
    const msgpack_object *value = field(map, key);
    if (value->type != MSGPACK_OBJECT_POSITIVE_INTEGER)
        fail("a reply is malformed: its %s is %s", key, value_text(value).text);
    return value->via.u64;
}

mapping wire_map(wire *link, size_t size) {
    int memfd = memfd_create("soak", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memfd < 0 || ftruncate(memfd, (off_t)size) != 0 || fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK) != 0)
        fail("cannot make a memfd: %s", strerror(errno));
    char *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
    if (data == MAP_FAILED)
        fail("cannot map a memfd: %s", strerror(errno));
    wire_begin(link, "region.map", 1);
    write_uint_field(&link->out, "size", size);
    wire_send(link, memfd);
    close(memfd);
    return (mapping){count_field(wire_result(link), "region"), data, size};
}

void wire_unmap(wire *link, const mapping *region) {
    wire_begin(link, "region.unmap", 1);
    write_uint_field(&link->out, "region", region->id);
    wire_result(link);
    munmap(region->data, region->size);
}
