#include "tests/client/mock.h"

#include "proto/address.h"
#include "proto/frame.h"
#include "proto/value.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum { READ_BYTES = 1 << 16 };

static void close_if_open(int *fd) {
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void wait_for(mock_daemon *mock, int fd, short events) {
    struct pollfd ready = {fd, events, 0};
    for (int waited_ms = 0; poll(&ready, 1, 0) != 1; waited_ms++) {
        require(waited_ms < PATIENCE_MS);
        kiln_call *finished;
        bool due =
            mock->runs_client && (!mock->obeys_event_descriptor || is_readable(kiln_fd(mock->client), 0));
        while (due && kiln_next(mock->client, 0, &finished) == KILN_OK)
            continue;
        poll(&ready, 1, 1);
    }
}

void mock_listen(mock_daemon *mock) {
    address place;
    error err;
    require(address_resolve(mock->place.path, &place, &err));
    mock->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    require(bind(mock->listener, (const struct sockaddr *)&place.socket, sizeof place.socket) == 0);
    require(listen(mock->listener, SOMAXCONN) == 0);
}

void mock_stop_listening(mock_daemon *mock) {
    close_if_open(&mock->listener);
    unlink(mock->place.path);
}

void mock_hang_up(mock_daemon *mock) {
    close_if_open(&mock->peer);
    mock->received.length = mock->request_bytes = 0;
}

void mock_accept(mock_daemon *mock) {
    mock_hang_up(mock);
    wait_for(mock, mock->listener, POLLIN);
    mock->peer = accept4(mock->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    require(mock->peer >= 0);
}

void mock_restart(mock_daemon *mock) {
    mock_accept(mock);
    mock_answer(mock, mock_expect(mock, "info"), "protocol", PROTOCOL_VERSION);
}

void mock_connect(mock_daemon *mock, const kiln_options *options) {
    kiln_close(mock->client);
    assert_ok(kiln_connect(options, &mock->client));
    mock_accept(mock);
}

int mock_set_up(void **state) {
    mock_daemon *mock = malloc(sizeof *mock);
    require(mock);
    *mock = (mock_daemon){.place = socket_place_make(),
                          .peer = -1,
                          .descriptor = -1,
                          .runs_client = true,
                          .descriptors_at_start = open_descriptors()};
    *state = mock;
    mock_listen(mock);
    kiln_options options = options_for(&mock->place);
    mock_connect(mock, &options);
    return 0;
}

int mock_tear_down(void **state) {
    mock_daemon *mock = *state;
    kiln_close(mock->client);
    mock_hang_up(mock);
    mock_stop_listening(mock);
    close_if_open(&mock->descriptor);
    socket_place_remove(&mock->place);
    writer_free(&mock->received);
    msgpack_unpacked_destroy(&mock->request);
    int descriptors_at_start = mock->descriptors_at_start;
    free(mock);
    assert_int_equal(open_descriptors(), descriptors_at_start);
    assert_int_equal(mapped_regions(), 0);
    return 0;
}

static size_t receive(mock_daemon *mock) {
    wait_for(mock, mock->peer, POLLIN);
    require(writer_reserve(&mock->received, READ_BYTES));
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct iovec space = {mock->received.bytes + mock->received.length, READ_BYTES};
    struct msghdr message = {
        .msg_iov = &space, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    ssize_t bytes = recvmsg(mock->peer, &message, MSG_CMSG_CLOEXEC);
    if (bytes < 0 && errno == ECONNRESET)
        return 0;
    require(bytes >= 0);
    if (message.msg_controllen > 0) {
        close_if_open(&mock->descriptor);
        memcpy(&mock->descriptor, control + CMSG_LEN(0), sizeof(int));
    }
    mock->received.length += (size_t)bytes;
    return (size_t)bytes;
}

static void drop_latest_request(mock_daemon *mock) {
    writer *received = &mock->received;
    received->length -= mock->request_bytes;
    if (received->length > 0)
        memmove(received->bytes, received->bytes + mock->request_bytes, received->length);
    mock->request_bytes = 0;
}

static const msgpack_object *read_request(mock_daemon *mock) {
    drop_latest_request(mock);
    frame_scanner scanner = {0};
    error err;
    while (frame_scan(&scanner, mock->received.bytes, mock->received.length, UINT32_MAX, &err) !=
           FRAME_COMPLETE)
        require(receive(mock) > 0);
    require(msgpack_unpack_next(&mock->request, mock->received.bytes, scanner.length, &mock->request_bytes) ==
            MSGPACK_UNPACK_SUCCESS);

    require(mock->request.data.type == MSGPACK_OBJECT_ARRAY && mock->request.data.via.array.size == 4);
    const msgpack_object *fields = mock->request.data.via.array.ptr;
    require(fields[0].type == MSGPACK_OBJECT_POSITIVE_INTEGER && fields[0].via.u64 == 0);
    require(fields[3].type == MSGPACK_OBJECT_ARRAY && fields[3].via.array.size == 1);
    return fields;
}

/* Before a connection's first CUDA region, the client maps and unmaps one byte to look for a proxy. */
static bool serve_probe(mock_daemon *mock, const msgpack_object *fields) {
    enum { PROBE_REGION = 987654 };
    bool is_probe =
        (value_is_string(&fields[2], "region.map") && mock_uint(mock, "size") == 1) ||
        (value_is_string(&fields[2], "region.unmap") && mock_uint(mock, "region") == PROBE_REGION);
    if (is_probe) {
        mock_answer(mock, fields[1].via.u64, "region", PROBE_REGION);
        close_if_open(&mock->descriptor);
    }
    return is_probe;
}

uint64_t mock_expect(mock_daemon *mock, const char *method) {
    const msgpack_object *fields = read_request(mock);
    while (serve_probe(mock, fields))
        fields = read_request(mock);
    if (!value_is_string(&fields[2], method))
        fail_msg("found %s, expected a request for %s", value_text(&fields[2]).text, method);
    return fields[1].via.u64;
}

uint64_t mock_peek_id(mock_daemon *mock) {
    drop_latest_request(mock);
    uint64_t id;
    while ((id = frame_peek_id(mock->received.bytes, mock->received.length)) == 0)
        require(receive(mock) > 0);
    return id;
}

void mock_expect_end(mock_daemon *mock) {
    drop_latest_request(mock);
    assert_int_equal(receive(mock), 0);
    assert_int_equal(mock->received.length, 0);
}

static const msgpack_object *find(const msgpack_object *map, const char *key) {
    require(map && map->type == MSGPACK_OBJECT_MAP);
    for (uint32_t pair = 0; pair < map->via.map.size; pair++)
        if (value_is_string(&map->via.map.ptr[pair].key, key))
            return &map->via.map.ptr[pair].val;
    return NULL;
}

const msgpack_object *mock_parameter(const mock_daemon *mock, const char *name) {
    return find(mock->request.data.via.array.ptr[3].via.array.ptr, name);
}

uint64_t mock_uint(const mock_daemon *mock, const char *name) {
    const msgpack_object *value = mock_parameter(mock, name);
    require(value && value->type == MSGPACK_OBJECT_POSITIVE_INTEGER);
    return value->via.u64;
}

static descriptor read_tensor(const msgpack_object *value, const char *name) {
    descriptor tensor;
    error err;
    if (!descriptor_read(value, name, false, &tensor, &err))
        fail_msg("%s", err.message);
    return tensor;
}

descriptor mock_tensor(const mock_daemon *mock, const char *name) {
    return read_tensor(mock_parameter(mock, name), name);
}

descriptor mock_output(const mock_daemon *mock, const char *name) {
    return read_tensor(find(mock_parameter(mock, "out"), name), name);
}

void mock_send(mock_daemon *mock, const void *bytes, size_t length) {
    for (size_t done = 0; done < length;) {
        wait_for(mock, mock->peer, POLLOUT);
        ssize_t sent = send(mock->peer, (const char *)bytes + done, length - done, MSG_NOSIGNAL);
        require(sent > 0);
        done += (size_t)sent;
    }
}

static writer begin_message(uint64_t id) {
    writer reply = {0};
    write_array(&reply, 4);
    write_uint(&reply, 1);
    write_uint(&reply, id);
    return reply;
}

writer mock_begin_reply(uint64_t id, size_t pairs) {
    writer reply = begin_message(id);
    write_nil(&reply);
    write_map(&reply, pairs);
    return reply;
}

void mock_send_reply(mock_daemon *mock, writer *reply) {
    require(!reply->failed);
    mock_send(mock, reply->bytes, reply->length);
    writer_free(reply);
}

void mock_answer(mock_daemon *mock, uint64_t id, const char *key, uint64_t value) {
    writer reply = mock_begin_reply(id, 1);
    write_uint_field(&reply, key, value);
    mock_send_reply(mock, &reply);
}

void mock_refuse(mock_daemon *mock, uint64_t id, const char *code, const char *message) {
    writer reply = begin_message(id);
    write_map(&reply, 2);
    write_string_field(&reply, "code", code);
    write_string_field(&reply, "message", message);
    write_nil(&reply);
    mock_send_reply(mock, &reply);
}

typedef struct region_order {
    kiln_client *client;
    size_t size;
    kiln_region *region;
} region_order;

static void *create_region(void *argument) {
    region_order *order = argument;
    kiln_region_create(order->client, order->size, &order->region);
    return NULL;
}

kiln_region *mock_region(mock_daemon *mock, size_t size, uint64_t region_id) {
    region_order order = {mock->client, size, NULL};
    pthread_t thread;
    require(pthread_create(&thread, NULL, create_region, &order) == 0);
    mock->runs_client = false;
    mock_answer(mock, mock_expect(mock, "region.map"), "region", region_id);
    pthread_join(thread, NULL);
    mock->runs_client = true;
    require(order.region);
    return order.region;
}

void mock_expect_nothing(mock_daemon *mock) {
    kiln_call *marker = submitted(mock->client, "marker");
    mock_answer(mock, mock_expect(mock, "marker"), "value", 1);
    assert_ok(kiln_wait(marker, PATIENCE_MS));
    kiln_call_free(marker);
}
