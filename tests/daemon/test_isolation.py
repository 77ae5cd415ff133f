"""No client sees another's data."""

import numpy as np
import pytest

from tests.support.arena import bytes_for
from tests.support.compare import assert_same
from tests.support.gpu import gpu_of
from tests.support.loss_batches import KINDS, full_batch, ragged_batch
from tests.support.scenes import scene
from tests.support.serving import MIB, ballast, small_request


@pytest.fixture(params=["cpu", "mock"])
def narrow(request):
    """With one worker, the next request gets the buffers of the last."""
    if request.param == "mock":
        return request.getfixturevalue("mock_daemon")
    return request.getfixturevalue("start")(threads=1)


def one_score_in(region_id):
    scores = {"dtype": "f32", "shape": [1], "region": region_id, "offset": 0}
    return {"boxes": np.ones((1, 4), np.float32), "scores": scores, "iou_threshold": 0.5}


def assert_out_of_reach(stranger, region_id):
    place = one_score_in(region_id)["scores"]
    writing = small_request() | {"max_total": 1, "out": {"scores": place}}
    assert stranger.call("nms", one_score_in(region_id)).code == "bad_argument"
    assert stranger.call("nms", writing).code == "bad_argument"
    assert stranger.call("region.unmap", {"region": region_id}).code == "bad_argument"


def test_a_region_does_not_pass_to_the_next_connection(cpu_daemon):
    with cpu_daemon.connect() as owner:
        region = owner.region(4096)
    for _ in range(3):
        with cpu_daemon.connect() as heir:
            assert_out_of_reach(heir, region.id)


def test_a_region_of_gpu_memory_belongs_to_its_connection(mock_daemon, connect, clean_up):
    block = clean_up.enter_context(gpu_of(mock_daemon.path)).allocate(4096)
    owner = connect(mock_daemon)
    region_id = owner.call("region.map_cuda", block.allocation.parameters).unwrap()["region"]
    assert_out_of_reach(connect(mock_daemon), region_id)
    assert owner.call("nms", one_score_in(region_id)).code == "ok"


def test_padding_holds_nothing_of_an_earlier_reply(narrow, connect):
    owner, stranger = connect(narrow), connect(narrow)
    settings = {"padded": True, "max_total": 64, "return_boxes": True, "iou_threshold": 1}
    full = scene(images=2, boxes=64, classes=1) | settings | {"score_threshold": None}
    for _ in range(3):
        assert owner.nms(full)["counts"].tolist() == [64, 64]
        empty = stranger.nms(full | {"score_threshold": 2})
        values = {name: np.unique(array).tolist() for name, array in empty.items()}
        assert values == {"counts": [0], "indices": [-1], "classes": [-1], "scores": [0], "boxes": [0]}


def test_spare_room_in_a_region_gets_nothing_of_an_earlier_reply(narrow, connect):
    owner, stranger = connect(narrow), connect(narrow)
    full = scene(images=1, boxes=64, classes=1) | {"iou_threshold": 1, "score_threshold": None}
    secrets = owner.nms(full)["scores"]
    region = stranger.region(4 * bytes_for({"scores": secrets}))
    with_gaps = region.empty([64, 2], secrets.dtype)[:, 0]
    for place in (with_gaps, region.empty([64], secrets.dtype)):
        owner.nms(full)
        assert stranger.nms(full | {"score_threshold": 2, "out": {"scores": place}})["counts"] == [0]
    assert not region.memory.any()


@pytest.mark.parametrize("kind", KINDS)
def test_a_padded_loss_is_the_same_whatever_ran_before(narrow, connect, kind):
    owner, stranger = connect(narrow), connect(narrow)
    padded = ragged_batch(kind)
    first = padded.run(stranger)
    for seed in (1, 2):
        full_batch(kind, seed).run(owner)
        assert_same(padded.run(stranger), first)


@pytest.mark.parametrize("changes", [{"shape": [1, 4096]}, {"shape": [1, 2], "strides": [1, 4096]}], ids=str)
def test_an_inline_tensor_cannot_reach_past_its_bytes_into_an_old_message(
    cpu_daemon, cpu_connection, changes
):
    with cpu_daemon.connect() as owner:
        owner.nms(ballast(MIB))
    scores = {"dtype": "f32", "data": bytes(8)} | changes
    reply = cpu_connection.call("nms", one_score_in(0) | {"scores": scores})
    assert reply.code == "bad_argument"
    assert "scores" in reply.message
