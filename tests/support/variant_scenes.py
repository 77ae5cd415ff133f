"""Every combination of NMS variants that the daemon takes, and input for them."""

import numpy as np

from tests.support.scenes import detector_output
from tests.support.tensors import Array, Request

ROTATED: Request = {"box_format": "cxcywha"}
_SHAPES: dict[str, Request] = {
    "iou": {},
    "ios": {"overlap": "ios"},
    "diou": {"overlap": "diou"},
    "rotated": ROTATED,
    "rotated-ios": ROTATED | {"overlap": "ios"},
}
_WALKS: dict[str, Request] = {
    "hard": {},
    "parents": {"return_parents": True},
    "linear": {"soft": "linear"},
    "gaussian": {"soft": "gaussian"},
}
VARIANTS: dict[str, Request] = {
    f"{shape}-{walk}": _SHAPES[shape] | _WALKS[walk]
    for shape in _SHAPES
    for walk in _WALKS
    if (shape, walk) not in (("iou", "hard"), ("diou", "linear"), ("diou", "gaussian"))
}


def turned(corners: Array) -> Array:
    """As cxcywha, where boxes that lie close lean somewhat alike."""
    corners = corners.astype(np.float32)
    centres, sizes = (corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]
    angles = centres[..., :1] / 50 - 6 + np.random.default_rng(0).normal(0, 0.2, centres[..., :1].shape)
    return np.concatenate([centres, sizes, angles], axis=-1).astype(np.float32)


def with_variant(request: Request, name: str) -> Request:
    """`request` has corners. Parents need one score per box, so there the best class becomes a label."""
    request = request | VARIANTS[name]
    if request.get("return_parents") and request["scores"].ndim == request["boxes"].ndim:
        scores = request["scores"]
        request |= {"scores": scores.max(axis=-1), "classes": scores.argmax(axis=-1).astype(np.int32)}
    if request.get("soft") == "gaussian":
        del request["iou_threshold"]
    if "box_format" in VARIANTS[name]:
        request["boxes"] = turned(request["boxes"])
    return request


def crowded_scene(seed: int = 0, images: int = 2, boxes: int = 60, classes: int = 3) -> Request:
    """Few scores are low, and boxes of all sizes lie over each other."""
    corners, _ = detector_output(seed, images, boxes, classes)
    rng = np.random.default_rng(seed)
    corners -= np.tile((corners[..., :2] + corners[..., 2:]) * 0.45, 2)
    scores = rng.random((images, boxes, classes), np.float32) ** 2
    return {"boxes": corners, "scores": scores, "iou_threshold": 0.3, "score_threshold": 0.1}
