"""Each NMS variant, and each combination of them, against the float64 reference."""

import functools
import math

import numpy as np
import pytest

from tests.support import reference
from tests.support.arena import bytes_for
from tests.support.compare import assert_same
from tests.support.settings import FULL, PATIENCE_S
from tests.support.transports import daemon_only, each_transport
from tests.support.variant_reference import case_of, settled
from tests.support.variant_scenes import ROTATED, VARIANTS, crowded_scene, with_variant
from tests.support.workloads import workload

pytestmark = each_transport

SETTINGS = {
    "caps": {"max_per_class": 4, "max_total": 10},
    "agnostic": {"class_agnostic": True},
    "agnostic cap": {"class_agnostic": True, "max_per_class": 3},
    "best class": {"best_class": True, "max_per_class": 9},
    "thresholds": {"score_threshold": np.array([0.3, np.inf, 0.05], np.float32)},
    "objectness": {"objectness": np.linspace(0.2, 1, 40, dtype=np.float32)[None]},
    "padded": {"padded": True, "max_total": 100, "return_boxes": True},
}
SAMPLES = ["diou-hard", "rotated-ios-parents", "rotated-gaussian", "ios-linear"]
# Two boxes in a third, and the first again half a width on.
NESTED = np.array([[0, 0, 8, 4], [0, 0, 2, 2], [4, 0, 12, 4], [20, 0, 21, 1]], np.float32)
FALLING = np.array([0.9, 0.8, 0.7, 0.6], np.float32)


@functools.cache
def scene_case(name):
    return settled(with_variant(crowded_scene(), name) | {"return_boxes": True})


@functools.cache
def setting_cases(name):
    scene = crowded_scene(1, images=1, boxes=40)
    cases = [settled(with_variant(scene | setting, name)) for setting in SETTINGS.values()]
    if "parents" not in name:
        labels = np.arange(40)[None] % 3 * 1_000_000_000
        own_boxes = np.stack([crowded_scene(seed, images=1, boxes=40)["boxes"] for seed in range(3)], axis=2)
        for change in ({"scores": scene["scores"][..., 0], "classes": labels}, {"boxes": own_boxes}):
            cases.append(settled(with_variant(scene | change, name) | {"return_boxes": True}))
    return cases


def check_together(connection, cases):
    ids = connection.submit_all("nms", [case.request for case in cases])
    for request_id, case in zip(ids, cases, strict=True):
        case.check(connection.wait(request_id).unwrap())


@pytest.mark.parametrize(
    ("variant", "indices", "scores"),
    [
        ({"overlap": "iou"}, [0, 1, 3], [0.9, 0.8, 0.6]),
        ({"overlap": "ios", "iou_threshold": 0.51}, [0, 2, 3], [0.9, 0.7, 0.6]),
        ({"overlap": "diou", "iou_threshold": 1 / 3 - 0.1 + 1e-5}, [0, 1, 2, 3], FALLING),
        ({"overlap": "diou", "iou_threshold": 1 / 3 - 0.1 - 1e-5}, [0, 1, 3], [0.9, 0.8, 0.6]),
        ({"soft": "linear"}, [0, 1, 3, 2], [0.9, 0.8, 0.6, 0.7 * 2 / 3]),
        ({"soft": "linear", "score_threshold": 0.5}, [0, 1, 3], [0.9, 0.8, 0.6]),
        ({"soft": "gaussian"}, [0, 1, 3, 2], [0.9, 0.8 * math.exp(-2 / 64), 0.6, 0.7 * math.exp(-2 / 9)]),
        ({"soft": "gaussian", "sigma": 1 / 64}, [0, 3, 1], [0.9, 0.6, 0.8 / math.e]),
    ],
)
def test_answers_worked_out_from_the_formulas(connection, variant, indices, scores):
    request = {"boxes": NESTED, "scores": FALLING, "iou_threshold": 0.3} | variant
    for result in (connection.nms(request), case_of(request).expected):
        assert result["indices"].tolist() == indices
        np.testing.assert_allclose(result["scores"], scores, rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "parents"),
    [
        ({}, [0, 1, 0, 3, -1]),
        ({"scores": np.array([0.8, 0.9, 0.7, 0.6, 0.5])}, [0, 1, 1, 3, -1]),
        ({"max_total": 1}, [0, -1, 0, -1, -1]),
        ({"score_threshold": 0.75}, [0, 1, -1, -1, -1]),
        ({"classes": np.array([0, 1, 1, 0, 0])}, [0, 1, 1, 3, -1]),
    ],
)
def test_a_parent_is_the_first_kept_box_that_overlaps(connection, change, parents):
    boxes = np.array([[0, 0, 4, 1], [4, 0, 8, 1], [2, 0, 7, 1], [9, 0, 10, 1], [0, 0, 4, np.nan]])
    request = {
        "boxes": boxes,
        "scores": np.linspace(0.9, 0.5, 5),
        "iou_threshold": 0.25,
        "return_parents": True,
    }
    for result in (connection.nms(request | change), case_of(request | change).expected):
        assert result["parents"].tolist() == parents


@pytest.mark.parametrize("name", VARIANTS)
def test_a_crowded_scene(client, name):
    case = scene_case(name)
    case.check(client.nms(case.request))


def test_the_scene_tells_every_variant_apart():
    answers = [b"".join(map(np.ndarray.tobytes, scene_case(name).expected.values())) for name in VARIANTS]
    assert len(set(answers)) == len(VARIANTS)
    plain = reference.nms(crowded_scene())["indices"].tolist()
    assert all(scene_case(name).expected["indices"].tolist() != plain for name in VARIANTS if "hard" in name)


@pytest.mark.parametrize("name", VARIANTS)
def test_with_the_other_parameters(connection, name):
    check_together(connection, setting_cases(name))


def test_batches_that_mix_variants_give_the_bits_of_each_alone(connection):
    requests = [crowded_scene(), *(scene_case(name).request for name in VARIANTS)]
    alone = [connection.nms(request) for request in requests]
    for request_id, expected in zip(connection.submit_all("nms", requests), alone, strict=True):
        assert_same(connection.wait(request_id).unwrap(), expected)


@functools.cache
def real_case(source, name):
    if source == "objects":
        return settled(with_variant(workload("serve", FULL), name))
    faces = workload("crowd" if FULL else "small", FULL)
    return settled(with_variant(faces | {"score_threshold": 0.1, "max_total": 300 if FULL else 40}, name))


@pytest.mark.parametrize("name", VARIANTS if FULL else SAMPLES)
@pytest.mark.parametrize("source", ["objects", "faces"])
def test_detector_output(connection, source, name):
    case = real_case(source, name)
    assert case.expected["counts"][0] > 1
    case.check(connection.nms(connection.region(bytes_for(case.request)).place(case.request)))


@functools.cache
def many_kept_case(name):
    """Pairs on a grid, more than a GPU's block keeps by itself."""
    rng = np.random.default_rng(2)
    origins = np.repeat(np.indices((36, 36)).reshape(2, -1).T * 30, 2, axis=0) + rng.uniform(0, 4, (2592, 2))
    boxes = np.concatenate([origins, origins + rng.uniform(8, 12, origins.shape)], axis=1).astype(np.float32)
    scores = rng.permutation(np.linspace(0.5, 1, len(boxes), dtype=np.float32))
    request = {"boxes": boxes, "scores": scores, "iou_threshold": 0.4, "score_threshold": 0.49}
    return settled(with_variant(request, name))


@pytest.mark.parametrize("name", ["diou-parents", "rotated-ios-parents", "iou-linear"])
def test_over_a_thousand_kept(connection, name):
    case = many_kept_case(name)
    assert case.expected["counts"][0] > 1024
    case.check(connection.nms(case.request))


@pytest.mark.parametrize("padded", [False, True], ids=["packed", "padded"])
@pytest.mark.parametrize("name", SAMPLES)
def test_results_in_a_region(client, name, padded):
    case = settled(scene_case(name).request | {"max_total": 50, "padded": padded})
    region = client.region(bytes_for(case.request, case.expected))
    out = region.outputs_like(case.expected)
    case.check(client.nms(region.place(case.request) | {"out": out}))
    case.check(out)


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize("name", SAMPLES)
def test_input_and_results_in_cuda_memory(gpu, client, name):
    case = scene_case(name)
    block = gpu.allocate(bytes_for(case.request, case.expected))
    client.map_cuda(block)
    placed = block.place(case.request)
    case.check(client.nms(placed | {"out": block.outputs_like(case.expected)}))


@pytest.mark.parametrize(
    ("name", "shape", "code"),
    [
        ("parents", (1, 60), "too_large"),
        ("parents", (2, 59), "bad_argument"),
        ("boxes", (120, 4), "bad_argument"),
    ],
)
def test_an_output_of_the_wrong_shape_is_refused(connection, name, shape, code):
    case = scene_case("rotated-parents")
    out = {name: connection.region(4096).empty(shape, case.expected[name].dtype)}
    reply = connection.call("nms", case.request | {"out": out})
    assert (reply.code, f"out.{name}" in reply.message) == (code, True), reply.message


@pytest.mark.parametrize("name", SAMPLES)
def test_nothing_in_or_nothing_kept(client, name):
    request = scene_case(name).request
    tensors = [key for key in ("boxes", "scores", "classes") if key in request]
    changes = [{key: request[key][part].copy() for key in tensors} for part in (np.s_[:0], np.s_[:, :0])]
    changes += [{"max_total": 0}, {"max_per_class": 0}, {"score_threshold": 2}]
    if "classes" not in request:
        changes.append({"scores": request["scores"][..., :0].copy()})
    for change in changes:
        for padding in ({}, {"padded": True, "max_total": 2}):
            case = case_of(request | padding | change)
            case.check(client.nms(case.request))


@pytest.mark.parametrize(
    "name", ["ios-parents", "diou-hard", "rotated-parents", "iou-gaussian", "rotated-linear"]
)
def test_an_overlap_of_nan_drops_and_decays_nothing(connection, name):
    points = {"boxes": np.ones((4, 4), np.float32), "scores": FALLING, "iou_threshold": 0}
    result = connection.nms(with_variant(points, name))
    assert (result["indices"].tolist(), result["scores"].tolist()) == ([0, 1, 2, 3], FALLING.tolist())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"overlap": "diou", "boxes": np.ones((4, 5))} | ROTATED, ["overlap", "diou", "rotated"]),
        ({"overlap": "diou", "soft": "linear"}, ["diou", "soft"]),
        ({"overlap": "diou", "soft": "gaussian"}, ["diou", "soft"]),
        ({"return_parents": True, "soft": "linear"}, ["return_parents", "soft"]),
        ({"return_parents": True, "soft": "gaussian"}, ["return_parents", "soft"]),
        ({"return_parents": True, "scores": np.ones((4, 2))}, ["return_parents", "score"]),
        ({"overlap": "giou"}, ["overlap", "giou", "ios"]),
        ({"soft": "cubic"}, ["soft", "cubic", "gaussian"]),
        ({"soft": "linear", "iou_threshold": None}, ["iou_threshold"]),
        ({"soft": "linear", "score_threshold": -1}, ["score_threshold", "-1"]),
        ({"soft": "gaussian", "sigma": 0}, ["sigma", "0"]),
        ({"soft": "gaussian", "sigma": -1}, ["sigma", "-1"]),
        ({"soft": "gaussian", "sigma": math.nan}, ["sigma"]),
        (ROTATED, ["boxes", "5"]),
        ({"boxes": np.ones((4, 5))}, ["boxes", "4"]),
    ],
)
def test_a_refusal_names_its_cause(connection, change, words):
    reply = connection.call("nms", {"boxes": NESTED, "scores": FALLING, "iou_threshold": 0.5} | change)
    assert reply.code == "bad_argument"
    assert all(word in reply.message for word in words), reply.message


def long_soft_nms():
    """One segment of 2^20 boxes on one spot, which hardly decay: 2^39 steps."""
    count = 1 << 20
    return {
        "boxes": np.broadcast_to(NESTED[0], (count, 4)),
        "scores": np.broadcast_to(FALLING[0], count),
        "soft": "gaussian",
        "sigma": 1e6,
        "timeout_ms": int(PATIENCE_S * 1000 / 2),
    }


@daemon_only
def test_cancel_ends_the_running_work_of_soft_nms(connection):
    case = scene_case("iou-gaussian")
    running = connection.submit("nms", long_soft_nms())
    # Its twin's deadline is the clock that lets it get under way.
    assert connection.call("nms", long_soft_nms() | {"timeout_ms": 150}).code == "deadline"
    assert not connection.answered(running)
    assert connection.call("cancel", {"id": running}).unwrap() == {}
    assert connection.wait(running).code == "cancelled"
    case.check(connection.nms(case.request))


@pytest.mark.parametrize(
    "options", [{}, {"padded": True, "max_total": 5}, {"top_k": 3}, {"soft": "linear"}], ids=str
)
def test_wide_indices_are_the_same_in_i64(connection, options):
    request = {
        "boxes": np.stack([NESTED] * 2),
        "scores": np.stack([FALLING, FALLING[::-1]]),
        "iou_threshold": 0.3,
    }
    narrow, wide = (
        connection.call("nms", request | options | {"wide_indices": flag}).unwrap()["indices"]
        for flag in (False, True)
    )
    assert (narrow.dtype, wide.dtype) == (np.int32, np.int64) and narrow.size > 4
    assert wide.tolist() == narrow.tolist()
