"""Pooled memory keeps to its cap, and goes back when it is not used."""

import numpy as np
import pytest

from tests.support.compare import assert_same
from tests.support.metrics import metrics_of
from tests.support.serving import MIB, assert_serves, ballast, small_answer
from tests.support.waiting import eventually

KEPT = 64 * MIB


def pooled(client, kind):
    return metrics_of(client).total(f"kiln_{kind}_memory_bytes")


def roomy_request():
    """Needs more working memory than an idle pool keeps, and little time: all but one frame is padding."""
    return {
        "logits": np.broadcast_to(np.zeros(2, np.float32), (1, 2000, 2001, 2)),
        "labels": np.ones((1, 2000), np.int32),
        "input_lengths": np.ones(1, np.int32),
        "label_lengths": np.ones(1, np.int32),
        "grad": False,
    }


def test_requests_of_growing_sizes_stay_within_the_cap(start_emulated, connect):
    cap = 24 * MIB
    client = connect(start_emulated(streams=2, max_gpu_memory=cap, max_pinned_memory=cap))
    for size in range(2, 17, 2):
        assert_same(client.nms(ballast(size * MIB)), small_answer())
        assert pooled(client, "device") <= cap
        assert pooled(client, "pinned") <= cap
    assert pooled(client, "device") >= 16 * MIB
    assert client.stats()["device_frees"] > 0


@pytest.mark.parametrize("traffic", [False, True], ids=["idle", "small traffic"])
def test_a_gpus_pool_shrinks(start_emulated, connect, traffic):
    client = connect(start_emulated(idle_ms=300))
    assert_same(client.nms(ballast(72 * MIB)), small_answer())

    def has_shrunk():
        if traffic:
            assert_serves(client)
        return max(pooled(client, "device"), pooled(client, "pinned")) <= KEPT

    assert eventually(has_shrunk)
    assert client.stats()["device_frees"] > 0
    assert_serves(client)


def test_a_pool_is_kept_until_idle_ms_and_counted(start_emulated, connect):
    client = connect(start_emulated(idle_ms=3_600_000))
    assert_same(client.nms(ballast(72 * MIB)), small_answer())
    stats, metrics = client.stats(), metrics_of(client)
    assert metrics.total("kiln_device_memory_bytes") == stats["device_bytes"] > 72 * MIB
    assert metrics.total("kiln_device_allocations_total") == stats["device_allocs"]
    assert metrics.total("kiln_device_frees_total") == stats["device_frees"]


def test_the_cpus_pool_shrinks(start, connect):
    keeping, shrinking = connect(start(idle_ms=3_600_000)), connect(start(idle_ms=100))
    for client in (keeping, shrinking):
        client.call("rnnt_loss", roomy_request()).unwrap()
    assert eventually(lambda: pooled(shrinking, "host") <= KEPT)
    assert pooled(keeping, "host") > KEPT
