"""The search for the fastest launch, on a GPU or the emulator, and what of it outlives the daemon."""

import numpy as np
import pytest

from tests.support.daemon import Daemon, options
from tests.support.waiting import eventually

pytestmark = pytest.mark.parametrize("backend", ["cuda"], indirect=True)

PROFILING_RUNS = 3
VALUES = np.random.default_rng(0).standard_normal((26, 2, 2, 2), np.float32)
REQUEST = {"x": VALUES[:2], "w": VALUES[2:]}


def start(backend, folder):
    return Daemon(*options(backend=backend, streams=1, state_dir=folder))


def entries(client):
    return client.call("tuning").unwrap()["entries"]


def convolve(client):
    return client.call("conv2d", REQUEST).unwrap()["y"].tobytes()


def search(client):
    """Returns its entry, having seen that each request is one profiling run with the same bits."""
    assert entries(client) == []
    first = convolve(client)
    (entry,) = entries(client)
    assert [time is None for time in entry["times_us"].values()][:2] == [False, True]
    for _ in range(PROFILING_RUNS * len(entry["times_us"]) - 1):
        assert not entry["ended"]
        assert convolve(client) == first
        (entry,) = entries(client)
    assert entry["ended"]
    assert entry["times_us"][entry["best"]] == min(entry["times_us"].values())
    assert entry["model"] == client.call("info").unwrap()["devices"][0]["name"]
    return entry


def test_a_search_outlives_a_killed_daemon(backend, tmp_path):
    folder = tmp_path / "made" / "when needed"
    with start(backend, folder) as daemon, daemon.connect() as client:
        assert not folder.exists()
        found = search(client)
        assert eventually((folder / "tuning").exists)
        daemon.kill()
    with start(backend, folder) as daemon, daemon.connect() as client:
        convolve(client)
        assert entries(client) == [found | {"times_us": pytest.approx(found["times_us"])}]


def test_an_empty_batch_starts_no_search(backend, tmp_path):
    with start(backend, tmp_path) as daemon, daemon.connect() as client:
        empty = REQUEST | {"x": VALUES[:0], "dy": np.ones((0, 24, 1, 1), np.float32)}
        assert not client.call("conv2d_backward", empty).unwrap()["dw"].any()
        assert entries(client) == []


def test_a_later_file_costs_one_warning_and_is_left_alone(backend, tmp_path):
    file = tmp_path / "tuning"
    file.write_text("kiln-tuning 2\n")
    with start(backend, tmp_path) as daemon, daemon.connect() as client:
        search(client)
    assert daemon.log.count(f"{file}: it has format version 2") == 1
    assert file.read_text() == "kiln-tuning 2\n"
