"""No client makes the daemon grow without bound."""

import os
import resource
import select
import socket
from pathlib import Path

import numpy as np
import pytest

from tests.support import memfd, reference
from tests.support.arena import bytes_for
from tests.support.compare import assert_same
from tests.support.scenes import scene
from tests.support.serving import KIB, MIB, is_sanitized, resident_bytes
from tests.support.settings import FULL
from tests.support.waiting import eventually

KEPT_BYTES = (64 + 32) * MIB  # of the pool, and of the heap


def open_descriptors(daemon):
    return len(os.listdir(f"/proc/{daemon.pid}/fd"))


def mapped_regions(daemon):
    return Path(f"/proc/{daemon.pid}/maps").read_text().count(f"memfd:{memfd.NAME}")


def visit(daemon, manner):
    """Connects, and leaves in one of five manners."""
    request = scene(boxes=20)
    with daemon.connect() as visitor, memfd.memfd(4096, seals=0) as unsealed:
        if manner == 0:
            visitor.nms(visitor.region(bytes_for(request)).place(request))
        elif manner == 1:
            visitor.submit_all("nms", [visitor.region(bytes_for(request)).place(request)] * 3)
        elif manner == 2:
            visitor.call("region.map", {"size": 4096}, [unsealed])
        elif manner == 3:
            visitor.send(visitor.pack("region.map", {"size": 4096})[1][:5], [unsealed])
        else:
            visitor.submit("info", None, [unsealed] * 3)
            visitor.receive_until_closed()


def test_descriptors_and_mappings_return_to_their_start(daemon, connection, backend):
    def settled():
        stats = connection.stats()
        return (stats["connections"], stats["regions"], mapped_regions(daemon)) == (1, 0, 0)

    # A backend opens some descriptors of its own on first use.
    for manner in range(10):
        visit(daemon, manner % 5)
    assert eventually(settled)
    start = open_descriptors(daemon)
    for manner in range(2000 if FULL and backend == "cpu" else 200):
        visit(daemon, manner % 5)
    assert eventually(settled)
    assert eventually(lambda: open_descriptors(daemon) <= start)


def test_memory_returns_to_its_start_after_thousands_of_visits(start, connect):
    daemon = start(spin_us=0)
    if is_sanitized(daemon):
        pytest.skip("a sanitizer keeps freed memory, and finds leaks by itself")
    monitor = connect(daemon)

    def resident_after(visits):
        for manner in range(visits):
            visit(daemon, manner % 5)
        assert eventually(lambda: monitor.stats()["connections"] == 1)
        assert eventually(lambda: monitor.stats()["message_bytes"] == monitor.stats()["region_bytes"] == 0)
        return resident_bytes(daemon)

    warm = resident_after(200)
    assert resident_after(2000) - warm < 512 * KIB


def long_convolution():
    """Lasts for several turns, so that many workers hold working memory at once."""
    ones = {"x": (1, 64, 80, 80), "w": (64, 64, 15, 15)}
    return {name: np.broadcast_to(np.float32(1), shape) for name, shape in ones.items()}


def large_reply():
    return scene(images=1, boxes=10) | {"padded": True, "max_total": 200_000}


@pytest.mark.parametrize(
    ("method", "make_request", "repeats"), [("nms", large_reply, 4), ("conv2d", long_convolution, 1)]
)
def test_memory_that_a_burst_took_goes_back_to_the_system(start, connect, method, make_request, repeats):
    daemon = start(threads=32, idle_ms=200)
    if is_sanitized(daemon):
        pytest.skip("a sanitizer keeps freed memory, and finds leaks by itself")
    clients = [connect(daemon) for _ in range(32)]
    allowed = resident_bytes(daemon) + KEPT_BYTES
    pipelines = [client.submit_all(method, [make_request()] * repeats) for client in clients]
    assert eventually(lambda: resident_bytes(daemon) > allowed + 32 * MIB)

    # This connection's memory lies above the burst's in the heap, and outlives it.
    connect(daemon).nms(scene(boxes=20))
    for client, pipeline in zip(clients, pipelines, strict=True):
        for request_id in pipeline:
            client.wait(request_id).unwrap()
    assert eventually(lambda: resident_bytes(daemon) < allowed)


def test_a_request_whose_reply_cannot_be_allocated_never_runs(start, connect):
    daemon = start()
    if is_sanitized(daemon):
        pytest.skip("a sanitizer ends the process when an allocation fails")
    client, before = connect(daemon), resource.getrlimit(resource.RLIMIT_AS)
    mapped = int(Path(f"/proc/{daemon.pid}/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    request = scene(images=1, boxes=10) | {"padded": True, "max_total": 4_000_000}
    resource.prlimit(daemon.pid, resource.RLIMIT_AS, (mapped + 8 * MIB, before[1]))
    reply = client.call("nms", request)
    resource.prlimit(daemon.pid, resource.RLIMIT_AS, before)
    assert (reply.code, client.stats()["cpu_requests"]) == ("out_of_memory", 0)
    assert "a reply of" in reply.message
    assert client.call("nms", request).code == "ok"


def send_until_stalled(connection, request, at_most):
    """Returns the ids sent. A slow daemon only makes the list shorter."""
    poller = select.poll()
    poller.register(connection.socket, select.POLLOUT)
    ids = []
    while len(ids) < at_most and poller.poll(300):
        request_id, message = connection.pack("nms", request)
        assert connection.socket.send(message, socket.MSG_DONTWAIT) == len(message)
        ids.append(request_id)
    return ids


def test_a_client_that_never_reads_is_no_longer_read_from(cpu_daemon, cpu_connection):
    request = scene(images=1, boxes=10) | {"padded": True, "max_total": 2000}
    expected = reference.nms(request)
    half_a_gigabyte = (1 << 29) // sum(array.nbytes for array in expected.values())
    ids = send_until_stalled(cpu_connection, request, half_a_gigabyte)
    assert len(ids) < half_a_gigabyte

    with cpu_daemon.connect() as other:
        assert_same(other.nms(request), expected)
    for request_id in ids:
        assert_same(cpu_connection.wait(request_id).unwrap(), expected)


def test_a_client_that_leaves_its_replies_unread_is_forgotten(cpu_daemon, cpu_connection):
    with cpu_daemon.connect() as deaf:
        send_until_stalled(deaf, scene(images=1, boxes=10) | {"padded": True, "max_total": 20_000}, 2000)
    assert eventually(lambda: cpu_connection.stats()["connections"] == 1)


def test_a_very_long_pipeline_is_answered_in_full(connection):
    request = scene(images=1, boxes=8, classes=1)
    expected = reference.nms(request)
    for request_id in connection.submit_all("nms", [request] * (10_000 if FULL else 2500)):
        assert_same(connection.wait(request_id).unwrap(), expected)
