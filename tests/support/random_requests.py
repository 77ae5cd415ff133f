"""Seeded requests that mix every option, type and stride, on values that tie and overflow."""

import numpy as np

from tests.support.tensors import VALUE_TYPES, Array, Request, to_type

EXTREMES = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e30, -1e30, 1e-42, 1e300])
LABELS = np.array([0, 1, 2, 77, 65536, 2**31 - 1])


def random_request(seed: int) -> Request:
    rng = np.random.default_rng(seed)
    batch = () if rng.random() < 0.3 else (int(rng.integers(1, 5)),)
    per_box = (*batch, int(rng.choice([1, 2, 31, 33, 64, 65, 130, 257, 700])))
    classes = () if rng.random() < 0.35 else (int(rng.choice([1, 2, 3, 8, 21])),)
    box_for_each_class = batch and classes and rng.random() < 0.3
    box_format = str(rng.choice(["xyxy", "xywh", "cxcywh"]))

    request: Request = {
        "boxes": _values(rng, _boxes(rng, per_box + classes if box_for_each_class else per_box, box_format)),
        "scores": _values(rng, _scores(rng, per_box + classes)),
        "box_format": box_format,
        "iou_threshold": float(rng.choice([0, 0.1, 0.25, 1 / 3, 0.45, 0.5, 0.7, 1])),
    }
    class_count = classes[0] if classes else 1
    threshold_per_class = rng.random() < 0.25
    if not classes and rng.random() < 0.6:
        class_count = 5
        labels = (
            rng.integers(class_count, size=per_box) if threshold_per_class else rng.choice(LABELS, per_box)
        )
        request["classes"] = _restride(rng, to_type(labels, str(rng.choice(["i32", "i64"]))))
    if threshold_per_class:
        thresholds = rng.choice([-1, 0, 0.25, 0.3, 0.75, np.inf], class_count)
        request["score_threshold"] = _restride(rng, to_type(thresholds, str(rng.choice(VALUE_TYPES))))
    elif rng.random() < 0.6:
        request["score_threshold"] = float(rng.choice([-0.5, 0, 0.1, 0.25, 0.5, 0.9]))
    if rng.random() < 0.25:
        request["objectness"] = _values(rng, _scores(rng, per_box))
    for cap in ("max_per_class", "max_total"):
        if rng.random() < 0.45:
            request[cap] = int(rng.choice([1, 2, 5, 32, 100, 1000]))
    flags = ["class_agnostic", "return_boxes"]
    flags += ["best_class"] if classes else []
    flags += ["padded"] if "max_total" in request else []
    return request | {flag: bool(rng.random() < 0.35) for flag in flags}


def _boxes(rng: np.random.Generator, shape: tuple[int, ...], box_format: str) -> Array:
    origins = rng.uniform(-1, 1, (*shape, 2)) * rng.choice([3, 20, 100])
    sizes = rng.uniform(-4, 16, (*shape, 2))
    boxes = np.concatenate([origins, origins + sizes if box_format == "xyxy" else sizes], axis=-1)
    # Whole numbers give overlaps that equal the threshold, and boxes with no area.
    return boxes.round() if rng.random() < 0.5 else boxes


def _scores(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    scores = rng.uniform(-0.2, 1, shape)
    return (scores * 8).round() / 8 if rng.random() < 0.5 else scores


def _values(rng: np.random.Generator, values: Array) -> Array:
    if rng.random() < 0.3:
        values = np.where(rng.random(values.shape) < 0.04, rng.choice(EXTREMES, values.shape), values)
    return _restride(rng, to_type(values, str(rng.choice(VALUE_TYPES))))


def _restride(rng: np.random.Generator, array: Array) -> Array:
    kind = rng.random()
    if kind < 0.4:
        return array
    if kind < 0.5 and array.ndim > 1 and array.shape[0] <= 4:
        return np.broadcast_to(array[:1], array.shape)
    axes = rng.permutation(array.ndim)
    stored = array.transpose(axes)
    starts, steps = rng.integers(0, 2, array.ndim), rng.choice([1, 1, 2], array.ndim)
    # The gaps hold a value that changes the answer if it is read.
    roomy = np.full(starts + steps * stored.shape, 17000, array.dtype)
    view = roomy[tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]
    view[...] = stored
    return view.transpose(np.argsort(axes))
