"""The NMS variants in float64, written from the protocol alone, for input on which float32 must agree."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tests.support import overlaps, reference
from tests.support.compare import assert_same
from tests.support.tensors import Array, Request, Result, to_real

# Bounds the error of an overlap, or of a decay's factor, that takes some ten float32 roundings.
ROUNDING = 1e-6
SOFT_THRESHOLD, SIGMA = 0.001, 0.5


class TooClose(Exception):
    """Rounding could decide this box's fate."""

    def __init__(self, image: int, box: int) -> None:
        super().__init__(f"box {box} of image {image} is within rounding of a decision")
        self.image, self.box = image, box


@dataclass(frozen=True)
class Case:
    request: Request
    expected: Result
    exact_scores: Array
    slack: Array  # of each score: 0 unless it has decayed

    def check(self, got: Result) -> None:
        assert_same(got | {"scores": self.expected["scores"]}, self.expected)
        assert (got["scores"].dtype, got["scores"].shape) == (self.expected["scores"].dtype, self.slack.shape)
        wrong = ~(np.abs(got["scores"] - self.exact_scores) <= self.slack)
        assert not wrong.any(), f"scores {got['scores'][wrong]}, expected {self.exact_scores[wrong]}"


class _Walk:
    def __init__(self, request: Request, image: int, found: reference.Candidates) -> None:
        self.request, self.image, self.found = request, image, found
        self.scores = found.scores.astype(np.float64)
        self.slack = np.zeros(len(self.scores))
        self.kept: list[int] = []
        self.parents = np.full(request["boxes"].shape[request["boxes"].ndim > 2], -1, np.int32)
        boxes = to_real(request["boxes"] if request["boxes"].ndim == 2 else request["boxes"][image])
        self.boxes = boxes[found.indices] if boxes.ndim == 2 else boxes[found.indices, found.classes]
        self.shapes = (self.boxes if _is_rotated(request) else found.corners.T).astype(np.float64)

        alive = np.ones(len(self.scores), bool)
        per_class: Counter[int] = Counter()
        while (
            alive.any() and len(self.kept) != request.get("max_total") and request.get("max_per_class") != 0
        ):
            best = self._best(np.flatnonzero(alive))
            self.kept.append(best)
            alive[best] = False
            label = found.classes[best]
            per_class[label] += 1
            if per_class[label] == request.get("max_per_class"):
                alive &= found.classes != label
            rivals = alive | bool(request.get("return_parents"))
            rivals[self.kept] = False
            if not request.get("class_agnostic"):
                rivals &= found.classes == label
            meet = self._decay if "soft" in request else self._suppress
            alive[meet(best, np.flatnonzero(rivals))] = False
        self.parents[found.indices[self.kept]] = found.indices[self.kept]

    def _refuse(self, doubtful: Array) -> None:
        if len(doubtful):
            raise TooClose(self.image, int(self.found.indices[doubtful[0]]))

    def _best(self, alive: Array) -> int:
        """Scores that have not decayed are exact, and their ties are in order already."""
        best = int(alive[self.scores[alive].argmax()])
        doubt = self.slack[alive] + self.slack[best]
        self._refuse(alive[(self.scores[best] - self.scores[alive] < doubt) & (alive != best)])
        return best

    def _overlap(self, best: int, rivals: Array) -> Array:
        measure = overlaps.rotated if _is_rotated(self.request) else overlaps.upright
        return measure(self.shapes[best], self.shapes[rivals], self.request.get("overlap", "iou"))

    def _past_threshold(self, overlap: Array, rivals: Array) -> Array:
        excess: Array = overlap - np.float32(self.request["iou_threshold"])
        self._refuse(rivals[(np.abs(excess) < ROUNDING) & (overlap != 0)])
        return excess > 0

    def _suppress(self, best: int, rivals: Array) -> Array:
        dropped: Array = rivals[self._past_threshold(self._overlap(best, rivals), rivals)]
        boxes = self.found.indices[dropped]
        self.parents[boxes[self.parents[boxes] < 0]] = self.found.indices[best]
        return dropped

    def _decay(self, best: int, rivals: Array) -> Array:
        overlap = self._overlap(best, rivals)
        if self.request["soft"] == "linear":
            hit, factor = self._past_threshold(overlap, rivals), 1 - overlap
        else:
            hit, factor = overlap > 0, np.exp(-(overlap**2) / self.request.get("sigma", SIGMA))
        rivals, factor = rivals[hit], factor[hit]
        self.slack[rivals] = self.slack[rivals] * factor + self.scores[rivals] * ROUNDING
        self.scores[rivals] *= factor
        least = to_real(np.asarray(self.request["score_threshold"])).astype(self.found.scores.dtype)
        excess = self.scores[rivals] - (least[self.found.classes[rivals]] if least.size > 1 else least)
        self._refuse(rivals[np.abs(excess) <= self.slack[rivals]])
        dropped: Array = rivals[excess <= 0]
        return dropped


def _is_rotated(request: Request) -> bool:
    return request.get("box_format") == "cxcywha"


def _rows(request: Request, parts: list[Array], fill: int, row: tuple[int, ...] = ()) -> Array:
    if not request.get("padded"):
        return np.concatenate([np.empty((0, *row)), *parts])
    padded = np.full((len(parts), request["max_total"], *row), float(fill))
    for image, part in enumerate(parts):
        padded[image, : len(part)] = part
    return padded


def case_of(given: Request) -> Case:
    """Raises TooClose."""
    request: Request = {"score_threshold": SOFT_THRESHOLD} | given if "soft" in given else given
    upright = request
    if _is_rotated(request):
        is_nan = np.isnan(to_real(request["boxes"])).any(axis=-1, keepdims=True)
        upright = request | {"boxes": np.where(is_nan, np.nan, np.zeros(4)), "box_format": "xyxy"}
    with np.errstate(all="ignore"):
        walks = [_Walk(request, image, found) for image, found in enumerate(reference.candidates(upright))]

    scores = _rows(request, [walk.scores[walk.kept] for walk in walks], 0)
    expected = {
        "counts": np.array([len(walk.kept) for walk in walks], np.int32),
        "indices": _rows(request, [walk.found.indices[walk.kept] for walk in walks], -1).astype(np.int32),
        "classes": _rows(request, [walk.found.classes[walk.kept] for walk in walks], -1).astype(np.int32),
        "scores": scores.astype(reference.result_type(request, "scores")),
    }
    if request.get("return_boxes"):
        boxes = [walk.boxes[walk.kept] for walk in walks]
        expected["boxes"] = _rows(request, boxes, 0, request["boxes"].shape[-1:]).astype(
            reference.result_type(request, "boxes")
        )
    if request.get("return_parents"):
        expected["parents"] = np.array([walk.parents for walk in walks], np.int32).reshape(
            request["scores"].shape
        )
    return Case(given, expected, scores, _rows(request, [walk.slack[walk.kept] for walk in walks], 0))


def settled(request: Request) -> Case:
    """The request less the few boxes that rounding could decide, which become NaN and so no candidates."""
    boxes = request["boxes"].copy()
    for _ in range(20):
        try:
            return case_of(request | {"boxes": boxes})
        except TooClose as doubt:
            (boxes if boxes.ndim == 2 else boxes[doubt.image])[doubt.box] = np.nan
    raise AssertionError("too many boxes are within rounding of a decision")
