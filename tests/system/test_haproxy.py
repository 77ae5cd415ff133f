"""Clients that reach their daemons through HAProxy and mutual TLS."""

import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import msgpack
import numpy as np
import pytest

from tests.support import libkiln
from tests.support.compare import assert_same
from tests.support.reference import nms
from tests.support.scenes import scene
from tests.support.settings import PATIENCE_S
from tests.support.waiting import eventually
from tests.support.wire import Connection
from tests.system.cluster import Cluster, requests_seen
from tests.system.tools import need

CLIENTS = 4
CPU = ("--backend", "cpu", "--spin-us", "0")


@pytest.fixture
def cluster(prefix, folder):
    need("openssl")
    with ExitStack() as stack:
        yield Cluster(prefix / "share/kiln/haproxy", folder, stack)


def call_until(stop, path, number, answered):
    """Alternates between two scenes, so that a stale copy of a region shows. Half the clients use one."""
    scenes = [scene(seed=2 * number + turn) | {"max_total": 50, "padded": True} for turn in range(2)]
    expected = [nms(request) for request in scenes]
    with libkiln.Client(path) as client:
        request = {name: np.copy(v) if isinstance(v, np.ndarray) else v for name, v in scenes[0].items()}
        if number >= CLIENTS // 2:
            region = client.region(1 << 20)
            request = region.place(request) | {"out": region.outputs_like(expected[0])}
        while not stop.is_set():
            turn = answered[number] % 2
            for name in ("boxes", "scores"):
                request[name][...] = scenes[turn][name]
            assert_same(client.nms(request), expected[turn])
            answered[number] += 1


@pytest.mark.parametrize("loss", ["daemon killed", "daemon stopped", "proxy killed"])
def test_losing_one_of_two_daemons_loses_no_call(cluster, loss):
    cluster.add_daemon(*CPU)
    cluster.add_daemon(*CPU)
    path = cluster.add_client_host()
    stop, answered = threading.Event(), [0] * CLIENTS

    with ThreadPoolExecutor(CLIENTS) as threads:
        clients = []

        def all_go_on():
            goals = [count + 30 for count in answered[: len(clients)]]
            assert eventually(
                lambda: (
                    any(client.done() for client in clients)
                    or all(answered[number] >= goal for number, goal in enumerate(goals))
                )
            )

        try:
            # One by one, so that each daemon gets a client of either kind.
            for number in range(CLIENTS):
                clients.append(threads.submit(call_until, stop, path, number, answered))
                all_go_on()
            served = [cluster.nms_requests(index) for index in range(2)]
            if loss == "daemon stopped":
                assert cluster.daemons[0].stop() == 0
            else:
                (cluster.daemons if loss == "daemon killed" else cluster.daemon_proxies)[0].kill()
            all_go_on()
        finally:
            stop.set()
        for client in clients:
            client.result()
    assert min(served) >= 30
    cluster.client_proxy.wait_for_log("daemons/first is DOWN")
    assert "daemons/second is DOWN" not in cluster.client_proxy.log


def test_a_call_on_a_hung_gpu_moves_to_the_other_daemon(cluster, folder):
    cluster.add_daemon("--backend", "cuda", "--hang-ms", "500", program="kilnd_emulated")
    cluster.add_daemon(*CPU)
    path = cluster.add_client_host()
    request = scene(images=1, boxes=10)
    with ExitStack() as stack:
        for _ in range(4):
            client = stack.enter_context(libkiln.Client(path))
            client.nms(request)
            if cluster.nms_requests(0):
                break
        (folder / "hang").touch()
        before = cluster.nms_requests(1)
        assert_same(client.nms(request), nms(request))
    assert "daemons/first is DOWN" in cluster.client_proxy.log
    assert cluster.nms_requests(1) == before + 1

    (folder / "hang").unlink()
    cluster.client_proxy.wait_for_log("daemons/first is UP")


def test_a_daemon_of_another_authority_gets_no_client(cluster):
    cluster.add_daemon(*CPU)
    cluster.add_daemon(*CPU, authority="other")
    # With no health checks, the refusal has to come on the clients' own connections, with no call resent.
    path = cluster.add_client_host(check_interval=None)
    for _ in range(4):
        with libkiln.Client(path) as client:
            client.nms(scene())
    assert [cluster.nms_requests(index) for index in range(2)] == [4, 0]


def test_a_full_daemon_passes_its_checks(cluster):
    cluster.add_daemon(*CPU, "--max-connections", "4")
    cluster.add_daemon(*CPU)
    with ExitStack() as stack:
        watcher = stack.enter_context(Connection(cluster.sockets[0]))
        cluster.add_client_host(check_interval="1s")  # also the time that a check has for its handshake
        assert eventually(lambda: requests_seen(watcher, "health") >= 3)

        def has_refused_checks():
            stats = watcher.stats()
            if stats["connections"] < 4:
                stack.enter_context(Connection(cluster.sockets[0]))
            return stats["connections_refused"] >= 8  # a few may be this test's own

        assert eventually(has_refused_checks)
        assert "DOWN" not in cluster.client_proxy.log


def reply_over_tls(port, authority, certificate):
    context = ssl.create_default_context(cafile=authority)
    if certificate:
        context.load_cert_chain(certificate)
    with (
        socket.create_connection(("127.0.0.1", port), PATIENCE_S) as plain,
        context.wrap_socket(plain, server_hostname="kilnd") as secured,
        suppress(ssl.SSLError, ConnectionError),  # TLS 1.3 refuses a client after its handshake has ended
    ):
        secured.sendall(msgpack.packb([0, 1, "info", []]))
        return secured.recv(1 << 16)
    return b""


def test_only_a_client_certificate_of_the_authority_is_let_in(cluster):
    cluster.add_daemon(*CPU)
    good = cluster.issue("client", "good")
    certificates = {
        "good": good / "client.pem",
        "none": None,
        "of another authority": cluster.issue("client", "stranger", "other") / "client.pem",
        "of a daemon": cluster.issue("daemon", "neighbour") / "daemon.pem",
    }
    replies = {
        case: reply_over_tls(cluster.ports[0], good / "ca.crt", pem) for case, pem in certificates.items()
    }
    assert [case for case, reply in replies.items() if reply] == ["good"]
