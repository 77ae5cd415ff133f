#include "server/net/connection.h"

#include "proto/clock.h"
#include "server/net/quota.h"
#include "server/net/reply.h"
#include "server/observe/log.h"
#include "server/rpc/admission.h"
#include "server/rpc/dispatch.h"
#include "server/rpc/mappings.h"
#include "server/server.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* Bounds one client's turn on the loop. */
enum { READS_PER_TURN = 4, MESSAGES_PER_TURN = 256 };

/* Less does not count as moving, or a trickle could hold memory for ever. */
enum { LEAST_MOVE_BYTES = 256 << 10 };

void connection_touch(connection *self) {
    if (self->touched)
        return;
    self->touched = true;
    LIST_INSERT_HEAD(&self->server->touched, self, in_touched);
}

static void start_waiting(connection *self) {
    self->moved_ns = now_ns();
    self->moved_bytes = 0;
}

static void note_move(connection *self, size_t bytes) {
    if ((self->moved_bytes += bytes) >= LEAST_MOVE_BYTES)
        start_waiting(self);
}

void connection_break(connection *self) {
    self->broken = true;
    connection_touch(self);
}

void connection_reply(connection *self, writer *reply) {
    if (self->out.bytes == 0)
        start_waiting(self);
    if (self->phase >= CONNECTION_CLOSING)
        writer_free(reply);
    else if (!outbox_add(&self->out, reply))
        self->broken = true;
    connection_touch(self);
}

void connection_reply_empty(connection *self, uint64_t id) {
    writer reply = {0};
    reply_begin_result(&reply, id, 0);
    connection_reply(self, &reply);
}

void connection_refuse(connection *self, uint64_t id, const char *method, const error *err) {
    writer reply = {0};
    reply_error(&reply, id, err);
    self->server->errors++;
    metrics_count_error(self->server->metrics, method, err->code);
    log_line(LOG_LEVEL_DEBUG, "process %d, request %" PRIu64 ": %s: %s", self->process, id,
             status_name(err->code), err->message);
    connection_reply(self, &reply);
}

/* One request alone never is, however large, so that its `cancel` gets through. */
static bool is_saturated(const connection *self) {
    size_t bytes = self->out.bytes + (self->in_flight > 1 ? self->bytes_in_flight : 0);
    const config *limits = &self->server->settings;
    return self->in_flight >= limits->max_requests_in_flight || bytes >= limits->max_bytes_in_flight ||
           (self->out.bytes > BYTES_ALWAYS_GRANTED && self->server->bytes_held > limits->max_total_bytes);
}

static bool has_used_its_turn(const connection *self) {
    return self->handled >= MESSAGES_PER_TURN;
}

static void stop_reading(connection *self) {
    self->phase = CONNECTION_FINISHING;
    inbox_destroy(&self->in);
}

static void refuse_and_stop(connection *self, uint64_t id, const error *err) {
    self->server->requests++;
    metrics_count_request(self->server->metrics, NULL);
    connection_refuse(self, id, NULL, err);
    stop_reading(self);
}

static void end_input(connection *self) {
    static const error cut_short = {KILN_BAD_REQUEST, "the stream ended inside a message"};
    if (inbox_is_empty(&self->in))
        stop_reading(self);
    else
        refuse_and_stop(self, inbox_peek_id(&self->in), self->server->draining ? &shutting_down : &cut_short);
}

static void handle_messages(connection *self) {
    static const error surplus = {
        KILN_BAD_REQUEST, "a descriptor came that no region.map claims, or that the daemon has no room for"};
    while (self->phase == CONNECTION_OPEN && !self->broken && !is_saturated(self) &&
           !has_used_its_turn(self)) {
        if (inbox_has_surplus(&self->in)) {
            refuse_and_stop(self, 0, &surplus);
            return;
        }
        error err;
        frame_state state = inbox_scan(&self->in, self->server->settings.max_message_bytes, &err);
        self->handled += state == FRAME_COMPLETE;
        if (state == FRAME_COMPLETE)
            dispatch(self);
        else if (state == FRAME_REFUSED)
            refuse_and_stop(self, inbox_peek_id(&self->in), &err);
        else if (self->input_ended)
            end_input(self);
        else
            return;
    }
}

static bool wants_input(const connection *self) {
    return self->phase == CONNECTION_OPEN && !self->broken && !self->input_ended && !is_saturated(self);
}

static void receive(connection *self) {
    static const error no_memory = {KILN_OUT_OF_MEMORY, "there is no memory to receive the message in"};
    inbox_event event = INBOX_FILLED;
    /* Messages may be left from a pause, and come before anything new. */
    handle_messages(self);
    for (int reads = 0;
         reads < READS_PER_TURN && event == INBOX_FILLED && wants_input(self) && !has_used_its_turn(self);
         reads++) {
        error no_room;
        if (inbox_growth(&self->in) > 0 && !quota_find_room(self, inbox_growth(&self->in), &no_room)) {
            refuse_and_stop(self, inbox_peek_id(&self->in), &no_room);
            return;
        }
        size_t held = self->in.end - self->in.start;
        event = inbox_receive(&self->in, self->socket);
        if (self->out.bytes == 0)
            note_move(self, held == 0 ? LEAST_MOVE_BYTES : self->in.end - self->in.start - held);
        self->input_ended = event == INBOX_END;
        if (event == INBOX_NO_MEMORY)
            refuse_and_stop(self, inbox_peek_id(&self->in), &no_memory);
        handle_messages(self);
    }
}

static void on_ready(uv_poll_t *poll, int status, int events) {
    connection *self = poll->data;
    self->handled = 0;
    if (status < 0 || (events & UV_PRIORITIZED))
        self->broken = true;
    else if (events & UV_READABLE)
        receive(self);
    engines_announce(&self->server->engines);
    connection_touch(self);
    server_settle(self->server);
}

/* With nothing to read or write, it waits for priority data, which no client sends: libuv reports a hang-up
 * as whatever was asked for, and that tells a client that has gone from one that has only stopped writing. */
static void await_events(connection *self) {
    /* A socket that can be written brings the next turn at once. */
    bool writes = self->out.bytes > 0 || has_used_its_turn(self);
    int events = (wants_input(self) ? UV_READABLE : 0) | (writes ? UV_WRITABLE : 0);
    events = events ? events : UV_PRIORITIZED;
    if (events != self->events && uv_poll_start(&self->poll, events, on_ready) != 0)
        connection_break(self);
    if (events & ~self->events & UV_READABLE)
        start_waiting(self);
    self->events = events;
}

static void on_closed(uv_handle_t *poll) {
    connection *self = poll->data;
    self->phase = CONNECTION_CLOSED;
    connection_touch(self);
}

static void start_closing(connection *self) {
    self->phase = CONNECTION_CLOSING;
    self->server->connection_count--;
    uv_close((uv_handle_t *)&self->poll, on_closed);
    inbox_destroy(&self->in);
    outbox_destroy(&self->out);
    admission_stop_all(self, KILN_CANCELLED);
    mappings_drop_all(self);
}

static void exchange(connection *self) {
    bool paused;
    do {
        handle_messages(self);
        engines_announce(&self->server->engines);
        paused = is_saturated(self);
        size_t unsent = self->out.bytes;
        self->broken = self->broken || !outbox_flush(&self->out, self->socket);
        note_move(self, unsent - self->out.bytes);
    } while (paused && !is_saturated(self) && !self->broken);
}

void connection_settle(connection *self) {
    if (self->phase < CONNECTION_CLOSING) {
        exchange(self);
        if (self->broken ||
            (self->phase == CONNECTION_FINISHING && self->in_flight == 0 && self->out.bytes == 0))
            start_closing(self);
        else
            await_events(self);
    }
    /* A client takes the end of the stream to mean that its memory is its own again. */
    if (self->phase >= CONNECTION_CLOSING && self->in_flight == 0 && self->socket >= 0) {
        close(self->socket);
        self->socket = -1;
    }
    quota_account(self);
    if (self->phase == CONNECTION_CLOSED && self->in_flight == 0 && !self->touched) {
        LIST_REMOVE(self, in_server);
        free(self);
    }
}

void connection_open(server *owner, int socket) {
    connection *self = calloc(1, sizeof *self);
    if (!self || uv_poll_init(&owner->loop, &self->poll, socket) != 0) {
        free(self);
        close(socket);
        return;
    }
    /* Room for a usual reply in one send; the kernel grants what its own limit allows. */
    int buffer_bytes = 2 << 20;
    setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof buffer_bytes);
    struct ucred peer = {0};
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    self->process = peer.pid;
    self->server = owner;
    self->socket = socket;
    self->poll.data = self;
    LIST_INSERT_HEAD(&owner->connections, self, in_server);
    owner->connection_count++;
    connection_touch(self);
}
