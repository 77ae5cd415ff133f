"""Greedy NMS in NumPy, written from the protocol alone. It takes a request and gives its result."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tests.support.tensors import Array, Request, Result, to_real

BLOCK = 256
FILL = {"indices": -1, "classes": -1, "scores": 0, "boxes": 0}


@dataclass(frozen=True)
class Candidates:
    """One image's candidates, in the order in which greedy NMS takes them."""

    indices: Array
    classes: Array
    scores: Array
    boxes: Array  # [K, 4], as given
    corners: Array  # [4, K]: x1, y1, x2, y2


def nms(request: Request) -> Result:
    with np.errstate(all="ignore"):
        images = [(found, _kept(found, request)) for found in candidates(request)]
    result = {"counts": np.array([len(kept) for _, kept in images], np.int32)}
    for name in ["indices", "classes", "scores"] + (["boxes"] if request.get("return_boxes") else []):
        dtype = result_type(request, name)
        row = (4,) if name == "boxes" else ()
        parts = [getattr(found, name)[kept].astype(dtype) for found, kept in images]
        if request.get("padded"):
            result[name] = np.full((len(parts), request["max_total"], *row), FILL[name], dtype)
            for image, part in enumerate(parts):
                result[name][image, : len(part)] = part
        else:
            result[name] = np.concatenate([np.empty((0, *row), dtype), *parts])
    return result


def result_type(request: Request, name: str) -> np.dtype[Any]:
    if name not in ("scores", "boxes"):
        return np.dtype(np.int32)
    inputs = [request[name], request.get("objectness") if name == "scores" else None]
    return np.dtype(
        np.float64 if any(it is not None and it.dtype == np.float64 for it in inputs) else np.float32
    )


def candidates(request: Request) -> Iterator[Candidates]:
    names = [name for name in ("boxes", "scores", "classes", "objectness") if name in request]
    if request["boxes"].ndim == 2:
        yield _image_candidates(request)
        return
    for image in range(len(request["boxes"])):
        yield _image_candidates(request | {name: request[name][image] for name in names})


def _image_candidates(image: Request) -> Candidates:
    scores = to_real(image["scores"], image.get("objectness"))
    if scores.ndim == 1:
        scores = scores[:, None]
    if "objectness" in image:
        scores = scores * to_real(image["objectness"])[:, None]
    labels = image["classes"][:, None].astype(np.int64) if "classes" in image else np.arange(scores.shape[1])
    labels = np.broadcast_to(labels, scores.shape)

    eligible = ~np.isnan(scores)
    if image.get("best_class"):
        best = scores == np.fmax.reduce(scores, axis=1, keepdims=True, initial=-np.inf)
        eligible &= best & (best.cumsum(axis=1) == 1)
    threshold = image.get("score_threshold")
    if isinstance(threshold, np.ndarray):
        eligible &= (
            scores > to_real(threshold).astype(scores.dtype).ravel()[labels if threshold.size != 1 else 0]
        )
    elif threshold is not None:
        eligible &= scores > scores.dtype.type(threshold)

    rows, columns = np.nonzero(eligible)
    boxes = to_real(image["boxes"])
    boxes = boxes[rows] if boxes.ndim == 2 else boxes[rows, columns % boxes.shape[1]]
    corners = _ordered_corners(boxes, image.get("box_format", "xyxy"))
    labels, scores = labels[rows, columns], scores[rows, columns]

    # nonzero goes by box and then class, and a stable sort keeps that among equal scores.
    order = np.argsort(-scores, kind="stable")
    order = order[~np.isnan(corners.take(order, 1)).any(axis=0)]
    return Candidates(rows[order], labels[order], scores[order], boxes[order], corners.take(order, 1))


def _ordered_corners(boxes: Array, box_format: str) -> Array:
    first, second = boxes[:, :2].T, boxes[:, 2:].T
    if box_format == "xywh":
        second = first + second
    elif box_format == "cxcywh":
        half = second / np.float32(2)
        first, second = first - half, first + half
    return np.concatenate([np.minimum(first, second), np.maximum(first, second)])


def _kept(found: Candidates, request: Request) -> Array:
    walks = [_walk(found, group, request) for group in _independent_groups(found, request)]
    return np.sort(np.concatenate(walks))


def _independent_groups(found: Candidates, request: Request) -> list[Array]:
    """Sets of candidates that provably have no bearing on each other, as smaller sets are faster."""
    everything = np.arange(len(found.scores))
    if len(everything) <= BLOCK or "max_total" in request:
        return [everything]
    if not request.get("class_agnostic") and found.classes.any():
        return [np.flatnonzero(found.classes == label) for label in np.unique(found.classes)]
    return [everything] if "max_per_class" in request else _strips(found.corners)


def _strips(corners: Array) -> list[Array]:
    """Splits at every x that no box crosses."""
    by_left = np.argsort(corners[0])
    reach = np.maximum.accumulate(corners[2, by_left])
    gaps = np.flatnonzero(corners[0, by_left[1:]] >= reach[:-1]) + 1
    return [np.sort(strip) for strip in np.split(by_left, gaps)]


def _walk(found: Candidates, queue: Array, request: Request) -> Array:
    """Greedy NMS, with the overlaps worked out a block at a time."""
    max_total = request.get("max_total", len(queue))
    max_per_class = request.get("max_per_class", len(queue))
    per_class: Counter[int] = Counter()
    kept = queue[:0]
    while len(queue) and len(kept) < max_total:
        block, queue = queue[:BLOCK], queue[BLOCK:]
        block = _survivors(found, block, kept, request)
        drops = _suppresses(found, block, block, request)
        dropped = np.zeros(len(block), bool)
        chosen = []
        for position, label in enumerate(found.classes[block].tolist()):
            if not dropped[position] and per_class[label] < max_per_class:
                per_class[label] += 1
                chosen.append(position)
                dropped |= drops[position]
        kept = np.concatenate([kept, block[chosen]])
        if full := [label for label, count in per_class.items() if count == max_per_class]:
            queue = queue[~np.isin(found.classes[queue], full)]
    return kept[:max_total]


def _survivors(found: Candidates, block: Array, kept: Array, request: Request) -> Array:
    """Boxes that lie side by side go together, and meet only the kept boxes within their reach."""
    left, right = found.corners[0], found.corners[2]
    kept_left, kept_right = left[kept], right[kept]
    survivors = []
    for part in np.array_split(block[np.argsort(left[block])], min(len(kept) // BLOCK + 1, 8, len(block))):
        near = kept[(kept_left < right[part].max()) & (left[part].min() < kept_right)]
        survivors.append(part[~_suppresses(found, part, near, request).any(axis=1)])
    return np.sort(np.concatenate(survivors))


def _suppresses(found: Candidates, these: Array, those: Array, request: Request) -> Array:
    """[these, those]: whether the pair competes and overlaps past the threshold."""
    a, b = found.corners.take(these, axis=1), found.corners.take(those, axis=1)
    # Boxes that do not touch overlap by 0 or NaN, and neither is past any threshold.
    pairs: Array = a[0, :, None] < b[2]
    pairs &= b[0] < a[2, :, None]
    pairs &= a[1, :, None] < b[3]
    pairs &= b[1] < a[3, :, None]
    if not request.get("class_agnostic") and found.classes[those].any() | found.classes[these].any():
        pairs &= found.classes[these, None] == found.classes[those]
    rows, columns = np.divmod(np.flatnonzero(pairs), len(those))
    pairs[rows, columns] = iou(a[:, rows], b[:, columns]) > a.dtype.type(request["iou_threshold"])
    return pairs


def iou(a: Array, b: Array) -> Array:
    """The IoU of corners [4, ...]. NumPy rounds every step to their type and fuses nothing."""
    zero = np.float32(0)
    width = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]), zero)
    height = np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]), zero)
    intersection = width * height
    areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    overlap: Array = intersection / (areas - intersection)
    return overlap
