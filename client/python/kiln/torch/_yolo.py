"""From a YOLO network's raw head to each image's detections."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kiln.torch._arguments import check_tensors
from kiln.torch._host import Array, call, to_device
from kiln.torch._operator import operator


class Detections(NamedTuple):
    """One image's K detections, by falling score, on the head's device."""

    boxes: Tensor
    """[K, 4] float32: x1, y1, x2, y2."""
    scores: Tensor
    """[K] float32."""
    classes: Tensor
    """[K] int64."""
    indices: Tensor
    """[K] int64: the columns of the head."""
    extras: Tensor
    """[K, E] in the head's type: mask coefficients or keypoints."""


def yolo_detections(
    head: Tensor,
    num_classes: int,
    *,
    score_threshold: float = 0.25,
    iou_threshold: float = 0.45,
    max_total: int | None = 300,
    best_class: bool = True,
    class_agnostic: bool = False,
    box_format: str = "cxcywh",
) -> list[Detections]:
    """NMS on a head [B, 4 + C + E, N], read where it lies: a box, C scores and E other values a column.

    The options are those of `kiln.Client.nms`. `box_format` describes the head; the result has corners.
    """
    check_tensors(head=head)
    if head.dim() != 3 or not 1 <= num_classes <= head.shape[1] - 4:
        raise ValueError(
            f"found a head of shape {list(head.shape)} and {num_classes} classes, "
            "expected [B, 4 + C + E, N] with C of 1 or more"
        )
    if box_format not in ("cxcywh", "xywh", "xyxy"):
        raise ValueError(f'box_format: found "{box_format}", expected "cxcywh", "xywh" or "xyxy"')
    counts, values, numbers, extras = _detect(
        head, num_classes, score_threshold, iou_threshold, max_total, best_class, class_agnostic, box_format
    )
    fields = values[:, :4], values[:, 4], numbers[0], numbers[1], extras
    if head.shape[0] == 1:
        return [Detections(*fields)]
    sizes = counts.tolist()
    return [
        Detections(*image) for image in zip(*(field.split_with_sizes(sizes) for field in fields), strict=True)
    ]


def _fake_detect(head: Tensor, num_classes: int, *_: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    kept = torch.library.get_ctx().new_dynamic_size()
    return (
        torch.empty(head.shape[0], dtype=torch.int64, device="cpu"),
        head.new_empty((kept, 5), dtype=torch.float32),
        head.new_empty((3, kept), dtype=torch.int64),
        head.new_empty((kept, head.shape[1] - 4 - num_classes)),
    )


@operator("yolo_detections", _fake_detect)
def _detect(
    head: Tensor,
    num_classes: int,
    score_threshold: float,
    iou_threshold: float,
    max_total: int | None,
    best_class: bool,
    class_agnostic: bool,
    box_format: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Counts; corners and scores; classes, columns and images; extras. Packed for fewer copies."""
    rows = head.detach().transpose(1, 2)
    boxes, scores, extras = rows.split_with_sizes((4, num_classes, rows.shape[2] - 4 - num_classes), 2)
    options = {
        "score_threshold": score_threshold,
        "iou_threshold": iou_threshold,
        "max_total": max_total,
        "best_class": best_class,
        "class_agnostic": class_agnostic,
        "box_format": box_format,
        "return_boxes": True,
    }
    found = call("nms", options, {"boxes": boxes, "scores": scores})
    counts = found["counts"].astype(np.int64)
    values = _corners_and_scores(found["boxes"], found["scores"], box_format)
    images = np.arange(len(counts)).repeat(counts)
    numbers = to_device(np.array([found["classes"], found["indices"], images], np.int64), head.device)
    kept = (
        extras[numbers[2], numbers[1]].contiguous() if extras.shape[2] else head.new_empty((len(images), 0))
    )
    return torch.from_numpy(counts), to_device(values, head.device), numbers, kept


def _corners_and_scores(boxes: Array, scores: Array, box_format: str) -> Array:
    columns = np.ascontiguousarray(boxes.T)  # NumPy is many times slower along rows of two
    first, second = columns[:2], columns[2:]
    if box_format == "cxcywh":
        first, second = first - second / 2, first + second / 2
    elif box_format == "xywh":
        second = first + second
    values = np.empty((len(scores), 5), np.float32)
    values.T[:2], values.T[2:4], values.T[4] = np.minimum(first, second), np.maximum(first, second), scores
    return values
