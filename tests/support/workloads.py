"""The six NMS workloads that kiln is measured on, from real detector output where that is at hand."""

import functools

import numpy as np

from tests.support.scenes import detector_output
from tests.support.settings import DATA
from tests.support.stored_answers import reference_answer
from tests.support.tensors import Array, Request, Result

NAMES = ("small", "serve", "eval", "ssd", "crowd", "mosaic")
SERVE_SETTINGS: Request = {"score_threshold": 0.05, "iou_threshold": 0.45, "max_total": 300}
HAS_REAL_DATA = all((DATA / folder / "scores.npy").exists() for folder in ("objects", "faces"))
SOURCE = (
    "real detector output" if HAS_REAL_DATA else f"GENERATED, as {DATA} holds no detector output (KILN_DATA)"
)


@functools.cache
def workload(name: str, full: bool) -> Request:
    """Unless `full`, a workload keeps its settings but has fewer images or boxes."""
    request = _from_faces(name, full) if name in ("small", "crowd", "mosaic") else _from_objects(name, full)
    return request | {tensor: request[tensor].copy() for tensor in ("boxes", "scores")}


@functools.cache
def answer(name: str, full: bool) -> Result:
    return reference_answer(workload(name, full))


def on_a_map(request: Request, seed: int = 0) -> Request:
    """In float64, with pixels of 0.1 m at UTM coordinates, and with scores that use all their digits."""
    scores = request["scores"].astype(np.float64)
    scores *= 1 + 1e-8 * np.random.default_rng(seed).random(scores.shape)
    return request | {
        "boxes": request["boxes"].astype(np.float64) * 0.1 + np.tile([5e5, 5.4e6], 2),
        "scores": scores,
    }


def _from_objects(name: str, full: bool) -> Request:
    boxes, scores = _objects()
    settings: Request
    match name:
        case "serve":
            images, settings = 1, SERVE_SETTINGS
        case "eval":
            images = 8 if full else 2
            settings = {"score_threshold": 0.01, "iou_threshold": 0.65, "max_total": 300}
        case "ssd":
            images = 25 if full else 2
            settings = {"score_threshold": 0.01, "iou_threshold": 0.45, "max_per_class": 200}
            scores = scores[..., :21].astype(np.float32)
        case _:
            raise ValueError(f"no workload is called {name}")
    chosen = np.arange(images) % len(boxes)
    return {"boxes": boxes[chosen], "scores": scores[chosen]} | settings


def _from_faces(name: str, full: bool) -> Request:
    boxes, scores = _faces()
    if name == "small":
        best = np.sort(np.argsort(-scores, kind="stable")[:300])
        boxes, scores = boxes[best], scores[best]
    elif not full:
        boxes, scores = boxes[-5000:], scores[-5000:]
    if name == "mosaic":
        shifts = np.array([[1000 * k, 0, 1000 * k, 0] for k in range(10 if full else 3)], np.float32)
        boxes, scores = (boxes + shifts[:, None]).reshape(-1, 4), np.tile(scores, len(shifts))
    return {"boxes": boxes, "scores": scores, "iou_threshold": 0.5}


@functools.cache
def _objects() -> tuple[Array, Array]:
    if HAS_REAL_DATA:
        return np.load(DATA / "objects/boxes.npy"), np.load(DATA / "objects/scores.npy")
    boxes, scores = detector_output(1, 8, 8400, 80)
    return boxes, scores.astype(np.float16)


@functools.cache
def _faces() -> tuple[Array, Array]:
    if HAS_REAL_DATA:
        boxes, scores = np.load(DATA / "faces/boxes.npy"), np.load(DATA / "faces/scores.npy")
    else:
        boxes, scores = detector_output(2, 1, 17640, 1)
    return boxes[0], scores[0, :, 0]
