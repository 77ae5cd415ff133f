"""Mapping and unmapping a client's GPU memory, and what becomes of it when either side dies."""

import select
import subprocess
import sys
import uuid
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from tests.support import libkiln, reference
from tests.support.arena import bytes_for
from tests.support.compare import assert_same
from tests.support.daemon import Daemon
from tests.support.errors import KilnError
from tests.support.gpu_block import UNWRITTEN
from tests.support.scenes import scene
from tests.support.settings import PATIENCE_S, ROOT
from tests.support.waiting import eventually

on_the_gpu = pytest.mark.parametrize("backend", ["cuda"], indirect=True)

# The driver may round an allocation up, but not past a multiple of this.
GRANULE = 2 << 20


def one_box(region_id, **changes):
    scores = {"dtype": "f32", "shape": [1], "region": region_id, "offset": 0} | changes
    return {"boxes": np.ones((1, 4), np.float32), "scores": scores, "iou_threshold": 0.5}


def assert_serves(client, block):
    client.map_cuda(block)
    assert_same(client.nms(block.place(scene())), reference.nms(scene()))


def has_no_regions(daemon):
    with daemon.connect() as connection:
        return eventually(lambda: connection.stats()["regions"] == 0)


def test_a_daemon_without_a_gpu_maps_no_cuda_memory(cpu_connection):
    reply = cpu_connection.call("region.map_cuda", {"handle": bytes(64), "device": bytes(16)})
    assert reply.code == "unsupported"


@on_the_gpu
def test_info_names_the_gpu_as_its_driver_does(gpu, connection):
    expected = f"GPU-{uuid.UUID(bytes=gpu.allocate(GRANULE).allocation.device)}"
    assert expected in [device.get("uuid") for device in connection.call("info").unwrap()["devices"]]


@on_the_gpu
def test_the_size_comes_from_the_driver(gpu, client):
    assert client.map_cuda(gpu.allocate(GRANULE)) == GRANULE
    assert client.map_cuda(gpu.allocate(3 * GRANULE)) == 3 * GRANULE
    assert 1000 <= client.map_cuda(gpu.allocate(1000)) <= GRANULE


@on_the_gpu
def test_small_allocations_side_by_side_stay_apart(gpu, client):
    requests = [scene(seed) for seed in range(3)]
    blocks = [gpu.allocate(bytes_for(request)) for request in requests]
    placed = [block.place(request) for block, request in zip(blocks, requests, strict=True)]
    for block in reversed(blocks):
        client.map_cuda(block)
    for on_gpu, request in zip(placed, requests, strict=True):
        assert_same(client.nms(on_gpu), reference.nms(request))


@on_the_gpu
def test_a_tensor_may_reach_the_end_and_no_further(gpu, connection):
    block = gpu.allocate(GRANULE)
    block.memory[-4:].view(np.float32)[0] = 0.75
    block.upload()
    region_id = connection.call("region.map_cuda", block.allocation.parameters).unwrap()["region"]
    assert connection.nms(one_box(region_id, offset=GRANULE - 4))["scores"].tolist() == [0.75]

    for changes in [
        {"offset": GRANULE},
        {"offset": 2**62},
        {"offset": 2},
        {"shape": [1, 2], "offset": GRANULE - 4},
        {"shape": [1, 2], "strides": [1, GRANULE // 4]},
    ]:
        reply = connection.call("nms", one_box(region_id, **changes))
        assert (reply.code, "scores" in reply.message) == ("bad_argument", True), changes
    past_the_end = {"dtype": "i32", "shape": [2], "region": region_id, "offset": GRANULE - 4}
    assert (
        connection.call("nms", one_box(region_id) | {"out": {"indices": past_the_end}}).code == "bad_argument"
    )


@on_the_gpu
@pytest.mark.parametrize(
    ("changes", "code"),
    [({"handle": bytes(64)}, "bad_argument"), ({"device": b"some other card."}, "unsupported")],
    ids=["handle", "device"],
)
def test_memory_that_cannot_be_opened_is_refused(gpu, daemon, client, changes, code):
    spoiled = gpu.allocate(GRANULE)
    spoiled.allocation = replace(spoiled.allocation, **changes)
    with pytest.raises(KilnError, match=f"{code}: .*{next(iter(changes))}"):
        client.map_cuda(spoiled)
    assert has_no_regions(daemon)
    assert_serves(client, gpu.allocate(GRANULE))


@on_the_gpu
def test_bad_parameters_are_named(gpu, connection):
    block = gpu.allocate(GRANULE)
    good = block.allocation.parameters
    for name, right in good.items():
        for wrong in (right[:-1], right + b"\0", b"", None, 7, "x" * len(right)):
            reply = connection.call("region.map_cuda", good | {name: wrong})
            assert (reply.code, name in reply.message) == ("bad_argument", True), (name, wrong)
    reply = connection.call("region.map_cuda", good | {"size": 2 * GRANULE})
    assert (reply.code, "size" in reply.message) == ("bad_argument", True)
    assert_serves(connection, block)


@on_the_gpu
def test_each_mapping_of_a_handle_has_its_own_life(gpu, daemon, connection):
    block = gpu.allocate(GRANULE)
    first, second = (
        connection.call("region.map_cuda", block.allocation.parameters).unwrap() for _ in range(2)
    )
    assert first["region"] != second["region"]
    with daemon.connect() as other:
        assert_serves(other, block)
        connection.call("region.unmap", {"region": first["region"]}).unwrap()
        assert_same(other.nms(block.place(scene(1))), reference.nms(scene(1)))
    assert eventually(lambda: connection.stats()["regions"] == 1)
    assert connection.call("nms", one_box(first["region"])).code == "bad_argument"
    assert connection.nms(one_box(second["region"]))["scores"].tobytes() == block.memory[:4].tobytes()


@on_the_gpu
def test_regions_return_to_their_start(gpu, daemon, client):
    for _ in range(5):
        block = gpu.allocate(GRANULE)
        assert_serves(client, block)
        client.unmap_cuda(block)
        with pytest.raises(KilnError, match=r"bad_argument: .*region"):
            client.nms(block.place(scene()))
    assert has_no_regions(daemon)
    with daemon.connect() as leaving:
        assert_serves(leaving, block)
    assert has_no_regions(daemon)


@on_the_gpu
def test_unmapping_waits_for_the_work_in_flight(gpu, connection):
    request = scene(boxes=1000)
    expected = reference.nms(request)
    block = gpu.allocate(bytes_for(request, *[expected] * 8))
    connection.map_cuda(block)
    placed, outs = block.place(request), [block.outputs_like(expected) for _ in range(8)]
    ids = connection.submit_all("nms", [placed | {"out": out} for out in outs])
    connection.unmap_cuda(block)

    block.download()
    for out in outs:
        assert_same(out, expected)
    block.memory[:] = UNWRITTEN
    block.upload()
    assert [connection.wait(request_id).code for request_id in ids] == ["ok"] * 8
    block.download()
    assert (block.memory == UNWRITTEN).all()


@on_the_gpu
def test_unmapping_is_not_answered_while_a_request_reads_the_region(gpu, connection):
    block = gpu.allocate(bytes_for(gpu.long_request()))
    connection.map_cuda(block)
    placed = block.place(gpu.long_request())
    running = connection.submit("nms", placed)
    unmapping = connection.submit("region.unmap", {"region": connection.describe(placed["boxes"])["region"]})
    for _ in range(20):
        connection.call("info").unwrap()
    was_answered = connection.answered(unmapping)
    connection.call("cancel", {"id": running}).unwrap()
    assert not was_answered
    assert connection.wait(running).code == "cancelled"
    assert connection.wait(unmapping).unwrap() == {}


@on_the_gpu
def test_libkiln_maps_the_memory_again_in_each_new_daemon(gpu, tmp_path):
    if libkiln.is_sanitized():
        pytest.skip("Python cannot load a sanitized libkiln; KILN_LIBRARY names a plain one")
    path, expected = tmp_path / "kiln.sock", reference.nms(scene())
    block = gpu.allocate(GRANULE)
    placed = block.place(scene())
    with Daemon(path=path) as stopped, libkiln.Client(path) as client:
        client.map_cuda(block)
        assert_same(client.nms(placed), expected)
        stopped.stop()
        with Daemon(path=path) as killed:
            assert_same(client.nms(placed | {"out": block.outputs_like(expected)}), expected)
            killed.kill()
        with Daemon(path=path) as last:
            assert_same(client.nms(placed | {"out": block.outputs_like(expected)}), expected)
            client.unmap_cuda(block)
            assert has_no_regions(last)


@contextmanager
def client_at_work(daemon):
    command = [sys.executable, "-m", "tests.support.doomed_client", str(daemon.path)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert select.select([process.stdout], [], [], PATIENCE_S)[0]
            assert process.stdout.readline() == "working\n"
            yield process
        finally:
            process.kill()


@on_the_gpu
def test_a_client_killed_in_mid_request_harms_no_one_else(gpu, daemon, connection):
    expected = reference.nms(scene())
    block = gpu.allocate(GRANULE)
    connection.map_cuda(block)
    placed = block.place(scene())

    def regions_after_a_right_answer():
        assert_same(connection.nms(placed), expected)
        return connection.stats()["regions"]

    assert eventually(lambda: regions_after_a_right_answer() == 1)
    with client_at_work(daemon) as doomed:
        assert regions_after_a_right_answer() == 2
        ids = connection.submit_all("nms", [placed] * 8)
        assert doomed.poll() is None
        doomed.kill()
        for request_id in ids:
            assert_same(connection.wait(request_id).unwrap(), expected)
        assert eventually(lambda: regions_after_a_right_answer() == 1)
    assert regions_after_a_right_answer() == 1
