"""The steps around suppression, ProbIoU and the fast rule, against known answers and a float64 reference."""

import functools
import math

import numpy as np
import pytest

from tests.support import step_reference
from tests.support.compare import assert_same
from tests.support.layouts import onnx_layout
from tests.support.settings import FULL
from tests.support.step_reference import assert_matches, without_steps
from tests.support.step_scenes import mixed_request, oriented_head, raw_head
from tests.support.transports import daemon_only, each_transport
from tests.support.variant_reference import settled

pytestmark = each_transport

NAN, INF = math.nan, math.inf


def f32(values):
    return np.array(values, np.float32)


APART = f32([[10 * i, 0, 10 * i + 4, 2 + i] for i in range(4)])
BASE = {"boxes": APART, "scores": f32([0.6, 0.9, 0.7, 0.8]), "iou_threshold": 0.3, "return_boxes": True}
TWO_CLASSES = f32([[0.9, 0.1], [0.8, 0.2], [0.7, 0.3], [0.3, 0.3]])
# Each overlaps the next by 1/3, and no other.
CHAIN = f32([[2 * i, 0, 2 * i + 4, 1] for i in range(4)])
ONE = {"scores": f32([1])}
ANCHOR = ONE | {"anchors": f32([[10, 20, 30, 60]])}
ROTATED = {"box_format": "cxcywha", "scores": f32([0.9, 0.8])}
# Squares with a variance of 1, 4 apart, have D = 2 and do not touch.
SQUARES = ROTATED | {
    "boxes": f32([[0, 0, 12**0.5, 12**0.5, 0], [4, 0, 12**0.5, 12**0.5, 1]]),
    "overlap": "probiou",
}
SQUARES_OVERLAP = 1 - math.sqrt(1 - math.exp(-2))
# Variances of 4 and 1, crossed, have exp(-D) = 4/5.
CROSS = SQUARES | {"boxes": f32([[5, 5, 48**0.5, 12**0.5, 0.5], [5, 5, 48**0.5, 12**0.5, 0.5 + math.pi / 2]])}
CROSS_OVERLAP = 1 - math.sqrt(1 / 5)

KNOWN = {
    "sigmoid": (
        {"sigmoid": True, "scores": f32([0, math.log(3), -INF, NAN])},
        {"indices": [1, 0, 2], "scores": [0.75, 0.5, 0]},
    ),
    "the threshold is on the sigmoid": (
        {"sigmoid": True, "scores": f32([0, 1e-6, 1e-9, -1]), "score_threshold": 0.5},
        {"indices": [1]},
    ),
    "logits that round to 1 tie": (
        {"sigmoid": True, "scores": f32([16, 20, INF, 30]), "score_threshold": 1 - 1e-7},
        {"indices": [1, 2, 3], "scores": [1, 1, 1]},
    ),
    "but not in float64": (
        {"sigmoid": True, "scores": np.array([16.0, 20, 31, 30])},
        {"indices": [2, 3, 1, 0]},
    ),
    "the lowest class wins such a tie": (
        {"sigmoid": True, "best_class": True, "scores": np.tile(f32([0, 1, 2, 3, 20, 30, 5]), (4, 1))},
        {"classes": [4] * 4},
    ),
    "objectness is a logit too": (
        {"sigmoid": True, "scores": f32([0, 0, 0, 0]), "objectness": f32([-INF, 0, -math.log(3), NAN])},
        {"indices": [1, 2, 0], "scores": [0.25, 0.125, 0]},
    ),
    "top_k": ({"top_k": 2}, {"indices": [1, 3]}),
    "top_k of 0": ({"top_k": 0}, {"indices": []}),
    "top_k with ties": (
        {"top_k": 4, "scores": TWO_CLASSES},
        {"indices": [0, 1, 2, 2], "classes": [0, 0, 0, 1]},
    ),
    "top_k comes before suppression": ({"top_k": 2, "boxes": APART[[0, 1, 2, 1]]}, {"indices": [1]}),
    "and before decoding": ({"top_k": 2, "boxes": APART * f32([[1], [NAN], [1], [1]])}, {"indices": [3]}),
    "levels": ({"top_k": 1, "levels": np.array([1, 0, 3])}, {"indices": [1, 0]}),
    "top_k_per_class": (
        {"top_k_per_class": 1, "scores": TWO_CLASSES},
        {"indices": [0, 2], "classes": [0, 1]},
    ),
    "top_k comes first": ({"top_k": 2, "top_k_per_class": 1, "scores": TWO_CLASSES}, {"indices": [0]}),
    "anchors": (ANCHOR | {"boxes": f32([[0.5, -0.25, math.log(2), 0]])}, {"boxes": [[10, 10, 50, 50]]}),
    "delta_weights": (
        ANCHOR | {"boxes": f32([[5, -1, 2 * math.log(2), 0]]), "delta_weights": np.array([10, 4, 2, 1])},
        {"boxes": [[10, 10, 50, 50]]},
    ),
    "growth is limited": (ANCHOR | {"boxes": f32([[0, 0, INF, -INF]])}, {"boxes": [[-605, 40, 645, 40]]}),
    "a NaN delta": (ANCHOR | {"boxes": f32([[0, 0, NAN, 0]]), "clip": f32([9, 9])}, {"indices": []}),
    "clip": (ONE | {"boxes": f32([[9, -INF, -1, 7]]), "clip": np.array([[8, 5]])}, {"boxes": [[0, 0, 8, 5]]}),
    "clipping comes before suppression": (
        {"boxes": f32([[0, 0, 1, 1], [0, 0, 9, 9]]), "scores": f32([2, 1]), "clip": f32([1, 1])},
        {"indices": [0]},
    ),
    "min_size": ({"min_size": 4.0}, {"indices": [3, 2]}),
    "min_size comes after clipping": ({"min_size": 4.0, "clip": f32([33, 9])}, {"indices": [2]}),
    "min_size of rotated boxes": (
        ROTATED | {"boxes": f32([[0, 0, 9, 1, 1], [0, 0, -2, 2, 1]]), "min_size": 2.0},
        {"boxes": [[0, 0, -2, 2, 1]]},
    ),
    "greedy": ({"boxes": CHAIN, "scores": f32([4, 3, 2, 1]), "rule": "greedy"}, {"indices": [0, 2]}),
    "fast": ({"boxes": CHAIN, "scores": f32([4, 3, 2, 1]), "rule": "fast"}, {"indices": [0]}),
    "fast with ties": ({"boxes": CHAIN, "scores": f32([1, 1, 1, 2]), "rule": "fast"}, {"indices": [3, 0]}),
    "a small box suppresses nothing": (
        {"boxes": f32([[0, 0, 4, 3], [0, 0, 4, 4]]), "scores": f32([2, 1]), "rule": "fast", "min_size": 4.0},
        {"indices": [1]},
    ),
    "probiou of boxes apart": (SQUARES | {"iou_threshold": SQUARES_OVERLAP - 1e-5}, {"indices": [0]}),
    "and just under": (SQUARES | {"iou_threshold": SQUARES_OVERLAP + 1e-5}, {"indices": [0, 1]}),
    "probiou of a cross": (CROSS | {"iou_threshold": CROSS_OVERLAP - 1e-5}, {"indices": [0]}),
    "and just under that": (CROSS | {"iou_threshold": CROSS_OVERLAP + 1e-5}, {"indices": [0, 1]}),
    "points overlap at any distance": (
        SQUARES | {"boxes": f32([[0, 0, 0, 0, 0], [1e9, 5, 0, 0, 0]]), "iou_threshold": 0.99},
        {"indices": [0]},
    ),
    "result_format": ({"max_total": 1, "result_format": "cxcywh"}, {"boxes": [[12, 1.5, 4, 3]]}),
    "transform": ({"max_total": 1, "transform": f32([2, 0.5, 4, -1])}, {"boxes": [[3, 2, 5, 8]]}),
    "transform keeps the format": (
        {"max_total": 1, "box_format": "xywh", "transform": f32([2, 0.5, 4, -1])},
        {"boxes": [[3, 2, 7, 6]]},
    ),
    "transform of rotated boxes": (
        ROTATED | ONE | {"boxes": f32([[6, 5, 4, 2, 1]]), "transform": f32([2, 2, 4, -1])},
        {"boxes": [[1, 3, 2, 1, 1]]},
    ),
    "extras": (
        {"extras": np.arange(8).reshape(4, 2), "top_k": 2, "max_total": 3, "padded": True},
        {"extras": [[[2, 3], [6, 7], [-1, -1]]]},
    ),
}


@pytest.mark.parametrize("name", KNOWN)
def test_answers_worked_out_from_the_formulas(connection, name):
    change, answers = KNOWN[name]
    for result in (connection.nms(BASE | change), step_reference.nms(BASE | change)):
        for key, answer in answers.items():
            assert result[key].shape == np.shape(answer)
            np.testing.assert_allclose(result[key], answer, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("box_format", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize("columns", [(), (3,)], ids=["shared", "by class"])
@pytest.mark.parametrize("padding", [{}, {"padded": True, "max_total": 200}], ids=["ragged", "padded"])
def test_corners_alone_have_the_bits_that_the_steps_give(connection, dtype, box_format, columns, padding):
    """Half of the sizes are negative, so the corners have to be ordered."""
    random = np.random.default_rng(0)
    boxes = (30 * random.standard_normal((2, 60, *columns, 4))).astype(dtype)
    scores = random.random((2, 60, 3), np.float32)
    request = (
        BASE | padding | {"boxes": boxes, "scores": scores, "box_format": box_format, "result_format": "xyxy"}
    )
    found = connection.nms(request)
    assert_matches(found, step_reference.nms(request))
    assert_same(found, connection.nms(request | {"transform": f32([1, 1, 0, 0])}))


@functools.cache
def mixed_case(seed):
    request = mixed_request(seed)
    return request, step_reference.nms(request)


@pytest.mark.parametrize("first", range(0, 600 if FULL else 40, 20))
def test_mixed_steps_that_arrive_together(connection, first):
    cases = [mixed_case(seed) for seed in range(first, first + 20)]
    ids = connection.submit_all("nms", [request for request, _ in cases])
    for request_id, (_, expected) in zip(ids, cases, strict=True):
        assert_matches(connection.wait(request_id).unwrap(), expected)


def without(request, *names):
    return {name: value for name, value in request.items() if name not in names}


def tied(request, dtype):
    """With few different scores, which in float64 differ only in their last bits."""
    scores = request["scores"].round().astype(dtype)
    return without(request, "sigmoid", "score_threshold") | {"scores": 1 + scores * np.finfo(dtype).eps}


def piled(request):
    """With boxes so alike that the best candidates cannot fill a cap."""
    return request | {
        "boxes": request["boxes"] / 10,
        "anchors": request["anchors"] / 20 + f32([0, 0, 50, 50]),
    }


LONG = raw_head([1500, 400, 90, 10], 8) | {"top_k": 150}
UNLEVELLED = without(LONG, "levels", "top_k", "score_threshold")
LONG_LISTS = {
    "levels": LONG,
    "levels, stored by class": onnx_layout(LONG) | {"max_total": 100, "padded": True},
    "more than a tile": without(LONG, "score_threshold") | {"top_k": 2000, "max_total": 100},
    "ties": tied(LONG, np.float32),
    "float64 ties": tied(LONG, np.float64),
    "best classes": without(LONG, "score_threshold")
    | {"best_class": True, "objectness": LONG["boxes"][..., 0]},
    "classes": UNLEVELLED | {"top_k_per_class": 60},
    "classes under a cap": piled(UNLEVELLED) | {"top_k_per_class": 300, "max_total": 50},
    "fast": without(LONG, "levels", "top_k") | {"rule": "fast", "score_threshold": 0.25},
    "fast under a cap": LONG | {"rule": "fast", "top_k": 700, "class_agnostic": True, "max_total": 30},
    "probiou": oriented_head(700),
    "probiou and fast": oriented_head(700) | {"rule": "fast", "best_class": True},
}
if FULL:
    LONG_LISTS |= {
        "a whole head": raw_head([36000, 9000, 2250, 600, 150], 30) | {"top_k": 1000, "max_total": 300},
        "a large k under a cap": raw_head([9000, 3000], 4) | {"top_k": 10000, "max_total": 100},
        "probiou in tiles": oriented_head(9000, 1),
        "fast in slices": without(oriented_head(1200, 1), "scores")
        | {"scores": np.random.default_rng(0).random((1200, 4), np.float32), "rule": "fast"},
    }


@functools.cache
def long_answer(name):
    return step_reference.nms(LONG_LISTS[name])


@pytest.mark.parametrize("name", LONG_LISTS)
def test_long_lists(connection, name):
    assert_matches(connection.nms(LONG_LISTS[name]), long_answer(name))


@pytest.mark.parametrize("threshold", [0.003, 0.3, 0.9])
@pytest.mark.parametrize("scale", [1e-4, 2e-3, 1, 1e6])
def test_probiou_reaches_as_far_as_its_formula(connection, scale, threshold):
    """Its epsilon lets small boxes overlap from far away."""
    request = oriented_head(80, 1, scale) | {"iou_threshold": threshold, "rule": "fast"}
    request["boxes"][:, :2] *= max(1, 0.005 / scale)
    assert_matches(connection.nms(request), step_reference.nms(request))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_sigmoid_over_its_whole_range(connection, dtype):
    logits = np.concatenate([np.linspace(-700, 40, 500), np.linspace(-9, 9, 500)]).astype(dtype)
    request = BASE | {"boxes": np.zeros((1000, 4)), "scores": logits, "sigmoid": True}
    result = connection.nms(request)
    assert_matches(result, step_reference.nms(request))
    # The scan must let through a score that is only just over the threshold.
    for place in (20, 300, 700, 800):
        least = result["scores"][place]
        threshold = float(np.nextafter(least, dtype(-1)))
        above = connection.nms(request | {"score_threshold": threshold})
        assert above["counts"][0] == (result["scores"] >= least).sum()


@pytest.mark.parametrize(
    "change",
    [{"soft": "linear", "sigmoid": True, "top_k": 30}, {"return_parents": True, "min_size": 9.0}],
    ids=["soft", "parents"],
)
def test_the_steps_go_with_the_variants(connection, change):
    head = without(raw_head([60], 1, images=2), "sigmoid", "top_k", "levels")
    request = head | {"scores": head["scores"][..., 0] + 4} | change
    plain = without_steps(request)
    settled(plain | {"boxes": plain["boxes"][:, :, 0], "scores": plain["scores"][..., 0]}).check(
        connection.nms(request)
    )


@pytest.mark.parametrize("cap", ["max_total", "max_per_class"])
def test_parents_under_a_cap_of_0_read_no_deltas_as_float64(connection, cap):
    count = 1 << 16
    request = {
        "boxes": np.zeros((count, 4), np.float16),
        "anchors": np.resize(APART, (count, 4)).astype(np.float64),
    }
    result = connection.nms(
        BASE | request | {"scores": np.ones(count, np.float32), cap: 0, "return_parents": True}
    )
    assert (result["parents"] == -1).all()


def test_probiou_finds_parents(connection):
    result = connection.nms(BASE | CROSS | {"return_parents": True})
    assert result["parents"].tolist() == [0, 0]


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("shape", [(0, 5, 2, 3), (2, 0, 2, 3), (2, 5, 0, 3), (2, 5, 2, 0)])
def test_empty_input(connection, shape, padded):
    images, count, classes, extras = shape
    request = raw_head([count], classes, images) | {
        "extras": np.ones((images, count, extras), np.float16),
        "rule": "fast",
        "top_k": 3,
        "max_total": 4,
        "padded": padded,
    }
    assert_matches(connection.nms(request), step_reference.nms(request))


def test_more_images_than_a_pass_takes(connection):
    request = without(raw_head([3], 1, images=260), "levels", "top_k")
    request |= {"extras": request["boxes"], "transform": np.arange(1, 1041).reshape(260, 4)}
    assert_matches(connection.nms(request), step_reference.nms(request))


@daemon_only
def test_the_backends_give_the_same_bits(connection, cpu_connection, backend):
    if backend == "cpu":
        connection = cpu_connection
    head = raw_head([100, 20], 5, images=2)
    request = head | {name: head[name].astype(np.float64) for name in ("boxes", "scores")}
    assert_same(connection.nms(onnx_layout(request)), cpu_connection.nms(request))


HEAD = raw_head([4, 2], 3, images=2) | {
    "padded": True,
    "max_total": 5,
    "extras": np.ones((2, 6, 2), np.int64),
}
TURNED = oriented_head(6)
LABELLED = BASE | {"classes": np.arange(4)}
PARENTS = BASE | {"return_parents": True}
REFUSED = [
    (
        HEAD | {"levels": np.array([4, 1])},
        "levels: found lengths that add up to 5, expected the number of boxes, 6",
    ),
    (HEAD | {"levels": np.array([2**62, 2**62]), "top_k": 1}, "levels: found lengths that add up to 9223"),
    (HEAD | {"levels": np.array([7, -1]), "top_k": 1}, "levels: found the length -1"),
    (HEAD | {"levels": np.array([[4, 2]])}, "levels: found the shape [1, 2]"),
    (HEAD | {"levels": np.zeros(0, int)}, "levels: found the shape [0]"),
    (HEAD | {"levels": np.zeros(65, int)}, "levels: found 65 levels and the limit is 64"),
    (HEAD | {"levels": f32([4, 2])}, "levels.dtype: found f32"),
    (without(HEAD, "top_k"), "levels: found without top_k"),
    (HEAD | {"top_k": -1}, "top_k: found -1"),
    (HEAD | {"anchors": HEAD["anchors"][:5]}, "anchors: found the shape [5, 4]"),
    (HEAD | {"anchors": np.zeros((3, 6, 4))}, "anchors: found the shape [3, 6, 4]"),
    (HEAD | {"box_format": "xywh"}, 'box_format: found "xywh" beside anchors'),
    (HEAD | {"delta_weights": f32([1, 1])}, "delta_weights: found the shape [2]"),
    (HEAD | {"delta_weights": f32([1, 1, 0, 1])}, "delta_weights: found 0, expected a finite number above 0"),
    (BASE | {"delta_weights": f32([1, 1, 1, 1])}, "delta_weights: found without anchors"),
    (HEAD | {"clip": np.ones((3, 2))}, "clip: found the shape [3, 2]"),
    (HEAD | {"clip": f32([[1, 1], [1, -2]])}, "clip: found -2 for image 1"),
    (HEAD | {"clip": f32([1, NAN])}, "clip: found nan for image 0"),
    (TURNED | {"clip": f32([1, 1])}, "clip: found beside rotated boxes"),
    (HEAD | {"min_size": -1.0}, "min_size: found the float -1"),
    (HEAD | {"transform": np.ones((2, 2))}, "transform: found the shape [2, 2]"),
    (HEAD | {"transform": f32([[1, 1, 0, 0], [1, 0, 0, 0]])}, "transform: found 0 for image 1"),
    (HEAD | {"transform": f32([1, 1, INF, 0])}, "transform: found inf for image 0"),
    (TURNED | {"transform": f32([1, 2, 0, 0])}, "transform: found two different scales"),
    (BASE | {"transform": np.ones(4), "return_boxes": False}, "transform: found without return_boxes"),
    (BASE | {"result_format": "xywh", "return_boxes": False}, "result_format: found without return_boxes"),
    (BASE | {"result_format": "cxcywha"}, 'result_format: found "cxcywha" beside upright boxes'),
    (TURNED | {"result_format": "xyxy"}, 'result_format: found "xyxy" beside rotated boxes'),
    (HEAD | {"extras": np.ones((2, 5, 2))}, "extras: found the shape [2, 5, 2]"),
    (HEAD | {"extras": np.ones((2, 6))}, "extras: found the shape [2, 6]"),
    (BASE | {"extras": np.broadcast_to(f32(0), (4, 65537))}, "extras: found 65537 values in a row"),
    (
        BASE | {"scores": np.broadcast_to(f32(0), (4, 65537)), "top_k_per_class": 1},
        "top_k_per_class: found 65537 classes",
    ),
    (LABELLED | {"top_k_per_class": 1}, "top_k_per_class: found beside classes"),
    (BASE | {"overlap": "probiou"}, 'overlap: found "probiou" beside upright boxes'),
    (TURNED | {"soft": "linear"}, 'overlap: found "probiou" beside soft'),
    (BASE | {"rule": "fast", "soft": "linear"}, 'soft: found beside rule "fast"'),
    (PARENTS | {"rule": "fast"}, 'return_parents: found beside rule "fast"'),
    (PARENTS | {"sigmoid": True}, "return_parents: found beside sigmoid"),
    (PARENTS | {"top_k": 1}, "return_parents: found beside top_k,"),
    (PARENTS | {"top_k_per_class": 1}, "return_parents: found beside top_k_per_class"),
]


@pytest.mark.parametrize(("bad", "message"), REFUSED, ids=[message[:40] for _, message in REFUSED])
def test_refusals_name_the_parameter(connection, bad, message):
    reply = connection.call("nms", bad)
    assert reply.code == ("too_large" if "limit" in reply.message else "bad_argument")
    assert reply.message.startswith(message)
