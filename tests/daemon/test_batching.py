"""A request's answer does not depend on its company."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import reference
from tests.support.arena import bytes_for
from tests.support.compare import assert_same
from tests.support.daemon import Daemon
from tests.support.random_requests import random_request
from tests.support.scenes import scene
from tests.support.settings import FULL
from tests.support.workloads import NAMES, answer, workload

MIXED = [random_request(seed) for seed in range(1000, 1120 if FULL else 1040)]


def pipeline(connection, requests):
    return [connection.wait(request_id) for request_id in connection.submit_all("nms", requests)]


def test_pipelined_requests_equal_the_same_alone(connection):
    alone = [connection.nms(request) for request in MIXED]
    region = connection.region(bytes_for(*MIXED))
    placed = [region.place(request) for request in MIXED]
    for reply, expected in zip(pipeline(connection, MIXED + placed), alone * 2, strict=True):
        assert_same(reply.unwrap(), expected)


def test_many_clients_equal_one_alone(daemon, connection):
    alone = [connection.nms(request) for request in MIXED]

    def run_client(seed):
        order = np.random.default_rng(seed).permutation(len(MIXED))[:24]
        with daemon.connect() as own:
            for reply, which in zip(pipeline(own, [MIXED[i] for i in order]), order, strict=True):
                assert_same(reply.unwrap(), alone[which])

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(run_client, range(8)))


def test_large_and_small_workloads_share_batches(connection):
    requests = [workload(name, FULL) for name in NAMES]
    region = connection.region(bytes_for(*requests))
    placed = [region.place(request) for request in requests]
    for reply, name in zip(pipeline(connection, placed * 2), NAMES * 2, strict=True):
        assert_same(reply.unwrap(), answer(name, FULL))


def test_a_failing_request_spares_its_neighbours(connection):
    good = scene(classes=1)
    good["scores"] = good["scores"][..., 0]
    expected = reference.nms(good)
    too_small = connection.region(4096).empty([1], np.dtype(np.int32))
    failures = [
        ({"iou_threshold": 2}, "bad_argument"),
        ({"classes": np.full(good["scores"].shape, -1, np.int32)}, "bad_argument"),
        ({"out": {"indices": too_small}}, "too_large"),
        ({"timeout_ms": 0}, "deadline"),
    ] * 8
    replies = pipeline(connection, [request for fault, _ in failures for request in (good, good | fault)])
    assert [reply.code for reply in replies[1::2]] == [code for _, code in failures]
    for reply in replies[::2]:
        assert_same(reply.unwrap(), expected)


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_queued_requests_are_merged_on_the_gpu(connection):
    request = scene()
    expected = reference.nms(request)
    placed = connection.region(bytes_for(request)).place(request)
    before = connection.stats()
    for reply in pipeline(connection, [placed] * 300):
        assert_same(reply.unwrap(), expected)
    after = connection.stats()
    assert after["cuda_requests"] - before["cuda_requests"] == 300
    assert 0 < after["batches"] - before["batches"] < 300


def test_the_narrowest_daemon_gives_the_same_answers(backend):
    narrow = ["--threads", "1", "--streams", "1", "--max-batch", "1", "--spin-us", "0"]
    with Daemon("--backend", backend, *narrow) as daemon, daemon.connect() as connection:
        for reply, request in zip(pipeline(connection, MIXED[:20]), MIXED[:20], strict=True):
            assert_same(reply.unwrap(), reference.nms(request))
        stats = connection.stats()
    assert stats["batches"] == stats["cuda_requests"]
