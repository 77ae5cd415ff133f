"""No process takes the last of a limit that all share, and the log names the one that is refused."""

import math
import os
import re
import resource

import numpy as np
import pytest

from tests.support.daemon import Daemon, options
from tests.support.memfd import memfd
from tests.support.scenes import endless
from tests.support.serving import KIB, MIB, assert_refused, assert_serves, ballast
from tests.support.settings import DAEMON
from tests.support.strangers import stranger, unshare
from tests.support.waiting import eventually


def assert_only_the_leaker_is_refused(daemon, leaker):
    [refusal] = leaker.connections[-1].receive_until_closed()
    assert (refusal.id, refusal.code) == (0, "overloaded")
    assert "max_connections" in refusal.message
    assert_serves(leaker.connections[0])
    with daemon.connect() as other:
        assert other.call("health").code == "ok"
        assert_serves(other)


def test_a_process_that_leaks_connections(start):
    daemon = start()
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 4500:
        pytest.skip("this user cannot have 4,096 connections")
    with stranger(daemon.path, 4096) as leaker:
        assert_only_the_leaker_is_refused(daemon, leaker)
    assert len(re.findall(f"refusing process {leaker.pid} of user {os.geteuid()}: ", daemon.log)) == 1
    assert daemon.log.count("refusing") == 1


def test_many_processes_that_leak(start, clean_up):
    daemon = start(max_connections=512)
    leakers = [clean_up.enter_context(stranger(daemon.path, 20 if index else 512)) for index in range(12)]
    assert_only_the_leaker_is_refused(daemon, leakers[-1])


def test_a_leak_from_another_pid_namespace():
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 9):
        pytest.skip("this kernel does not tell processes of other namespaces apart")
    command = [*unshare("--pid", "--kill-child", "--mount-proc"), str(DAEMON)]
    with (
        Daemon(*options(backend="cpu", max_connections=64), command=command) as daemon,
        stranger(daemon.path, 70) as leaker,
    ):
        assert_only_the_leaker_is_refused(daemon, leaker)
    assert re.search(
        r"refusing a process of user \d+ in another pid namespace \(pidfd inode [1-9]", daemon.log
    )


def test_the_limit_on_connections_fits_that_on_descriptors():
    with Daemon("--backend", "cpu", command=["prlimit", "--nofile=400", str(DAEMON)]) as daemon:
        with stranger(daemon.path, 420) as leaker:
            assert_only_the_leaker_is_refused(daemon, leaker)
            assert leaker.connections[0].call("info").unwrap()["limits"]["max_connections"] == 144
        assert "max-connections is lowered from 4096 to 144" in daemon.log


def test_a_process_with_many_requests(start, connect):
    daemon = start(max_total_requests=64)
    with stranger(daemon.path, 4) as greedy:
        for connection in greedy.connections:
            last = connection.submit_all("nms", [endless()] * 16)[-1]
            connection.call("info").unwrap()
        assert connection.wait(last).code == "overloaded"
        assert_serves(other := connect(daemon))
        assert other.call("health").code == "ok"
    assert f"refusing process {greedy.pid} " in daemon.log


def test_a_connection_behind_a_proxy_leaves_room_for_the_proxys_others(start, connect):
    daemon = start(max_total_requests=64)
    greedy, other = connect(daemon), connect(daemon)
    assert greedy.wait(greedy.submit_all("nms", [endless()] * 64)[-1]).code == "overloaded"
    assert_serves(other)


def test_a_process_with_many_regions(start, connect):
    daemon = start(max_total_regions=32)
    with stranger(daemon.path) as greedy, memfd(KIB) as descriptor:
        [connection] = greedy.connections
        codes = [connection.call("region.map", {"size": KIB}, [descriptor]).code for _ in range(32)]
        assert (codes[0], codes[-1]) == ("ok", "overloaded")
        connect(daemon).region(KIB)


def test_a_process_with_many_bytes(start_emulated, connect):
    daemon = start_emulated(max_total_bytes=8 * MIB, max_message_bytes=MIB)
    other, request = connect(daemon), ballast(200 * KIB)
    with stranger(daemon.path, 44) as greedy, daemon.fault("hang"):
        for connection in greedy.connections:
            connection.socket.sendall(connection.pack("nms", request)[1][: 100 * KIB])
        assert eventually(lambda: f"refusing process {greedy.pid} " in daemon.log)
        waiting = other.submit("nms", request)
        other.call("info").unwrap()
    assert other.wait(waiting).code == "ok"


def padded_convolution(region, padding):
    side = 8 + 2 * padding
    place = region.memory[: 64 * side * side * 4].view(np.float32).reshape(1, 64, side, side)
    weights = np.ones((64, 1, 1, 1), np.float32)
    return {"x": np.ones((1, 1, 8, 8), np.float32), "w": weights, "padding": padding, "out": {"y": place}}


def test_untouched_pages_count_against_their_client_until_it_unmaps_them(start, connect):
    client = connect(start(max_untouched_bytes=6 * MIB))
    first, second = client.region(4 * MIB), client.region(4 * MIB)
    for _ in range(2):
        assert client.call("conv2d", padded_convolution(first, 60)).code == "ok"
        assert client.stats()["untouched_bytes"] == 4 * MIB
    assert_refused(client.call("conv2d", padded_convolution(second, 60)), "too_large", 6 * MIB, 4 * MIB)

    second.memory[:] = 0
    assert client.call("conv2d", padded_convolution(second, 60)).code == "ok"
    client.call("region.unmap", {"region": first.id}).unwrap()
    assert client.stats()["untouched_bytes"] == 0


def test_a_result_that_cannot_fit_is_refused_before_it_is_made(cpu_connection):
    before = cpu_connection.stats()["cpu_requests"]
    # The region is no larger than it must be, since ThreadSanitizer leaves little address space in one piece.
    limit = cpu_connection.call("info").unwrap()["limits"]["max_untouched_bytes"]
    padding = math.isqrt(limit // (64 * 4)) // 2 + 1
    reply = cpu_connection.call("conv2d", padded_convolution(cpu_connection.region(2 * limit), padding))
    assert reply.code == "too_large"
    assert "max_untouched_bytes" in reply.message
    assert cpu_connection.stats()["cpu_requests"] == before


def test_a_sparse_tensor_counts_for_the_pages_that_it_touches(start, connect):
    client = connect(start())
    table = client.region(64 * MIB).memory.view(np.float32).reshape(64, -1)
    for column in (0, 1, 4096):
        request = {"boxes": np.ones((64, 4), np.float32), "scores": table[:, column], "iou_threshold": 0.5}
        client.nms(request)
    assert client.stats()["untouched_bytes"] == 2 * 64 * os.sysconf("SC_PAGE_SIZE")
