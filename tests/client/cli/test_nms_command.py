"""kiln nms against the reference."""

import numpy as np
import pytest

from tests.client.cli.command import nms_words, result_of
from tests.support import reference
from tests.support.compare import assert_same
from tests.support.scenes import scene

SCENE = scene()
RANDOM = np.random.default_rng(0)

OPTIONS = {
    "plain": {},
    "negative threshold": {"score_threshold": -1.5},
    "thresholds by class": {"score_threshold": np.array([0.3, np.inf, 0.01], np.float32)},
    "classes": {"scores": SCENE["scores"].max(-1), "classes": RANDOM.integers(4, size=(2, 200))},
    "objectness": {"objectness": RANDOM.random((2, 200), np.float32)},
    "caps": {"max_per_class": 3, "max_total": 7},
    "xywh": {"box_format": "xywh"},
    "cxcywh": {"box_format": "cxcywh", "return_boxes": True},
    "best class": {"best_class": True},
    "agnostic": {"class_agnostic": True},
    "padded": {"padded": True, "max_total": 100, "return_boxes": True},
    "time-out": {"timeout_ms": 60000},
    "nothing kept": {"score_threshold": 2},
}


def apart(count):
    return np.arange(count, dtype=np.float32)[:, None] * 2 + np.array([0, 0, 1, 1], np.float32)


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_json_and_files_hold_the_references_bits(kiln, options):
    request = SCENE | options
    assert_same(result_of(kiln.json("nms", *nms_words(request))), reference.nms(request))
    kiln.run("nms", *nms_words(request), "--save", "kept")
    assert_same(kiln.saved("kept"), reference.nms(request))


def test_each_backend_by_name(kiln, daemon, backend):
    printed = kiln.json("nms", *nms_words(SCENE), "--backend", backend, "--socket", daemon.path)
    assert_same(result_of(printed), reference.nms(SCENE))


@pytest.mark.parametrize("padding", [{}, {"padded": True, "max_total": 400}])
def test_the_table_has_a_row_for_each_kept_box_and_no_timing(kiln, padding):
    request = SCENE | {"return_boxes": True, "box_format": "xywh"}
    output, remarks = kiln.run("nms", *nms_words(request | padding))
    heading, *rows = (line.split() for line in output.splitlines())
    expected, table = reference.nms(request), np.array(rows, np.float32)
    images = np.repeat([0, 1], expected["counts"])
    columns = [images, *(expected[name] for name in ("indices", "classes", "scores", "boxes"))]
    assert heading == ["image", "index", "class", "score", "x", "y", "w", "h"]
    assert np.array_equal(table, np.column_stack(columns))
    assert f"kept {len(rows)} in " in remarks


def test_any_float_survives_json(kiln):
    scores = RANDOM.integers(1 << 32, size=3000, dtype=np.uint32).view(np.float32)
    scores[:6] = [np.inf, -np.inf, -0.0, 1e-45, np.finfo(np.float32).max, 1 << 24]
    request = {"boxes": apart(len(scores)), "scores": scores, "iou_threshold": 0.5}
    assert_same(result_of(kiln.json("nms", *nms_words(request))), reference.nms(request))


@pytest.mark.parametrize(
    ("boxes", "asked", "used"),
    [
        (100, "auto", "inline"),
        (5000, "auto", "region"),
        (100, "region", "region"),
        (5000, "inline", "inline"),
    ],
)
def test_large_input_goes_through_a_region(kiln, boxes, asked, used):
    request = scene(images=1, boxes=boxes)
    _, remarks = kiln.run("nms", *nms_words(request), "--transport", asked, "--save", "kept")
    assert f"({used})" in remarks
    assert_same(kiln.saved("kept"), reference.nms(request))


def test_lists_and_the_protocols_names(kiln):
    words = ["[[0,0,10,10], [1,1,11,11], [1,1,11,11]]", "[0.5, 0.75, 1]", "--classes=[0,0,1]"]
    assert kiln.json("nms", *words, "--iou_threshold=0.5")["indices"] == [2, 1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"scores": np.zeros(7)}, "scores: found the shape [7]"),
        ({"timeout_ms": 0}, "--timeout-ms"),
        ({"backend": "cuda"}, "kiln info"),
        ({"save": "missing/kept"}, "missing/kept cannot be made"),
    ],
)
def test_a_failure_names_its_cause(kiln, change, cause):
    assert cause in kiln.refusal("nms", *nms_words(SCENE | change))
