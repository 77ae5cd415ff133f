"""Clients that stop in mid-message, or never read, cost bounded memory and lock nobody out."""

import select
import socket
from contextlib import suppress

import numpy as np
import pytest

from tests.support.compare import assert_same
from tests.support.serving import (
    MIB,
    assert_serves,
    ballast,
    is_sanitized,
    resident_bytes,
    small_answer,
    small_request,
)
from tests.support.waiting import eventually

TOTAL = 16 * MIB
LARGE = 7 * MIB // 2
TIGHT = {"max_total_bytes": TOTAL, "max_message_bytes": 4 * MIB, "max_bytes_in_flight": 4 * MIB}


def stall_in_mid_message(client):
    with suppress(ConnectionError):
        client.send(client.pack("nms", ballast(3 * MIB))[1][:-1])


def never_read(client):
    """Asks for replies of 1.2 MB."""
    request = small_request() | {"padded": True, "max_total": 100_000}
    with suppress(ConnectionError):
        client.socket.send(b"".join(client.pack("nms", request)[1] for _ in range(50)), socket.MSG_DONTWAIT)


def was_closed(client):
    poller = select.poll()
    poller.register(client.socket, select.POLLRDHUP)
    return bool(poller.poll(0))


def call_until_admitted(daemon, request):
    """As a client may after `overloaded`, which can also close its connection."""
    results = []

    def admitted():
        with daemon.connect() as client, suppress(ConnectionError):
            reply = client.call("nms", request)
            if reply.code != "overloaded":
                results.append(reply.unwrap())
        return bool(results)

    assert eventually(admitted)
    return results[0]


each_manner = pytest.mark.parametrize("misbehave", [stall_in_mid_message, never_read])


@each_manner
def test_many_of_them_cost_no_more_than_the_total(start, connect, misbehave):
    daemon = start(**TIGHT, stall_ms=60_000, drain_ms=50, threads=2)
    if is_sanitized(daemon):
        pytest.skip("a sanitizer keeps freed memory")
    monitor = connect(daemon)
    before = resident_bytes(daemon)
    for _ in range(64):
        misbehave(connect(daemon))
        monitor.call("info").unwrap()
    monitor.call("health").unwrap()
    # Unchecked they would hold 192 MiB or more. The allocator has some slack of its own.
    assert resident_bytes(daemon) - before < 3 * TOTAL


@each_manner
def test_they_give_way_to_a_client_that_behaves(start, connect, misbehave):
    daemon = start(**TIGHT, stall_ms=300)
    idle, stalled = connect(daemon), [connect(daemon) for _ in range(12)]
    assert_serves(idle)
    for client in stalled:
        misbehave(client)

    def room_has_run_out():
        stats = idle.stats()
        if stats["in_flight"]:
            return False
        if stats["message_bytes"] > TOTAL - LARGE or stats["connections_evicted"] > 0:
            return True
        # Much of a burst is refused, so the first clients may leave room.
        stalled.append(connect(daemon))
        misbehave(stalled[-1])
        return False

    assert eventually(room_has_run_out)
    assert_same(call_until_admitted(daemon, ballast(LARGE)), small_answer())
    assert idle.stats()["connections_evicted"] > 0
    assert eventually(lambda: any(map(was_closed, stalled)))
    assert not was_closed(idle)


def test_a_slow_client_is_left_alone_while_there_is_room(start, connect):
    daemon = start(**TIGHT, stall_ms=1)
    slow, other = connect(daemon), connect(daemon)
    request_id, message = slow.pack("nms", ballast(MIB))
    slow.send(message[:-1])
    assert not select.select([slow.socket], [], [], 0.05)[0]
    assert_same(other.nms(ballast(3 * MIB)), small_answer())
    slow.send(message[-1:])
    assert_same(slow.wait(request_id).unwrap(), small_answer())


@each_manner
def test_what_they_held_is_free_once_they_leave(start, connect, misbehave):
    daemon = start(**TIGHT, stall_ms=60_000)
    monitor = connect(daemon)
    for _ in range(8):
        with daemon.connect() as client:
            misbehave(client)
            monitor.call("info").unwrap()
        assert eventually(lambda: monitor.stats()["connections"] == 1)
    assert_same(call_until_admitted(daemon, ballast(LARGE)), small_answer())


def test_claimed_sizes_alone_lock_nobody_out(start, connect):
    daemon = start(**TIGHT, stall_ms=100)
    for _ in range(12):
        client = connect(daemon)
        client.send(client.pack("nms", ballast(3 * MIB))[1][:1000])
    assert_same(call_until_admitted(daemon, ballast(LARGE)), small_answer())


def test_a_trickle_does_not_count_as_moving(start, connect):
    daemon = start(max_total_bytes=5 * MIB, max_message_bytes=4 * MIB, stall_ms=500)
    slow, monitor = connect(daemon), connect(daemon)
    message = slow.pack("nms", ballast(LARGE))[1]
    slow.send(message[: 3 * MIB])
    rest = iter(range(3 * MIB, len(message) - 1))

    def evicted_while_it_trickles():
        with suppress(ConnectionError):
            slow.send(bytes([message[next(rest)]]))
        with daemon.connect() as client, suppress(ConnectionError):
            client.call("nms", ballast(LARGE))
        return monitor.stats()["connections_evicted"] == 1

    assert eventually(evicted_while_it_trickles)


def test_replies_that_turn_out_large_keep_to_the_total(start, connect):
    daemon = start(**TIGHT, stall_ms=60_000, drain_ms=50)
    deaf, monitor = connect(daemon), connect(daemon)
    images = 110_000
    request = {
        "boxes": np.broadcast_to(np.float32([0, 0, 1, 1]), (images, 1, 4)),
        "scores": np.broadcast_to(np.float32(1), (images, 1)),
        "iou_threshold": 0.5,
        "return_boxes": True,
    }
    deaf.socket.sendall(b"".join(deaf.pack("nms", request)[1] for _ in range(6)))
    assert eventually(lambda: monitor.stats()["cpu_requests"] == 6 and monitor.stats()["in_flight"] == 0)
    assert monitor.stats()["message_bytes"] <= TOTAL
    assert {deaf.receive().code for _ in range(6)} == {"ok", "overloaded"}


def test_a_flood_of_cheap_messages_is_all_answered_in_turns(cpu_connection):
    ids = [cpu_connection.pack("stats") for _ in range(3000)]
    cpu_connection.socket.setblocking(True)
    cpu_connection.socket.sendall(b"".join(message for _, message in ids))
    cpu_connection.socket.setblocking(False)
    assert [cpu_connection.receive().id for _ in ids] == [request_id for request_id, _ in ids]
