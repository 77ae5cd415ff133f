"""The sweep's NMS rows. Each changes one thing about a request, point by point."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bench.common.sweep_findings import Point, Series
from bench.nms.sweep_scenes import candidates_in, detected, one_class
from tests.support.layouts import onnx_layout, yolo_layout
from tests.support.tensors import DTYPES, Request

ANCHORS = 8400
BOX_COUNTS = (10, 100, 1000, 10_000, 100_000, 1_000_000)
CLASS_COUNTS = (1, 5, 21, 80, 301, 1203)
BATCHES = (1, 4, 16, 64, 256)
IOU_THRESHOLDS = (0, 0.1, 0.5, 0.9, 1)
SCORE_THRESHOLDS = (1, 0.5, 0.05, 0.02, 0.01, 0)

# Past 1,024 kept boxes the GPU uses another algorithm.
CAPS: tuple[Request, ...] = (
    {},
    {"max_total": 100},
    {"max_total": 1000},
    {"max_total": 1100},
    {"max_total": 10_000},
    {"max_per_class": 10},
    {"max_per_class": 500},
)
CAPPED_BOXES, CAPPED_CLASSES = 30_000, 20

TOTAL: Request = {"score_threshold": 0.05, "max_total": 300}
PER_CLASS: Request = {"score_threshold": 0.01, "max_per_class": 200}
UNCAPPED: Request = {"score_threshold": 0.02}


def _boxes(kind: str, settings: Request) -> Iterator[Point]:
    for count in BOX_COUNTS:
        yield Point(f"{count:,}", one_class(kind, count) | settings, count)


def _classes(settings: Request) -> Iterator[Point]:
    for classes in CLASS_COUNTS:
        yield Point(f"{classes:,}", detected(1, ANCHORS, classes) | settings, classes)


def _batches(boxes: int, classes: int, settings: Request) -> Iterator[Point]:
    for images in BATCHES:
        yield Point(str(images), detected(images, boxes, classes) | settings, images)


def _ious(kind: str, count: int) -> Iterator[Point]:
    for threshold in IOU_THRESHOLDS:
        yield Point(str(threshold), one_class(kind, count) | {"iou_threshold": threshold})


def _scores(settings: Request) -> Iterator[Point]:
    for threshold in SCORE_THRESHOLDS:
        request = detected(1, ANCHORS, 80) | settings | {"score_threshold": threshold}
        yield Point(str(threshold), request, candidates_in(request))


def _caps(rivalry: str) -> Iterator[Point]:
    request, rng = one_class("dense", CAPPED_BOXES), np.random.default_rng(1)
    if rivalry == "classes":
        request = request | {"classes": rng.integers(CAPPED_CLASSES, size=CAPPED_BOXES, dtype=np.int32)}
    else:
        scores = rng.random((CAPPED_BOXES, CAPPED_CLASSES), np.float32)
        request = request | {"scores": scores, "score_threshold": 1 - 1 / CAPPED_CLASSES}
        request |= {} if rivalry == "plain" else {rivalry: True}
    for cap in CAPS:
        yield Point(", ".join(f"{name} {value:,}" for name, value in cap.items()) or "none", request | cap)


def _layouts(images: int, classes: int, dtype: str) -> Iterator[Point]:
    request = detected(images, ANCHORS, classes, dtype) | TOTAL
    request["boxes"] = request["boxes"].astype(DTYPES[dtype])
    rows = np.concatenate([request["boxes"], request["scores"]], axis=2)
    yield Point("row-major", request)
    yield Point("ONNX", onnx_layout(request))
    yield Point("YOLO, [B,4+C,N]", yolo_layout(request, rows.dtype.type))
    yield Point("YOLO, [B,N,4+C]", request | {"boxes": rows[..., :4], "scores": rows[..., 4:]})


def _words(settings: Request) -> str:
    return ", ".join(f"{name} {value}" for name, value in settings.items())


SETTINGS = {"total": TOTAL, "per-class": PER_CLASS, "uncapped": UNCAPPED}
IOU_SCENES = {"dense": 30_000, "chained": 30_000, "thin": 30_000, "mixed": 30_000, "piled": 10_000}

SERIES = {
    **{
        f"boxes-{kind}": Series("boxes", f"{kind}, one class", partial(_boxes, kind, {}))
        for kind in ("dense", "sparse", "chained", "tied", "thin", "mixed")
    },
    **{
        f"boxes-{kind}-iou0": Series("boxes", f"{kind}, IoU 0", partial(_boxes, kind, {"iou_threshold": 0}))
        for kind in ("thin", "mixed")
    },
    "boxes-total": Series("boxes", "dense, max_total 300", partial(_boxes, "dense", {"max_total": 300})),
    **{
        f"classes-{name}": Series("classes", f"{ANCHORS:,} boxes, {_words(own)}", partial(_classes, own))
        for name, own in SETTINGS.items()
    },
    **{
        f"batch-{name}": Series(
            "images", f"{ANCHORS:,} boxes by 10 classes, {_words(own)}", partial(_batches, ANCHORS, 10, own)
        )
        for name, own in SETTINGS.items()
    },
    "batch-small": Series("images", "300 boxes, one class", partial(_batches, 300, 1, {})),
    **{
        f"iou-{kind}": Series("iou_threshold", f"{count:,} {kind} boxes", partial(_ious, kind, count))
        for kind, count in IOU_SCENES.items()
    },
    **{
        f"score-{name}": Series(
            "score_threshold",
            f"{ANCHORS:,} boxes by 80 classes, {_words(cap) or 'no cap'}",
            partial(_scores, cap),
        )
        for name, cap in (
            ("total", {"max_total": 300}),
            ("best-class", {"max_total": 300, "best_class": True}),
            ("uncapped", {}),
        )
    },
    **{
        f"caps-{rivalry.replace('_', '-')}": Series(
            "cap",
            f"{CAPPED_BOXES:,} dense boxes, {CAPPED_CLASSES} classes, {rivalry}",
            partial(_caps, rivalry),
        )
        for rivalry in ("plain", "classes", "best_class", "class_agnostic")
    },
    "layout-f16": Series("layout", "8 images, 80 f16 classes", partial(_layouts, 8, 80, "f16")),
    "layout-f32": Series("layout", "one image, 81 f32 classes", partial(_layouts, 1, 81, "f32")),
    "layout-few": Series("layout", "32 images, 3 f16 classes", partial(_layouts, 32, 3, "f16")),
}
