"""Choosing among GPUs, and running each request where its memory lives."""

import uuid

import pytest

from tests.support.compare import assert_same
from tests.support.daemon import DaemonRefused
from tests.support.gpu import MockGpu
from tests.support.serving import KIB, assert_serves, small_answer, small_request
from tests.support.waiting import eventually


def mock_uuid(number):
    return b"kiln-mock-gpu-%02d" % number


def named(number):
    return f"GPU-{uuid.UUID(bytes=mock_uuid(number))}"


@pytest.fixture
def allocate(clean_up):
    return lambda number: MockGpu(clean_up).allocate(64 * KIB, mock_uuid(number))


def gpus(client):
    return [(device["uuid"], device["open"]) for device in client.call("info").unwrap()["devices"]]


@pytest.mark.parametrize(
    ("settings", "chosen"),
    [
        ({}, [0, 1, 2]),
        ({"devices": "2,0"}, [2, 0]),
        ({"devices": f"{named(1)},0,1"}, [1, 0]),
    ],
    ids=["all", "numbers", "a uuid, and its number again"],
)
def test_the_first_chosen_gpu_alone_opens_at_start(start_emulated, connect, settings, chosen):
    client = connect(start_emulated(gpus=3, **settings))
    assert_serves(client)
    assert gpus(client) == [(named(number), number == chosen[0]) for number in chosen]


@pytest.mark.parametrize("backend_name", ["cuda", "auto"])
@pytest.mark.parametrize("devices", ["3", "0,3", "-1", "0,0", "0,,1", "1x", "GPU-", named(7)])
def test_a_bad_choice_is_refused(start_emulated, devices, backend_name):
    with pytest.raises(DaemonRefused) as refusal:
        start_emulated(gpus=3, devices=devices, backend=backend_name)
    assert refusal.value.status in (1, 2)
    assert "devices" in refusal.value.log
    assert "Sanitizer" not in refusal.value.log


def test_a_later_gpu_opens_on_first_use(start_emulated, connect, allocate):
    client = connect(start_emulated(gpus=3))
    block = allocate(2)
    client.map_cuda(block)
    assert gpus(client) == [(named(0), True), (named(1), False), (named(2), True)]

    placed = block.place(small_request())
    for _ in range(3):
        assert_same(client.nms(placed), small_answer())
    assert_same(client.nms(small_request() | {"out": block.outputs_like(small_answer())}), small_answer())
    assert_serves(client)
    assert len(client.call("health").unwrap()["checked"]) == 2


def test_a_request_runs_on_the_gpu_of_its_memory(start_emulated, connect, allocate):
    """Each GPU has one worker, which hangs on the first request that it gets."""
    daemon = start_emulated(gpus=3, max_batch=1, hang_ms=50)
    client, blocks = connect(daemon), [allocate(1), allocate(2)]
    for block in blocks:
        client.map_cuda(block)
    requests = [block.place(small_request()) for block in blocks] + [small_request()]
    ids = []
    with daemon.fault("hang"):
        for busy, request in enumerate(requests, 1):
            ids += client.submit_all("nms", [request] * 2)
            assert eventually(lambda busy=busy: client.stats()["hung_workers"] == busy)
    for request_id in ids:
        assert_same(client.wait(request_id).unwrap(), small_answer())


def test_clients_may_race_to_open_a_gpu(start_emulated, connect, allocate):
    daemon = start_emulated(gpus=2)
    parameters = allocate(1).allocation.parameters
    leaver, *clients = (connect(daemon) for _ in range(4))
    leaver.submit("region.map_cuda", parameters)
    ids = [client.submit("region.map_cuda", parameters) for client in clients]
    leaver.socket.close()
    assert [client.wait(each).code for client, each in zip(clients, ids, strict=True)] == ["ok"] * 3


def test_memory_of_a_gpu_that_was_not_chosen_is_unsupported(start_emulated, connect, allocate):
    client = connect(start_emulated(gpus=2, devices="1"))
    reply = client.call("region.map_cuda", allocate(0).allocation.parameters)
    assert reply.code == "unsupported"
    assert named(0) in reply.message
    assert_serves(client)


def test_one_request_may_not_span_two_gpus(start_emulated, connect, allocate):
    client = connect(start_emulated(gpus=2))
    blocks = [allocate(0), allocate(1)]
    for block in blocks:
        client.map_cuda(block)
    first, second = (block.place(small_request()) for block in blocks)
    for mixed in ({"scores": second["scores"]}, {"out": blocks[1].outputs_like(small_answer())}):
        reply = client.call("nms", first | mixed)
        assert reply.code == "bad_argument"
        assert "GPU" in reply.message
    for request_id in client.submit_all("nms", [first, second] * 4):
        assert_same(client.wait(request_id).unwrap(), small_answer())


def test_a_gpu_that_cannot_open_fails_that_mapping_alone(start_emulated, connect, allocate):
    daemon = start_emulated(gpus=2)
    client, block = connect(daemon), allocate(1)
    with daemon.fault("no_memory"):
        assert client.call("region.map_cuda", block.allocation.parameters).code == "out_of_memory"
    assert_serves(client)
    client.map_cuda(block)
    assert_same(client.nms(block.place(small_request())), small_answer())
