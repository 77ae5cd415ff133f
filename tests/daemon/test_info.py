"""What the daemon says of itself, and which backend serves a request."""

import pytest

from tests.support import reference
from tests.support.compare import assert_same
from tests.support.daemon import Daemon
from tests.support.scenes import scene
from tests.support.waiting import eventually


@pytest.mark.parametrize("params", [None, {}], ids=["[]", "[{}]"])
def test_info(connection, backend, params):
    info = connection.call("info", params).unwrap()
    assert info["protocol"] == 1
    assert info["version"][0].isdigit()
    assert backend in info["backends"]
    assert bool(info["devices"]) == (backend == "cuda")
    assert {"nms", "info", "stats", "cancel", "region.map", "region.unmap"} <= set(info["methods"])
    assert {"radon", "backproject", "fbp", "conv2d", "conv2d_backward"} <= set(info["methods"])
    assert info["limits"]["max_message_bytes"] == 256 << 20


def test_health_names_what_it_checked(connection):
    health, info = (connection.call(method).unwrap() for method in ("health", "info"))
    assert health["status"] == "ok"
    expected = [device["name"] for device in info["devices"] if device["open"]] or ["cpu"]
    assert [each["device"] for each in health["checked"]] == expected
    assert all(each["us"] >= 0 for each in health["checked"])


def test_every_listed_method_exists(cpu_connection):
    for method in cpu_connection.call("info").unwrap()["methods"]:
        assert cpu_connection.call(method).code != "unknown_method"


def test_stats_count_requests_and_errors(connection, backend):
    assert eventually(lambda: connection.stats()["connections"] == 1)
    start, before = connection.stats(), connection.stats()
    for _ in range(5):
        connection.nms(scene())
    for method in ("nms", "nope"):
        assert connection.call(method).code != "ok"
    after = connection.stats()

    grown = {name: after[name] - before[name] for name in ("requests", "errors", "cuda_requests", "batches")}
    stats_itself = before["requests"] - start["requests"]
    on_gpu = 5 if backend == "cuda" else 0
    assert grown == {"requests": 7 + stats_itself, "errors": 2, "cuda_requests": on_gpu, "batches": on_gpu}
    assert after["device_allocs"] >= after["device_frees"]


def test_stats_show_current_connections_and_regions(daemon, connection):
    def current():
        stats = connection.stats()
        return stats["connections"], stats["regions"]

    assert eventually(lambda: current() == (1, 0))
    with daemon.connect() as other:
        first, _ = other.region(4096), other.region(4096)
        assert current() == (2, 2)
        other.call("region.unmap", {"region": first.id}).unwrap()
        assert current() == (2, 1)
    assert eventually(lambda: current() == (1, 0))


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_a_steady_load_allocates_no_device_memory(connection):
    def allocations_after_a_round():
        for _ in range(30):
            connection.nms(scene())
        return connection.stats()["device_allocs"]

    assert allocations_after_a_round() == allocations_after_a_round() > 0


def test_a_backend_that_the_daemon_lacks_is_unsupported(cpu_connection):
    reply = cpu_connection.call("nms", scene() | {"backend": "cuda"})
    assert reply.code == "unsupported"
    assert "backend" in reply.message
    assert cpu_connection.call("nms", scene() | {"backend": "cpu"}).code == "ok"


def test_auto_says_what_it_chose_and_lets_a_request_choose(backend):
    expected = reference.nms(scene())
    with Daemon() as daemon, daemon.connect() as connection:
        assert_same(connection.nms(scene() | {"backend": backend}), expected)
        assert connection.stats()["cuda_requests"] == (backend == "cuda")
        assert_same(connection.nms(scene()), expected)
        chosen = "cuda" if "cuda" in connection.call("info").unwrap()["backends"] else "cpu"
    assert chosen in daemon.log.lower()
