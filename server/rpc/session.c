#include "server/rpc/session.h"

#include "kernels/common/portable.h"
#include "server/net/quota.h"
#include "server/rpc/mappings.h"

#include <stdlib.h>
#include <unistd.h>

/* These bound a client's share of the loop: a connection's each time that its socket is ready, and a
 * process's in each round. Every connection that is ready gets one message. */
enum { READS_PER_EVENT = 4, MESSAGES_PER_ROUND = 256 };

/* A saturated connection is not read. One request alone never saturates it, however large, so that its
 * `cancel` gets through. */
static bool is_saturated(const connection *self) {
    size_t bytes = self->out.bytes + (self->in_flight > 1 ? self->bytes_in_flight : 0);
    const config *limits = self->set->settings;
    return self->in_flight >= limits->max_requests_in_flight || bytes >= limits->max_bytes_in_flight ||
           (self->out.bytes > BYTES_ALWAYS_GRANTED &&
            connections_hold(self->set, RESOURCE_BYTES) > limits->max_total_bytes);
}

static bool has_used_its_share(const connection *self) {
    return self->messages_handled >= self->messages_allowed;
}

static void stop_reading(connection *self) {
    self->phase = CONNECTION_FINISHING;
    inbox_destroy(&self->in);
}

static void refuse_and_stop(connection *self, uint64_t id, const error *err) {
    self->set->requests++;
    metrics_count_request(self->set->metrics, NULL);
    connection_refuse(self, id, NULL, err);
    stop_reading(self);
}

static void end_input(connection *self) {
    static const error cut_short = {KILN_BAD_REQUEST, "the stream ended inside a message"};
    if (message_buffer_held(&self->in.buffer) == 0)
        stop_reading(self);
    else
        refuse_and_stop(self, message_buffer_peek_id(&self->in.buffer),
                        self->set->draining ? &shutting_down : &cut_short);
}

static void dispatch_messages(connection *self) {
    static const error surplus = {
        KILN_BAD_REQUEST, "a descriptor came that no region.map claims, or that the daemon has no room for"};
    while (self->phase == CONNECTION_OPEN && !self->broken && !is_saturated(self) &&
           !has_used_its_share(self)) {
        if (inbox_has_surplus(&self->in)) {
            refuse_and_stop(self, 0, &surplus);
            return;
        }
        error err;
        frame_state state =
            message_buffer_scan(&self->in.buffer, self->set->settings->max_message_bytes, &err);
        self->messages_handled += state == FRAME_COMPLETE;
        self->account.parent->messages_in_round += state == FRAME_COMPLETE;
        if (state == FRAME_COMPLETE)
            dispatch(self->set->dispatcher, self);
        else if (state == FRAME_REFUSED)
            refuse_and_stop(self, message_buffer_peek_id(&self->in.buffer), &err);
        else if (self->input_ended)
            end_input(self);
        else
            return;
    }
}

static void handle_messages(connection *self) {
    dispatch_messages(self);
    admission_flush(self->set->dispatcher->admission);
}

static bool wants_input(const connection *self) {
    return self->phase == CONNECTION_OPEN && !self->broken && !self->input_ended && !is_saturated(self);
}

static void receive(connection *self) {
    static const error no_memory = {KILN_OUT_OF_MEMORY, "there is no memory to receive the message in"};
    inbox_event event = INBOX_FILLED;
    /* Messages that were left while the connection was saturated come before anything new. */
    handle_messages(self);
    for (int reads = 0;
         reads < READS_PER_EVENT && event == INBOX_FILLED && wants_input(self) && !has_used_its_share(self);
         reads++) {
        error over_quota;
        if (inbox_growth(&self->in) > 0 && !quota_grant(self, inbox_growth(&self->in), &over_quota)) {
            refuse_and_stop(self, message_buffer_peek_id(&self->in.buffer), &over_quota);
            return;
        }
        size_t held = message_buffer_held(&self->in.buffer);
        event = inbox_receive(&self->in, self->socket);
        if (self->out.bytes == 0 && held == 0)
            connection_reset_stall(self);
        else if (self->out.bytes == 0)
            connection_note_progress(self, message_buffer_held(&self->in.buffer) - held);
        self->input_ended = event == INBOX_END;
        if (event == INBOX_NO_MEMORY)
            refuse_and_stop(self, message_buffer_peek_id(&self->in.buffer), &no_memory);
        handle_messages(self);
    }
}

static void renew_share(connection *self) {
    account *process = self->account.parent;
    if (process->loop_round != self->set->loop_round)
        process->messages_in_round = 0;
    process->loop_round = self->set->loop_round;
    self->messages_handled = 0;
    self->messages_allowed = MESSAGES_PER_ROUND - LESSER(process->messages_in_round, MESSAGES_PER_ROUND - 1);
}

static void on_ready(uv_poll_t *poll, int status, int events) {
    connection *self = poll->data;
    renew_share(self);
    if (status < 0)
        self->broken = true;
    else if (events & UV_READABLE)
        receive(self);
    connection_mark_dirty(self);
    self->set->flush(self->set);
}

void session_on_hangup(void *client) {
    connection *self = client;
    connection_break(self);
    self->set->flush(self->set);
}

static bool start_watching(connection *self, int events) {
    if (self->events == ONLY_HANGUP)
        hangups_forget(&self->set->hangups, self->socket);
    if (events != ONLY_HANGUP)
        return uv_poll_start(&self->poll, events, on_ready) == 0;
    return uv_poll_stop(&self->poll) == 0 && hangups_watch(&self->set->hangups, self->socket, self);
}

static void await_events(connection *self) {
    /* A client that has used its share waits for a writable socket, which brings the next event at once. */
    bool reads = wants_input(self), writes = self->out.bytes > 0 || has_used_its_share(self);
    int events = reads || writes ? (reads ? UV_READABLE : 0) | (writes ? UV_WRITABLE : 0) : ONLY_HANGUP;
    if (events != self->events && !start_watching(self, events))
        connection_break(self);
    if (reads && (self->events == ONLY_HANGUP || !(self->events & UV_READABLE)))
        connection_reset_stall(self);
    self->events = events;
}

static void on_closed(uv_handle_t *poll) {
    connection *self = poll->data;
    self->phase = CONNECTION_CLOSED;
    connection_mark_dirty(self);
}

static void start_closing(connection *self) {
    self->phase = CONNECTION_CLOSING;
    account_add(&self->account, RESOURCE_CONNECTIONS, -1);
    if (self->events == ONLY_HANGUP)
        hangups_forget(&self->set->hangups, self->socket);
    uv_close((uv_handle_t *)&self->poll, on_closed);
    inbox_destroy(&self->in);
    outbox_destroy(&self->out);
    admission_stop_all(self->set->dispatcher->admission, self, KILN_CANCELLED);
    mappings_drop_all(self);
}

static void exchange(connection *self) {
    bool paused;
    do {
        handle_messages(self);
        paused = is_saturated(self);
        size_t unsent = self->out.bytes;
        self->broken = self->broken || !outbox_flush(&self->out, self->socket);
        connection_note_progress(self, unsent - self->out.bytes);
    } while (paused && !is_saturated(self) && !self->broken);
}

static void flush(connection *self) {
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
    if (self->phase == CONNECTION_CLOSED && self->in_flight == 0 && !self->dirty) {
        LIST_REMOVE(self, in_all);
        peers_leave(&self->account);
        free(self);
    }
}

bool session_flush_all(connection_set *clients) {
    bool any = !LIST_EMPTY(&clients->dirty);
    for (connection *client; (client = LIST_FIRST(&clients->dirty));) {
        LIST_REMOVE(client, in_dirty);
        client->dirty = false;
        flush(client);
    }
    return any;
}
