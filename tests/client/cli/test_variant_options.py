"""The NMS variants through kiln nms and kiln bench."""

import numpy as np
import pytest

from tests.client.cli.command import nms_words, result_of
from tests.support.variant_reference import settled
from tests.support.variant_scenes import crowded_scene, with_variant


@pytest.mark.parametrize(
    ("name", "change"),
    [("diou-parents", {}), ("rotated-ios-hard", {}), ("iou-linear", {}), ("iou-gaussian", {"sigma": 0.2})],
)
def test_nms_and_bench_give_the_references_answer(kiln, name, change):
    case = settled(with_variant(crowded_scene(), name) | change | {"return_boxes": True})
    case.check(result_of(kiln.json("nms", *nms_words(case.request))))
    kiln.run("bench", *nms_words(case.request), "--count=2", "--warm-up=0", "--save=first")
    case.check(kiln.saved("first"))


def test_the_table_has_angles_and_counts_children(kiln):
    case = settled(with_variant(crowded_scene(), "rotated-parents") | {"return_boxes": True})
    heading, *rows = (line.split() for line in kiln.run("nms", *nms_words(case.request))[0].splitlines())
    table, expected = np.array(rows, np.float32), case.expected
    images = np.repeat([0, 1], expected["counts"])
    assert heading[4:] == ["cx", "cy", "w", "h", "angle", "children"]
    assert np.array_equal(table[:, 4:9], expected["boxes"])
    assert np.array_equal(
        table[:, 9], (expected["parents"][images] == expected["indices"][:, None]).sum(1) - 1
    )


def test_the_generated_scene_suits_the_variants(kiln):
    variants = ["--box-format=cxcywha", "--return-boxes", "--return-parents"]
    kiln.run("bench", *variants, "--count=2", "--warm-up=0", "--save=first")
    saved = kiln.saved("first")
    assert saved["parents"].shape == (1, 300)
    assert 20 < len(np.unique(saved["boxes"][:, 4])) == saved["counts"][0] < 150
