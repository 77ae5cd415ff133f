"""How a byte stream becomes requests, and what becomes of bytes that are none."""

import socket
import struct
import time

import msgpack
import pytest

from tests.support import reference
from tests.support.compare import assert_same
from tests.support.daemon import Daemon
from tests.support.memfd import memfd
from tests.support.scenes import scene

MAX_DEPTH = 16
MAX_VALUES = 1 << 18

# [0, 7, "info", and then whatever a test appends as its parameters.
OPENING = b"\x94\x00\x07\xa4info"


def claim(marker, count):
    return marker + struct.pack(">I", count)


def assert_goes_on(connection):
    assert connection.call("info").code == "ok"


def test_a_request_sent_byte_by_byte(cpu_connection):
    request = scene(images=1, boxes=6, classes=1)
    request_id, message = cpu_connection.pack("nms", request)
    for position in range(len(message)):
        cpu_connection.send(message[position : position + 1])
        time.sleep(0.0002)
    assert_same(cpu_connection.wait(request_id).unwrap(), reference.nms(request))


@pytest.mark.parametrize("piece", [7, 1000, 65537, 1 << 30])
def test_requests_glued_and_cut_anywhere(cpu_connection, piece):
    requests = [scene(seed, boxes=30 if piece < 1000 else 900) for seed in range(6)]
    packed = [cpu_connection.pack("nms", request) for request in requests]
    stream = b"".join(message for _, message in packed)
    for start in range(0, len(stream), piece):
        cpu_connection.send(stream[start : start + piece])
    for (request_id, _), request in zip(packed, requests, strict=True):
        assert_same(cpu_connection.wait(request_id).unwrap(), reference.nms(request))


@pytest.mark.parametrize("count", [1, 16, 17])
def test_half_a_request_holds_up_none_of_those_before_it(start, connect, count):
    client, request = connect(start(threads=4)), scene()
    packed = [client.pack("nms", request) for _ in range(count + 1)]
    client.send(b"".join(message for _, message in packed)[:-10])
    for request_id, _ in packed[:-1]:
        assert_same(client.wait(request_id).unwrap(), reference.nms(request))


def test_half_a_request_holds_up_no_one_else(cpu_daemon, cpu_connection):
    request_id, message = cpu_connection.pack("nms", scene())
    cpu_connection.send(message[:500])
    with cpu_daemon.connect() as other:
        assert_goes_on(other)
    cpu_connection.send(message[500:])
    assert cpu_connection.wait(request_id).code == "ok"


@pytest.mark.parametrize("request_id", [0, 127, 128, 65536, 2**32 - 1])
def test_ids_are_echoed(cpu_connection, request_id):
    cpu_connection.send(msgpack.packb([0, request_id, "info", []]))
    reply = cpu_connection.receive()
    assert (reply.id, reply.code) == (request_id, "ok")


def test_longer_encodings_mean_the_same(cpu_connection):
    kind, request_id = b"\xd0\x00", b"\xd3" + struct.pack(">q", 9)
    method, params = claim(b"\xdb", 4) + b"info", b"\xdc\x00\x01" + claim(b"\xdf", 0)
    cpu_connection.send(claim(b"\xdd", 4) + kind + request_id + method + params)
    reply = cpu_connection.receive()
    assert (reply.id, reply.code) == (9, "ok")


@pytest.mark.parametrize(
    ("message", "ids"),
    [
        (7, {0}),
        (None, {0}),
        ("info", {0}),
        ({"method": "info"}, {0}),
        (msgpack.ExtType(1, b"abc"), {0}),
        ([], {0}),
        ([0, "seven", "info", []], {0}),
        ([0, -7, "info", []], {0}),
        ([0, 7.0, "info", []], {0}),
        ([0, 7, 7, []], {7}),
        ([0, 7, "info", {}], {7}),
        ([0, 7, "info"], {0, 7}),
        ([0, 7, "info", [], []], {0, 7}),
        ([1, 7, None, {}], {0, 7}),
    ],
    ids=repr,
)
def test_a_whole_message_that_is_no_request(cpu_connection, message, ids):
    cpu_connection.send(msgpack.packb(message))
    reply = cpu_connection.receive()
    assert reply.code == "bad_request"
    assert reply.id in ids
    assert_goes_on(cpu_connection)


@pytest.mark.parametrize("params", [[7], [[]], [{}, {}], [{7: 7}]], ids=repr)
def test_parameters_are_one_map_with_string_keys(cpu_connection, params):
    cpu_connection.send(msgpack.packb([0, 7, "nms", params]))
    assert cpu_connection.wait(7).code in ("bad_request", "bad_argument")
    assert_goes_on(cpu_connection)


@pytest.mark.parametrize(
    "method", ["nope", "", "NMS", "nms\0", "info.", "x" * 5000], ids=lambda m: repr(m[:9])
)
def test_an_unknown_method(cpu_connection, method):
    reply = cpu_connection.call(method)
    assert reply.code == "unknown_method"
    assert method[:3] in reply.message
    assert_goes_on(cpu_connection)


def test_an_error_about_bytes_that_are_no_text_is_still_text(cpu_connection):
    cpu_connection.send(b"\x94\x00\x07\xa3\xff\xfe\xc3\x90")
    assert cpu_connection.wait(7).code == "unknown_method"


def test_bytes_that_are_no_msgpack_close_the_connection(cpu_connection):
    request_id, message = cpu_connection.pack("nms", scene(boxes=2000))
    cpu_connection.send(message + b"\xc1")
    replies = cpu_connection.receive_until_closed()
    assert {reply.id: reply.code for reply in replies} == {request_id: "ok", 0: "bad_request"}


@pytest.mark.parametrize("marker", [b"\xc6", b"\xdb", b"\xc9"], ids=["bin", "str", "ext"])
def test_a_claimed_size_is_refused_before_its_bytes_arrive(cpu_connection, marker):
    limit = cpu_connection.call("info").unwrap()["limits"]["max_message_bytes"]
    cpu_connection.send(OPENING + claim(marker, 2**32 - 1) + b"\x01")
    (reply,) = cpu_connection.receive_until_closed()
    assert (reply.id, reply.code) == (7, "too_large")
    assert str(limit) in reply.message


@pytest.mark.parametrize(
    "params",
    [
        claim(b"\xdd", 2**32 - 1),
        claim(b"\xdf", 2**31),
        claim(b"\xdd", MAX_VALUES + 1),
        claim(b"\xdd", MAX_VALUES // 2) + claim(b"\xdd", MAX_VALUES // 2),
        b"\x91" * MAX_DEPTH + b"\x00",
    ],
    ids=["array", "map", "one too many", "too many together", "too deep"],
)
def test_too_many_or_too_deep_values_close_the_connection(cpu_connection, params):
    cpu_connection.send(OPENING + params)
    assert [(reply.id, reply.code) for reply in cpu_connection.receive_until_closed()] == [(7, "too_large")]


@pytest.mark.parametrize(
    "value",
    [b"\x91" * (MAX_DEPTH - 3) + b"\x00", msgpack.packb([0] * (MAX_VALUES - 8))],
    ids=["depth", "values"],
)
def test_a_message_at_the_limits_is_read(cpu_connection, value):
    cpu_connection.send(OPENING + b"\x91\x81\xa5extra" + value)
    assert cpu_connection.wait(7).code == "bad_argument"
    assert_goes_on(cpu_connection)


def test_the_byte_limit_is_exact():
    limit = 70_000

    def message_of(size):
        head = OPENING + b"\x91\x81\xa5extra"
        payload = size - len(head) - 5
        return head + claim(b"\xc6", payload), bytes(payload)

    with Daemon("--backend", "cpu", "--max-message-bytes", str(limit)) as daemon, daemon.connect() as client:
        assert client.call("info").unwrap()["limits"]["max_message_bytes"] == limit
        client.send(b"".join(message_of(limit)))
        assert client.wait(7).code == "bad_argument"
        client.send(message_of(limit + 1)[0])
        (reply,) = client.receive_until_closed()
    assert reply.code == "too_large"
    assert str(limit) in reply.message
    assert str(limit + 1) in reply.message


def test_a_client_that_half_closes_gets_its_answers(connection):
    request = scene(boxes=3000)
    ids = connection.submit_all("nms", [request] * 8)
    connection.socket.shutdown(socket.SHUT_WR)
    replies = connection.receive_until_closed()
    assert sorted(reply.id for reply in replies) == ids
    expected = reference.nms(request)
    for reply in replies:
        assert_same(reply.unwrap(), expected)


def test_a_request_cut_short_is_not_run(cpu_connection):
    cpu_connection.send(cpu_connection.pack("nms", scene())[1][:-1])
    cpu_connection.socket.shutdown(socket.SHUT_WR)
    (reply,) = cpu_connection.receive_until_closed()
    assert reply.code == "bad_request"
    assert "ended inside a message" in reply.message


@pytest.mark.parametrize("method", ["info", "nms", "no_such_method", "region.map"])
def test_a_notification_gets_no_reply(cpu_connection, method):
    with memfd(4096) as descriptor:
        cpu_connection.send(msgpack.packb([2, method, []]), [descriptor] if method == "region.map" else [])
    asked = cpu_connection.submit("stats")
    cpu_connection.socket.shutdown(socket.SHUT_WR)
    assert [(reply.id, reply.code) for reply in cpu_connection.receive_until_closed()] == [(asked, "ok")]
