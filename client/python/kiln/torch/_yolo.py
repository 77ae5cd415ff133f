"""From a YOLO network's raw head to each image's detections."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kiln.torch._arguments import check_tensors
from kiln.torch._host import Array, call, to_device
from kiln.torch._operator import operator

# With room for this many detections, a few launches cost less than bringing them through the socket and back.
FEWEST_ROWS_ON_GPU = 4096
MOST_ROWS_ON_GPU = 1 << 20

_Found = tuple[Array, Tensor, Tensor]  # counts; corners and scores; classes and columns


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
        head.new_empty((2, kept), dtype=torch.int64),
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
    """Counts; corners and scores; classes and columns; extras. Packed for fewer copies."""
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
    inputs = {"boxes": boxes, "scores": scores}
    room = head.shape[0] * max_total if isinstance(max_total, int) else 0
    if head.is_cuda and FEWEST_ROWS_ON_GPU <= room <= MOST_ROWS_ON_GPU:
        counts, values, numbers = _finish_on_gpu(options, inputs, room)
    else:
        counts, values, numbers = _finish_on_host(options, inputs)
    if extras.shape[2]:
        images = to_device(np.arange(len(counts)).repeat(counts), head.device)
        kept = extras[images, numbers[1]].contiguous()
    else:
        kept = head.new_empty((values.shape[0], 0))
    return torch.from_numpy(counts.astype(np.int64)), values, numbers, kept


def _finish_on_gpu(options: dict[str, Any], inputs: dict[str, Tensor], room: int) -> _Found:
    like = inputs["boxes"]
    boxes, scores = like.new_empty((room, 4), dtype=torch.float32), like.new_empty(room, dtype=torch.float32)
    numbers = like.new_empty((2, room), dtype=torch.int32)
    out = {"boxes": boxes, "scores": scores, "classes": numbers[0], "indices": numbers[1]}
    counts = call("nms", options, inputs, out)["counts"]
    kept = sum(counts.tolist())
    first, second = _opposite_corners(boxes[:kept, :2], boxes[:kept, 2:], options["box_format"])
    values = boxes.new_empty((kept, 5))
    torch.minimum(first, second, out=values[:, :2])
    torch.maximum(first, second, out=values[:, 2:4])
    values[:, 4] = scores[:kept]
    return counts, values, numbers[:, :kept].long()


def _finish_on_host(options: dict[str, Any], inputs: dict[str, Tensor]) -> _Found:
    found, device = call("nms", options, inputs), inputs["boxes"].device
    columns = np.ascontiguousarray(found["boxes"].T)  # NumPy is many times slower along rows of two
    first, second = _opposite_corners(columns[:2], columns[2:], options["box_format"])
    values = np.empty((columns.shape[1], 5), np.float32)
    np.minimum(first, second, out=values.T[:2])
    np.maximum(first, second, out=values.T[2:4])
    values[:, 4] = found["scores"]
    numbers = np.array([found["classes"], found["indices"]], np.int64)
    return found["counts"], to_device(values, device), to_device(numbers, device)


def _opposite_corners(first: Any, second: Any, box_format: str) -> tuple[Any, Any]:
    """From the boxes' first and second pairs of values, as arrays or as tensors."""
    if box_format == "cxcywh":
        half = second / 2
        return first - half, first + half
    return first, first + second if box_format == "xywh" else second
