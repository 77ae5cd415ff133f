"""Input as users hold it reaches the daemon unrounded, and results keep their digits."""

import re

import numpy as np
import pytest

from tests.client.cli.scripted_daemon import recording, scripted_daemon
from tests.client.cli.test_picture import Picture

BOXES = np.float32([[0, 0, 10, 10], [1, 0, 11, 10], [30, 30, 40, 40]])
SCORES = np.float32([0.9, 0.8, 0.7])
MAP_BOXES = np.array([[0, 0, 0.2, 0.2], [0.01, 0, 0.21, 0.2], [0.6, 0.6, 0.8, 0.8]]) + [500000, 5400000] * 2
CLOSE_SCORES = 0.5 + np.array([3e-12, 2e-12, 1e-12])


def test_no_boxes(kiln):
    assert kiln.json("nms", "[]", "[]", "--iou=0.5", "--svg=kept.svg")["counts"] == [0]


def test_a_list_may_end_with_a_comma(kiln):
    assert kiln.json("nms", "[\n[0, 0, 1, 1,],\n]", "[0.5, ]", "--iou=0.5")["indices"] == [0]
    assert "expected a number" in kiln.refusal("nms", "[,]", "[]", "--iou=0.5", status=2)


@pytest.mark.parametrize("form", ["list", "file"])
def test_a_threshold_or_a_cap_of_one_element(kiln, form):
    def one(value):
        return f"[{value}]" if form == "list" else kiln.file(np.array([value]))

    words = ["--iou", one(0.5), "--score", one(0.1), "--max-total", one(2)]
    assert kiln.json("nms", BOXES, SCORES, *words)["indices"] == [0, 2]
    words = [f"boxes={kiln.file(BOXES)}", f"scores={kiln.file(SCORES)}", f"iou_threshold={one(0.5)}"]
    assert kiln.json("call", "nms", *words, f"max_total={one(2)}")["indices"] == [0, 2]
    words = ["x=[[[[1, 2, 3]]]]", "w=[[[[1]]]]", f"stride={one(2)}", f"groups={one(1)}"]
    assert kiln.json("call", "conv2d", *words) == {"y": [[[[1, 3]]]]}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--iou=[0.5, 0.6]"], "--iou: found the shape [2], expected one number"),
        (["--iou=0.5", "--max-total=[1.5]"], '--max-total: found "1.5", expected a whole number'),
    ],
)
def test_what_is_not_one_number_is_refused(kiln, words, cause):
    assert cause in kiln.refusal("nms", BOXES, SCORES, *words, status=2)


def test_tensorrt_boxes_and_one_threshold_for_all_classes(kiln):
    scores = np.column_stack([SCORES, SCORES / 2])[None]
    picture = Picture(kiln, BOXES[None, :, None], scores, "--iou=0.5", "--class-thresholds=[0.42]")
    assert picture.boxes("kept") == [(0, 0), (2, 0), (0, 1)]
    assert picture.boxes("dropped") == [(1, 0)]


def test_a_bool_image_without_a_batch(kiln):
    printed = kiln.json("call", "radon", f"image={kiln.file(np.eye(3, dtype=bool))}", "angles=[0]")
    assert printed == {"sinogram": [pytest.approx([1, 1, 1])]}


@pytest.mark.parametrize(
    ("method", "name", "values", "dtype"),
    [
        ("nms", "boxes", np.array([2**22, -(2**22)]), "f32"),
        ("nms", "boxes", np.array([0, -(2**22) - 1], ">i4"), "f64"),
        ("nms", "scores", np.array([2**24, 1], np.uint32), "f32"),
        ("nms", "scores", np.array([2**24 + 1, 1], np.uint32), "f64"),
        ("radon", "image", np.array([-(2**63), 2**53]), "f64"),
        ("fbp", "sinogram", np.array([2**63 + 2**11], np.uint64), "f64"),
    ],
    ids=str,
)
def test_integers_are_sent_exactly(kiln, cpu_connection, method, name, values, dtype):
    seen = {}
    with scripted_daemon(recording(cpu_connection.call("info").unwrap(), seen)) as path:
        kiln.run("call", method, f"{name}={kiln.file(values)}", "--socket", path)
    assert seen[name]["dtype"] == dtype
    assert np.frombuffer(seen[name]["data"], {"f32": "f", "f64": "d"}[dtype]).tolist() == values.tolist()


def test_integers_beside_a_wide_operand_give_a_wide_result(kiln):
    x, w = (kiln.file(np.full((1, 1, 1, 1), value)) for value in (1, 2**24 + 1))
    assert kiln.json("call", "conv2d", f"x={x}", f"w={w}") == {"y": [[[[2**24 + 1]]]]}


def test_integer_log_probabilities_are_refused(kiln):
    words = ["call", "ctc_loss", f"logits={kiln.file(np.array([[[0, -1]]]))}", "labels=[[1]]"]
    assert "logits: found integers" in kiln.refusal(*words, "normalized=true")


def test_a_float64_gradient_is_scaled_in_float64(kiln):
    printed = kiln.json("call", "ctc_loss", "logits=[[[0, 0]]]", "labels=[[1]]", "grad_scale=[0.1]")
    assert printed["grad"] == [[pytest.approx([0.05, -0.05], rel=1e-14, abs=0)]]


def test_a_stride_of_0_is_named(kiln):
    words = ["call", "conv2d", "x=[[[[1]]]]", "w=[[[[1]]]]"]
    assert "stride: found 0," in kiln.refusal(*words, "stride=0")
    assert "stride: found [1, 0]," in kiln.refusal(*words, "stride=1,0")


def test_float64_results_keep_their_digits(kiln):
    words = ["nms", MAP_BOXES, CLOSE_SCORES, "--iou=0.5", "--return-boxes"]
    expected = {"scores": CLOSE_SCORES[[0, 2]].tolist(), "boxes": MAP_BOXES[[0, 2]].tolist()}
    lines = kiln.run(*words, "--save=out")[0].splitlines()
    table = np.array([line.split() for line in lines[1:]], float)
    assert {"scores": table[:, 3].tolist(), "boxes": table[:, 4:].tolist()} == expected
    assert len(set(map(len, lines))) == 1
    assert {name: kiln.json(*words)[name] for name in expected} == expected
    assert {name: kiln.saved("out")[name].tolist() for name in expected} == expected


def test_map_coordinates_are_drawn_as_they_would_be_at_the_origin(kiln):
    near = Picture(kiln, MAP_BOXES - MAP_BOXES[0, [0, 1, 0, 1]], CLOSE_SCORES, "--iou=0.5")
    far = Picture(kiln, MAP_BOXES, CLOSE_SCORES, "--iou=0.5", "--score=0.5")
    for kind in ("kept", "dropped"):
        np.testing.assert_allclose(far.points(kind), near.points(kind), atol=0.11, strict=True)
    assert "x 500000 to 500000.8, y 5400000 to 5400000.8" in far.text
    assert float(re.sub(".*score ", "", far.polygons("dropped")[0][0].text)) == CLOSE_SCORES[1]


def test_the_largest_float64_boxes_are_drawn(kiln):
    picture = Picture(kiln, np.array([[-1e308, -1e308, 1e308, 1e308]]), "[1]", "--iou=0.5")
    assert np.ptp(picture.points("kept")[0], axis=0).tolist() == [600, 600]
