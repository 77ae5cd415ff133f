"""Makes ultralytics' predictors and validators use kiln for NMS and for masks."""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kiln._yolo import yolo_parameters
from kiln._yolo_head import BOX_VALUES
from kiln.integrations._guards import are_counts, are_fractions, are_readable
from kiln.integrations._patches import Patches
from kiln.torch._host import call, fill, to_device, to_host

__all__ = ["VERSIONS", "disable", "enable"]

VERSIONS = ("8.4.190",)

_FLOATS = (torch.float32, torch.float16)
# The library takes a head with a last axis of this length for one whose detections are final.
_FINAL_VALUES = 6
# The ProbIoU of boxes whose centres are this many sides apart along both axes rounds to 0.
_ORIENTED_REACH = 3
_KEPT_LETTERBOXES = 64


def enable(*, any_version: bool = False) -> None:
    """Raises `kiln.Unsupported` for a version that is not in `VERSIONS`, unless `any_version`."""
    _patches.enable(any_version)


def disable() -> None:
    """Gives the library its own functions back."""
    _patches.disable()


def _detections(
    prediction: Any,
    conf_thres: float = 0.25,
    iou_thres: float = 0.45,
    classes: Any = None,
    agnostic: bool = False,
    multi_label: bool = False,
    max_det: int = 300,
    nc: int = 0,
    max_time_img: float = 0.05,
    max_nms: int = 30000,
    max_wh: int = 7680,
    rotated: bool = False,
    end2end: bool = False,
    return_idxs: bool = False,
) -> Any:
    """Each image gets rows of a box, its score, its class, and the values that follow the head's scores."""
    head = prediction[0] if isinstance(prediction, (list, tuple)) else prediction
    if end2end or not are_readable(head, dtypes=_FLOATS) or head.dim() != 3 or head.shape[2] == _FINAL_VALUES:
        return NotImplemented
    num_classes = nc or head.shape[1] - BOX_VALUES
    num_extras = head.shape[1] - BOX_VALUES - num_classes - bool(rotated)
    wanted = None if classes is None else np.ravel(torch.as_tensor(classes).tolist()).tolist()
    if not (
        are_fractions(conf_thres, iou_thres) and are_counts(max_det, max_nms, num_classes) and num_extras >= 0
    ):
        return NotImplemented
    ends = _box_ends(head)
    limits = math.inf if agnostic else max_wh, _ORIENTED_REACH if rotated else 1
    if head.is_cpu and not _are_plain(ends, *limits):
        return NotImplemented

    is_half = head.dtype == torch.float16  # the library then rounds the threshold and the corners to it
    parameters = yolo_parameters(
        head,
        num_classes,
        layout="channels_first",
        objectness=False,
        extras=num_extras,
        oriented=bool(rotated),
        classes=None if wanted is None else np.flatnonzero(np.isin(np.arange(num_classes), wanted)),
        score_threshold=float(np.float16(np.float32(conf_thres)) if is_half else conf_thres),
        iou_threshold=float(iou_thres),
        max_total=max_det,
        best_class=not multi_label,
        class_agnostic=bool(agnostic),
    )
    if is_half and not rotated:
        centres, reach = head[:, :2], head[:, 2:4] / 2
        parameters.update(boxes=torch.cat((centres - reach, centres + reach), 1).mT, box_format="xyxy")
    if head.shape[2] * (num_classes if multi_label else 1) > max_nms:
        parameters["top_k"] = max_nms

    found = fill("nms", parameters, {})
    if head.is_cuda and not _are_plain(ends, *limits):  # asking sooner would cost a second wait
        return NotImplemented
    boxes, counts = found["boxes"], found["counts"].tolist()
    columns = [boxes[:, :BOX_VALUES], found["scores"][:, None], found["classes"][:, None]]
    columns += [found["extras"]] if num_extras else []
    rows = np.concatenate([*columns, boxes[:, BOX_VALUES:]], 1, dtype=np.float32)
    joined = to_device(rows, head.device)
    images = [joined] if len(counts) == 1 else list(joined.split_with_sizes(counts))
    if not return_idxs:
        return images
    indices = to_device(found["indices"].astype(np.int64), head.device).split_with_sizes(counts)
    return images, [own if len(own) else torch.zeros((0, 1), device=head.device) for own in indices]


def _box_ends(head: Tensor) -> Any:
    """The least and the greatest of each of a box's values, as [2, B, 4] on the head's device."""
    if head.is_cpu:  # PyTorch would wake its threads for this
        boxes = to_host(head)[:, :BOX_VALUES]
        return np.stack((boxes.min(2), boxes.max(2)))
    return torch.stack(head.narrow(1, 0, BOX_VALUES).aminmax(dim=2))


def _are_plain(ends: Any, class_shift: float, reach: int) -> bool:
    """Whether the library's rule is kiln's for these boxes.

    The library does not order the corners of a box of negative size. It separates the classes by shifting
    their boxes, so boxes that spread further than the shift can suppress those of another class.
    """
    for low, high in zip(*ends.tolist(), strict=True):
        spread = max(high[0] - low[0], high[1] - low[1]) + reach * max(high[2:])
        if not (low[2] >= 0 and low[3] >= 0 and math.isfinite(sum(low + high)) and spread < class_shift):
            return False
    return True


def _masks(protos: Any, masks_in: Any, bboxes: Any, shape: Any, upsample: bool = False) -> Any:
    """One image's masks. The boxes are in pixels of `shape`, which is the masks' size only if `upsample`."""
    if not (
        are_readable(protos, dtypes=_FLOATS)
        and are_readable(masks_in, bboxes)
        and protos.device == masks_in.device == bboxes.device
        and not torch.is_autocast_enabled(protos.device.type)
        and len(shape) == 2
    ):
        return NotImplemented
    height, width = shape if upsample else protos.shape[1:]
    if not upsample:
        bboxes = bboxes * bboxes.new_tensor([width / shape[1], height / shape[0]] * 2)
    parameters = {
        "prototypes": protos[None],
        "coefficients": masks_in,
        "boxes": bboxes,
        "counts": np.array([len(bboxes)], np.int32),
        "height": int(height),
        "width": int(width),
    }
    return call("masks", parameters)["masks"]


def _unletterboxed(
    img1_shape: Any,
    boxes: Any,
    img0_shape: Any,
    ratio_pad: Any = None,
    padding: bool = True,
    xywh: bool = False,
) -> Any:
    """Moves corners from the network's input to the picture, in place and in three launches."""
    is_usual = ratio_pad is None and padding and not xywh
    if not (is_usual and are_readable(boxes) and boxes.is_cuda and boxes.shape[-1] == BOX_VALUES):
        return NotImplemented
    sides = *img1_shape[:2], *img0_shape[:2]
    if not are_counts(*sides) or torch.cuda.is_current_stream_capturing():  # a graph could outlive the table
        return NotImplemented
    margins, factors, zeros, limits = _letterbox(*sides, boxes.device)
    return boxes.sub_(margins).mul_(factors).clamp_(zeros, limits)


@functools.lru_cache(_KEPT_LETTERBOXES)
def _letterbox(
    box_height: int, box_width: int, height: int, width: int, device: torch.device
) -> tuple[Tensor, ...]:
    """The picture fits the box at its own aspect, in whole pixels. An odd pixel of margin goes last."""
    zoom = min(box_height / height, box_width / width)
    across, down = (max(round(side * zoom), 1) for side in (width, height))
    margins = (box_width - across) // 2, (box_height - down) // 2
    rows = np.array([margins, (1, 1), (0, 0), (width, height)], np.float32)
    table = to_device(np.tile(rows, 2), device)
    # On a GPU, PyTorch divides by a number through its reciprocal. This leaves the very one that it takes.
    table[1, 0::2].div_(across / width)
    table[1, 1::2].div_(down / height)
    torch.cuda.current_stream(device).synchronize()  # other streams may use the table
    return tuple(table)


_patches = Patches(
    "ultralytics",
    VERSIONS,
    {
        "ultralytics.utils.nms.non_max_suppression": _detections,
        "ultralytics.utils.ops.process_mask": _masks,
        "ultralytics.utils.ops.scale_boxes": _unletterboxed,
    },
)
