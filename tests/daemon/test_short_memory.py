"""Memory that only buys speed is done without where the GPU's limit has no room for it."""

import pytest

from tests.support import reference
from tests.support.arena import bytes_for
from tests.support.compare import assert_same
from tests.support.imaging_calls import conv_question
from tests.support.loss_batches import full_batch
from tests.support.loss_compare import assert_right
from tests.support.loss_places import Place
from tests.support.scenes import scene
from tests.support.serving import MIB

LIMIT = 2 * MIB


@pytest.fixture(scope="module")
def tight(make_emulated):
    with make_emulated(max_gpu_memory=LIMIT) as daemon, daemon.connect() as connection:
        yield connection


def in_a_region(connection, request):
    return connection.region(bytes_for(request)).place(request)


def test_nms_does_without_heads(tight):
    request = scene(images=1, boxes=4100, classes=12) | {"score_threshold": 0.02}
    assert_same(tight.nms(in_a_region(tight, request)), reference.nms(request))


def test_ctc_does_without_its_scaled_recursions(tight):
    call = full_batch("ctc", batch=1, frames=470, labels=99, classes=100)
    assert_right(call.run(tight), call)


def test_a_convolution_does_without_packed_copies(tight):
    question = conv_question("conv2d", (1, 12, 210, 210), (9, 12, 1, 4))
    question.assert_right(question.ask(tight, in_a_region(tight, {"x": question.request["x"]})))


def test_a_request_leaves_the_others_what_it_does_not_need(start_emulated, connect):
    question = conv_question("conv2d", (1, 12, 210, 210), (9, 12, 1, 4))
    taken = {}
    for limit in (16 * MIB, 1024 * MIB):
        client = connect(start_emulated(max_gpu_memory=limit))
        question.assert_right(question.ask(client, in_a_region(client, {"x": question.request["x"]})))
        taken[limit] = client.stats()["device_bytes_last"]
    assert taken[16 * MIB] <= 16 * MIB / 64 < question.request["x"].nbytes <= taken[1024 * MIB]


def test_a_full_gpu_is_not_asked_for_a_mirror_again_and_no_bit_changes(start_emulated, connect):
    call = full_batch("rnnt", batch=1, frames=4, labels=1, classes=330_001)
    mirrors = 2 * call.request["logits"].nbytes
    client = connect(start_emulated())
    place = Place("host", None, client)
    assert client.stats()["device_bytes_peak"] < mirrors
    mirrored = place.put(call).run(client)
    assert client.stats()["device_bytes_peak"] >= mirrors
    assert_right(mirrored, call)

    daemon = start_emulated()
    client = connect(daemon)
    placed = Place("host", None, client).put(call)
    with daemon.fault("no_large_blocks"):
        assert_same(placed.run(client), mirrored)
        before = client.stats()
        assert_same(placed.run(client), mirrored)
    after = client.stats()
    assert (after["device_allocs"], after["device_frees"]) == (
        before["device_allocs"],
        before["device_frees"],
    )
