"""kiln nms --svg."""

import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.client.cli.command import nms_words
from tests.support import reference
from tests.support.settings import BUILD, PATIENCE_S
from tests.support.variant_scenes import crowded_scene

SCENE = crowded_scene(boxes=30) | {"score_threshold": 0.4}


class Picture:
    def __init__(self, kiln, *words):
        self.remarks = kiln.run("nms", *words, "--svg", "kept.svg")[1]
        self.size = (kiln.folder / "kept.svg").stat().st_size
        root = ElementTree.parse(kiln.folder / "kept.svg").getroot()
        self.text = " ".join(text.text for text in root.findall(".//{*}text"))
        self.images = root.findall("{*}g[@class='image']")

    def polygons(self, kind, image=0):
        """Best first."""
        return self.images[image].findall(f"{{*}}g[@class='{kind}']/{{*}}polygon")[::-1]

    def boxes(self, kind, image=0):
        """Each one's index and class."""
        titles = [polygon[0].text.replace(",", "").split() for polygon in self.polygons(kind, image)]
        return [(int(words[1]), int(words[3])) for words in titles]

    def points(self, kind):
        lists = [polygon.get("points").replace(",", " ").split() for polygon in self.polygons(kind)]
        return np.array(lists, float).reshape(-1, 4, 2)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"padded": True, "max_total": 100},
        {"best_class": True, "score_threshold": np.array([0.3, np.inf, 0.01], np.float32)},
        {"objectness": np.linspace(0, 1, 60).reshape(2, 30), "scores": SCENE["scores"].astype(np.float16)},
        {"scores": SCENE["scores"][..., 0], "classes": np.arange(60).reshape(2, 30) % 2 * 1000},
        {"boxes": np.stack([SCENE["boxes"] * scale for scale in (1, 2, 3)], axis=2)},
    ],
    ids=["plain", "padded", "best class", "objectness", "labels", "a box for each class"],
)
def test_every_candidate_is_drawn_as_kept_or_dropped(kiln, change):
    request = SCENE | change
    picture = Picture(kiln, *nms_words(request))
    expected = reference.nms(request | {"padded": False})
    rows = list(zip(expected["indices"].tolist(), expected["classes"].tolist(), strict=True))
    slot = (lambda pair: pair) if request["boxes"].ndim == 4 else (lambda pair: pair[0])
    for image, found in enumerate(reference.candidates(request)):
        kept, rows = rows[: expected["counts"][image]], rows[expected["counts"][image] :]
        dropped = {}
        for pair in zip(found.indices.tolist(), found.classes.tolist(), strict=True):
            if slot(pair) not in map(slot, kept):
                dropped.setdefault(slot(pair), pair)
        assert picture.boxes("kept", image) == kept
        assert picture.boxes("dropped", image) == list(dropped.values())
        assert f"image {image}: {len(kept)} kept, {len(dropped)} dropped" in picture.text
    assert "not drawn" not in (picture.text + picture.remarks).lower()


def test_kept_boxes_lie_on_top_and_classes_have_colours(kiln):
    picture = Picture(kiln, *nms_words(SCENE))
    assert [group.get("class") for group in picture.images[0].findall("{*}g")] == [
        "dropped",
        "kept",
        "labels",
    ]
    colours = [polygon.get("stroke") for polygon in picture.polygons("kept")]
    assert (
        len(set(colours))
        == len(set(zip(colours, (label for _, label in picture.boxes("kept")), strict=True)))
        == 3
    )


@pytest.mark.parametrize(
    ("box_format", "box", "corners"),
    [
        ("xyxy", [7, 4, 1, 2], [(0, 0), (6, 0), (6, 2), (0, 2)]),
        ("xywh", [1, 2, 6, 2], [(0, 0), (6, 0), (6, 2), (0, 2)]),
        ("cxcywh", [1, 2, 6, 2], [(0, 0), (6, 0), (6, 2), (0, 2)]),
        ("cxcywha", [1e7, 1e7, 10, 5, np.arctan2(3, 4)], [(3, 0), (11, 6), (8, 10), (0, 4)]),
        ("xyxy", [-3e38, -1e38, 3e38, 1e38], [(0, 0), (6, 0), (6, 2), (0, 2)]),
        ("xyxy", [0, 0, 6e-30, 2e-30], [(0, 0), (6, 0), (6, 2), (0, 2)]),
    ],
)
def test_a_box_has_its_shape_and_fills_the_frame(kiln, box_format, box, corners):
    points = Picture(kiln, np.array([box]), "[1]", "--iou=0.5", "--box-format", box_format).points("kept")[0]
    expected = np.array(sorted(corners)) * 600 / np.max(corners)
    np.testing.assert_allclose(sorted((points - points.min(axis=0)).tolist()), expected, atol=0.11)


def test_the_formats_agree_on_where_boxes_lie(kiln):
    low, size = np.array([[0, 0], [4, 9], [30, 2]]), np.array([[10, 20], [2, 2], [8, 6]])
    formats = {
        "xyxy": (low, low + size),
        "xywh": (low, size),
        "cxcywh": (low + size / 2, size),
        "cxcywha": (low + size / 2, size, np.zeros((3, 1))),
    }
    drawn = {
        Picture(kiln, np.hstack(parts), "[3,2,1]", "--iou=0.5", "--box-format", name).points("kept").tobytes()
        for name, parts in formats.items()
    }
    assert len(drawn) == 1


def test_outliers_are_counted_and_do_not_shrink_the_rest(kiln):
    boxes = [[0, 0, 9, 9], [20, 0, 30, 9], [-1e30, -1e30, 5, 5], [0, 0, np.inf, 9], [np.nan, 0, 9, 9]]
    picture = Picture(kiln, np.array(boxes), "[5,4,3,2,1]", "--iou=0.5")
    assert picture.boxes("kept") == [(0, 0), (1, 0)]
    assert np.ptp(picture.points("kept")[..., 0]) == 600
    for told in (picture.text, picture.remarks):
        assert "not drawn: 1 too far or too large, 2 not finite" in told


def test_outliers_may_outnumber_the_other_kept_boxes(kiln):
    boxes = np.array([[0, 0, 9, 9]] * 4 + [[1e20, 0, 1e20, 9]] * 3)
    picture = Picture(kiln, boxes, np.ones(7), "--iou=0.5")
    assert (picture.boxes("kept"), len(picture.boxes("dropped"))) == ([(0, 0)], 3)


def test_a_large_result_gives_a_bounded_file_that_says_what_it_lacks(kiln):
    boxes = np.tile(np.array([0, 0, 9, 9], np.float32), (18, 3000, 1))
    picture = Picture(kiln, boxes, np.tile(np.arange(3000, dtype=np.float32), (18, 1)), "--iou=0.5")
    assert picture.size < 4 << 20
    assert len(picture.images) == 16
    assert picture.boxes("dropped", 15) == [(index, 0) for index in range(2998, 1749, -1)]
    for told in (picture.text, picture.remarks):
        assert "1750 of the lowest scores" in told
        assert "2 more images" in told


@pytest.mark.parametrize("shape", [(0, 3), (2, 0), (1, 1)], ids=["no images", "no boxes", "a point"])
def test_next_to_nothing_is_still_a_picture(kiln, shape):
    picture = Picture(kiln, np.zeros((*shape, 4)), np.ones(shape), "--iou=0.5")
    assert len(picture.images) == shape[0]
    assert shape[0] == 0 or np.isfinite(picture.points("kept")).sum() == 8 * shape[1]


def test_soft_nms_has_its_default_threshold(kiln):
    picture = Picture(kiln, np.tile([0, 0, 1, 1], (3, 1)), "[1, 0.002, 0.0005]", "--soft=gaussian")
    assert (picture.boxes("kept"), picture.boxes("dropped")) == ([(0, 0)], [(1, 0)])


def test_a_picture_that_cannot_be_saved_is_a_failure(kiln):
    boxes = kiln.file(np.zeros((1, 4)))
    (kiln.folder / "full.svg").symlink_to("/dev/full")
    for path, cause in (
        (boxes, "one of the inputs"),
        ("no/kept.svg", "cannot be created"),
        ("full.svg", "No space"),
    ):
        assert cause in kiln.refusal("nms", boxes, "[1]", "--iou=0.5", "--svg", path)
    assert np.load(kiln.folder / boxes).shape == (1, 4)


def test_the_demo_leaves_its_scene_for_a_picture(kiln):
    demo = [BUILD / "bin" / "kiln_demo", kiln.folder]
    subprocess.run(demo, env=kiln.environment, check=True, capture_output=True, timeout=PATIENCE_S)
    assert np.load(kiln.folder / "scores.npy").shape == (8400, 5)
    picture = Picture(kiln, "boxes.npy", "scores.npy", "--iou=0.45", "--score=0.25")
    assert len(picture.boxes("kept")) == 7 < len(picture.boxes("dropped"))
