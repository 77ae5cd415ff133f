"""Memory that only buys speed is done without where the GPU's limit has no room for it."""

import pytest

from tests.support import reference
from tests.support.arena import bytes_for
from tests.support.compare import assert_same
from tests.support.imaging_calls import conv_question
from tests.support.loss_batches import full_batch
from tests.support.loss_compare import assert_right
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


def test_ctc_does_without_its_shortcut(tight):
    call = full_batch("ctc", batch=1, frames=470, labels=99, classes=100)
    assert_right(call.run(tight), call)


def test_a_convolution_does_without_packed_copies(tight):
    question = conv_question("conv2d", (1, 12, 210, 210), (9, 12, 1, 4))
    question.assert_right(question.ask(tight, in_a_region(tight, {"x": question.request["x"]})))
