"""Mapping, addressing and unmapping shared memory."""

import os
import threading

import numpy as np
import pytest

from tests.support import reference
from tests.support.arena import bytes_for
from tests.support.compare import assert_same
from tests.support.memfd import F_SEAL_GROW, F_SEAL_SHRINK, memfd
from tests.support.scenes import endless, scene
from tests.support.waiting import eventually

SIZE = 4096


def one_box(region_id, **changes):
    """A request whose one score lies in a region."""
    scores = {"dtype": "f32", "shape": [1], "region": region_id, "offset": 0} | changes
    return {"boxes": np.ones((1, 4), np.float32), "scores": scores, "iou_threshold": 0.5}


def assert_bad_argument(connection, reply, word):
    assert reply.code == "bad_argument", reply
    assert word in reply.message
    assert connection.call("info").code == "ok"


@pytest.mark.parametrize("seals", [0, F_SEAL_GROW], ids=["no seal", "another seal"])
def test_a_memfd_that_can_shrink_is_refused(cpu_connection, seals):
    with memfd(SIZE, seals) as descriptor:
        reply = cpu_connection.call("region.map", {"size": SIZE}, [descriptor])
    assert_bad_argument(cpu_connection, reply, "F_SEAL_SHRINK")


def test_more_seals_do_no_harm(cpu_connection):
    with memfd(SIZE, F_SEAL_SHRINK | F_SEAL_GROW) as descriptor:
        assert cpu_connection.call("region.map", {"size": SIZE}, [descriptor]).code == "ok"


def test_a_plain_file_is_refused(cpu_connection, tmp_path):
    with (tmp_path / "plain").open("w+b") as file:
        file.truncate(SIZE)
        reply = cpu_connection.call("region.map", {"size": SIZE}, [file.fileno()])
    assert_bad_argument(cpu_connection, reply, "memfd")


def test_a_pipe_is_refused(cpu_connection):
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb"):
        reply = cpu_connection.call("region.map", {"size": SIZE}, [reading])
    assert_bad_argument(cpu_connection, reply, "memfd")


@pytest.mark.parametrize("size", [SIZE + 1, -1, None, "4096", 2**64 - 1])
def test_a_size_that_the_file_lacks_is_refused(cpu_connection, size):
    with memfd(SIZE) as descriptor:
        reply = cpu_connection.call("region.map", {"size": size}, [descriptor])
    assert_bad_argument(cpu_connection, reply, "size")


def test_a_missing_descriptor_is_unsupported(cpu_connection):
    assert cpu_connection.call("region.map", {"size": SIZE}).code == "unsupported"
    assert cpu_connection.nms(one_box(cpu_connection.region(SIZE).id))["counts"].tolist() == [1]


@pytest.mark.parametrize(
    ("method", "params", "count"), [("info", None, 1), ("region.map", {"size": SIZE}, 2)]
)
def test_a_surplus_descriptor_closes_the_connection(cpu_connection, method, params, count):
    with memfd(SIZE) as descriptor:
        cpu_connection.submit(method, params, [descriptor] * count)
    assert len(cpu_connection.receive_until_closed()) <= 2


def test_pipelined_maps_each_take_their_own_descriptor_even_when_refused(cpu_connection):
    ids = []
    for number in range(12):
        cpu_connection.submit("info")
        with memfd(SIZE) as descriptor:
            os.write(descriptor, np.float32(number).tobytes())
            params = [{"size": SIZE}, {"size": 2 * SIZE}, {"colour": 1}][number % 3]
            ids.append(cpu_connection.submit("region.map", params, [descriptor]))
    replies = [cpu_connection.wait(request_id) for request_id in ids]
    assert [reply.code for reply in replies] == ["ok", "bad_argument", "bad_argument"] * 4
    scores = [cpu_connection.nms(one_box(reply.result["region"]))["scores"][0] for reply in replies[::3]]
    assert scores == [0, 3, 6, 9]


def test_a_descriptor_comes_with_the_first_byte_alone(cpu_daemon, cpu_connection):
    request_id, message = cpu_connection.pack("region.map", {"size": SIZE})
    with memfd(SIZE) as descriptor:
        cpu_connection.send(message[:1], [descriptor])
    with cpu_daemon.connect() as other:
        other.call("info").unwrap()
    cpu_connection.send(message[1:])
    assert cpu_connection.wait(request_id).code == "ok"


def test_the_last_element_of_a_region_can_be_read(connection):
    region = connection.region(SIZE + 4)
    region.memory.view(np.float32)[-1] = 0.75
    assert connection.nms(one_box(region.id, offset=SIZE))["scores"].tolist() == [0.75]


def test_a_region_ends_at_its_size_and_not_its_files(cpu_connection):
    with memfd(2 * SIZE) as descriptor:
        region_id = cpu_connection.call("region.map", {"size": SIZE}, [descriptor]).unwrap()["region"]
    assert_bad_argument(cpu_connection, cpu_connection.call("nms", one_box(region_id, offset=SIZE)), "scores")


@pytest.mark.parametrize(
    "changes",
    [
        {"offset": 2},
        {"offset": -4},
        {"offset": SIZE},
        {"offset": 2**63 - 4},
        {"offset": 2**63},
        {"offset": 2**64 - 4},
        {"shape": [1, SIZE // 4 + 1]},
        {"shape": [1, 2], "offset": SIZE - 4},
        {"shape": [1, 2**62]},
        {"shape": [1, 2**63 - 1]},
        {"shape": [1, 2**64 - 1]},
        {"shape": [2**32, 2**32]},
        {"shape": [1, 2], "strides": [1, SIZE // 4]},
        {"shape": [1, 2], "strides": [1, 2**62]},
        {"shape": [1, 2], "strides": [1, 2**63 - 1]},
        {"shape": [1, 5], "strides": [1, 2**62]},
        {"shape": [1, 2], "strides": [1, 2**64 - 1], "offset": 4},
        {"shape": [1, 2], "strides": [1, 2**61], "offset": 2**63},
        {"region": 2**40},
    ],
    ids=str,
)
def test_a_tensor_that_leaves_its_region_is_refused(cpu_connection, changes):
    request = one_box(cpu_connection.region(SIZE).id, **changes)
    assert_bad_argument(cpu_connection, cpu_connection.call("nms", request), "scores")


def test_a_region_belongs_to_its_connection(cpu_daemon, cpu_connection):
    region = cpu_connection.region(SIZE)
    with cpu_daemon.connect() as other:
        assert_bad_argument(other, other.call("nms", one_box(region.id)), "region")
        assert_bad_argument(other, other.call("region.unmap", {"region": region.id}), "region")
    assert cpu_connection.call("nms", one_box(region.id)).code == "ok"


def test_an_unmapped_id_is_gone_for_good(connection):
    region = connection.region(SIZE)
    assert connection.call("region.unmap", {"region": region.id}).unwrap() == {}
    assert connection.region(SIZE).id != region.id
    assert_bad_argument(connection, connection.call("nms", one_box(region.id)), "region")
    assert_bad_argument(connection, connection.call("region.unmap", {"region": region.id}), "region")


def test_a_request_may_span_regions_and_the_message(connection):
    request = scene() | {"objectness": np.full((2, 200), 0.5, np.float32)}
    spread = dict(request)
    for name in ("boxes", "scores"):
        spread |= connection.region(bytes_for(request)).place({name: request[name]})
    assert_same(connection.nms(spread), reference.nms(request))


def test_new_contents_give_a_new_answer(connection):
    placed = connection.region(bytes_for(scene())).place(scene())
    for seed in range(4):
        placed["boxes"][...], placed["scores"][...] = scene(seed)["boxes"], scene(seed)["scores"]
        assert_same(connection.nms(placed), reference.nms(scene(seed)))


def test_unmapping_waits_for_the_work_in_flight(connection):
    request = scene(boxes=4000)
    expected = reference.nms(request)
    region = connection.region(bytes_for(request, *[expected] * 12))
    placed, outs = region.place(request), [region.outputs_like(expected) for _ in range(12)]
    ids = connection.submit_all("nms", [placed | {"out": out} for out in outs])
    assert connection.call("region.unmap", {"region": region.id}).unwrap() == {}

    for out in outs:
        assert_same(out, expected)
    region.memory[:] = 0xFF
    assert [connection.wait(request_id).code for request_id in ids] == ["ok"] * 12
    assert (region.memory == 0xFF).all()


def test_unmapping_is_not_answered_while_a_request_reads_the_region(cpu_connection):
    region = cpu_connection.region(bytes_for(endless()))
    running = cpu_connection.submit("nms", region.place(endless()))
    unmapping = cpu_connection.submit("region.unmap", {"region": region.id})
    for _ in range(20):
        cpu_connection.call("info").unwrap()
    was_answered = cpu_connection.answered(unmapping)
    cpu_connection.call("cancel", {"id": running}).unwrap()
    assert not was_answered
    assert cpu_connection.wait(running).code == "cancelled"
    assert cpu_connection.wait(unmapping).unwrap() == {}


def test_a_client_that_leaves_in_mid_request_takes_its_regions_along(daemon, connection):
    request = scene(boxes=4000)
    for _ in range(4):
        with daemon.connect() as leaving:
            leaving.submit_all("nms", [leaving.region(bytes_for(request)).place(request)] * 8)
    assert_same(connection.nms(request), reference.nms(request))
    assert eventually(lambda: connection.stats()["regions"] == 0)


@pytest.mark.parametrize(
    "options",
    [{}, {"max_total": 50}, {"max_per_class": 20}, {"best_class": True}, {"classes": None}],
    ids=str,
)
def test_rewriting_a_region_in_mid_request_harms_no_one_else(daemon, connection, options):
    request = scene(boxes=1500, classes=4) | options | {"return_boxes": True}
    if "classes" in options:
        request["scores"] = request["scores"][..., 0].copy()
        request["classes"] = np.zeros(request["scores"].shape, np.int32)
        request["score_threshold"] = np.zeros(1, np.float32)
    region = connection.region(bytes_for(request))
    placed = region.place(request)
    noise = np.random.default_rng(0).integers(256, size=region.memory.size, dtype=np.uint8)
    contents = [noise, np.zeros_like(noise), np.full_like(noise, 0x3F), region.memory.copy()]
    done = threading.Event()

    def rewrite():
        while not done.is_set():
            for content in contents:
                region.memory[:] = content

    expected = reference.nms(request)
    writer = threading.Thread(target=rewrite)
    writer.start()
    try:
        with daemon.connect() as bystander:
            for _ in range(4):
                ids = connection.submit_all("nms", [placed] * 4)
                assert_same(bystander.nms(request), expected)
                assert {connection.wait(request_id).code for request_id in ids} <= {"ok", "bad_argument"}
    finally:
        done.set()
        writer.join()
    assert_same(connection.nms(placed), expected)
