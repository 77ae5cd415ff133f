"""The requests of the variant rows, and the check of their answers."""

import functools
from collections.abc import Callable

import numpy as np

from tests.support import overlaps, variant_reference
from tests.support.compare import assert_same
from tests.support.tensors import Request, Result
from tests.support.workloads import answer, workload

# Each variant has a workload, and the parameters that it adds.
VARIANTS: dict[str, tuple[str, Request]] = {
    "serve": ("serve", {}),
    "soft-linear": ("serve", {"soft": "linear"}),
    "soft-gaussian": ("serve", {"soft": "gaussian"}),
    "ios": ("serve", {"overlap": "ios"}),
    "diou": ("serve", {"overlap": "diou"}),
    "crowd": ("crowd", {}),
    "rotated": ("crowd", {"box_format": "cxcywha"}),
    "parents": ("crowd", {"return_parents": True}),
}
MAX_ANGLE = 0.5

# The float64 reference would take most of a minute over the whole crowd.
SAMPLED_BOXES = 300


def request_and_check(name: str) -> tuple[Request, Callable[[Result], None]]:
    source, added = VARIANTS[name]
    request = workload(source, True) | added
    if not added:
        return request, lambda got: assert_same(got, answer(source, True))
    if source == "serve":
        case = variant_reference.settled(request)
        return case.request, case.check
    if name == "rotated":
        low, high = request["boxes"][:, :2], request["boxes"][:, 2:]
        angles = np.random.default_rng(0).uniform(-MAX_ANGLE, MAX_ANGLE, (len(low), 1))
        request["boxes"] = np.hstack([(low + high) / 2, high - low, angles], dtype=np.float32)
    return request, functools.partial(_check_sample, request)


def _check_sample(request: Request, got: Result) -> None:
    """A box is kept unless an earlier kept box overlaps it, and the first that does is its parent."""
    boxes, kept = request["boxes"].astype(np.float64), got["indices"]
    rank = np.argsort(np.argsort(-request["scores"], kind="stable"))
    if (np.diff(rank[kept]) <= 0).any():
        raise AssertionError("the kept boxes are out of order")
    measure = overlaps.rotated if boxes.shape[1] == 5 else overlaps.upright
    for box in np.random.default_rng(0).choice(len(boxes), SAMPLED_BOXES, replace=False):
        earlier = kept[rank[kept] < rank[box]]
        excess = measure(boxes[box], boxes[earlier], "iou") - request["iou_threshold"]
        if (np.abs(excess) < variant_reference.ROUNDING).any():
            continue
        parent = next(iter(earlier[excess > 0]), box)
        if (box in kept) != (parent == box) or (
            "return_parents" in request and got["parents"][box] != parent
        ):
            raise AssertionError(f"box {box} is wrongly kept or dropped, or its parent is not {parent}")
