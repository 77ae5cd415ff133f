"""Boxes of the kinds that strain NMS in different routes, quick to draw by the million."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from tests.support.scenes import detector_output
from tests.support.tensors import DTYPES, Array, Request

SIDE = 32

# A larger batch repeats this many distinct images.
DISTINCT_IMAGES = 4


def _scattered(rng: Generator, sizes: Array, cover: float) -> Array:
    """In a frame that they cover that many times over, so that more boxes have no more neighbours."""
    frame = math.sqrt(float(sizes.prod(axis=1).sum(dtype=np.float64)) / cover)
    corner = frame * rng.random(sizes.shape, np.float32)
    return np.concatenate([corner, corner + sizes], axis=1)


def _alike(rng: Generator, count: int) -> Array:
    return SIDE * (0.75 + 0.5 * rng.random((count, 2), np.float32))


def _thin(rng: Generator, count: int) -> Array:
    """Long thin boxes, half of them horizontal and half vertical."""
    shapes = np.array([[16 * SIDE, 2], [2, 16 * SIDE]], np.float32)
    return _scattered(rng, shapes[np.arange(count) % 2] * _alike(rng, count) / SIDE, 1)


def _mixed(rng: Generator, count: int) -> Array:
    """Boxes whose sides span three orders of magnitude."""
    return _scattered(rng, _alike(rng, count) / SIDE * 1000 ** rng.random((count, 1), np.float32), 4)


def _chained(_: Generator, count: int) -> Array:
    """At an IoU of 0.5 each box suppresses only the next. All the corners are exact in float32."""
    return np.asarray(np.outer(np.arange(count), [1, 0, 1, 0]) + np.array([0, 0, 4, 4]))


def _piled(rng: Generator, count: int) -> Array:
    return np.asarray(SIDE * (np.array([0, 0, 1, 1]) + rng.random((count, 4), np.float32) / 4))


BOXES: dict[str, Callable[[Generator, int], Array]] = {
    "dense": lambda rng, count: _scattered(rng, _alike(rng, count), 30),
    "sparse": lambda rng, count: _scattered(rng, _alike(rng, count), 0.1),
    "tied": lambda rng, count: _scattered(rng, _alike(rng, count), 3),
    "chained": _chained,
    "thin": _thin,
    "mixed": _mixed,
    "piled": _piled,
}


@functools.lru_cache(maxsize=1)
def one_class(kind: str, count: int) -> Request:
    rng = np.random.default_rng(0)
    if kind == "chained":
        scores = np.linspace(1, 0, count, dtype=np.float32)
    else:
        scores = np.full(count, 0.5, np.float32) if kind == "tied" else rng.random(count, np.float32)
    return {"boxes": BOXES[kind](rng, count).astype(np.float32), "scores": scores, "iou_threshold": 0.5}


@functools.lru_cache(maxsize=2)
def _detected(images: int, boxes: int, classes: int, dtype: str) -> tuple[Array, Array]:
    corners, scores = detector_output(0, images, boxes, classes)
    return corners, scores.astype(DTYPES[dtype])


def detected(images: int, boxes: int, classes: int, dtype: str = "f16") -> Request:
    corners, scores = _detected(min(images, DISTINCT_IMAGES), boxes, classes, dtype)
    chosen = np.arange(images) % len(corners)
    return {"boxes": corners[chosen], "scores": scores[chosen], "iou_threshold": 0.5}


def candidates_in(request: Request) -> int:
    """An upper bound on the number of the request's candidates."""
    if "score_threshold" not in request:
        return int(request["scores"].size)
    return int(np.count_nonzero(request["scores"] > request["score_threshold"]))
