"""Non-maximum suppression, as torchvision has it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kiln._arguments import torch_input
from kiln._dtypes import INTEGER_TYPES, STORAGE
from kiln._schema import Parameter
from kiln.errors import BadArgument, BadType
from kiln.torch._arguments import as_scalar, check_tensors, result_dtype
from kiln.torch._host import fill, to_host
from kiln.torch._operator import operator
from kiln.torch._routing import fx_leaf

SCORES = Parameter("scores", "tensor", frozenset(STORAGE) - INTEGER_TYPES)
MAX_CLASS = 2**31 - 1
# From this many boxes on, the results that nobody wants are better left on the GPU than brought to the host.
MIN_BOXES_LEFT_ON_GPU = 4096


@fx_leaf
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """`torchvision.ops.nms`: the indices of the boxes kept, by falling score."""
    check_tensors(boxes=boxes, scores=scores)
    return _checked_nms(boxes, scores, None, iou_threshold)


@fx_leaf
def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`torchvision.ops.batched_nms`: only boxes with the same value in `idxs` suppress each other."""
    has_gaps = not (isinstance(scores, Tensor) and isinstance(idxs, Tensor)) or iou_threshold is None
    if has_gaps and isinstance(boxes, Tensor) and boxes.numel() == 0:  # torchvision looks no further
        return _checked_nms(boxes, boxes.new_empty(0), boxes.new_empty(0), 0.0)
    check_tensors(boxes=boxes, scores=scores, idxs=idxs)
    if idxs.is_quantized:
        raise BadType(f"idxs: found {idxs.dtype}, expected plain numbers")
    return _checked_nms(boxes, scores, idxs, iou_threshold)


def _checked_nms(boxes: Tensor, scores: Tensor, idxs: Tensor | None, iou_threshold: Any) -> Tensor:
    if not (boxes.dtype.is_floating_point and scores.dtype.is_floating_point):
        for name, values in (("boxes", boxes), ("scores", scores)):
            if values.is_quantized or values.is_complex() or values.dtype == torch.bool:
                advice = "; dequantize them" if values.is_quantized else ""
                raise BadType(f"{name}: found {values.dtype}, expected floats or integers{advice}")
    if type(iou_threshold) is not float:
        iou_threshold = as_scalar("iou_threshold", iou_threshold)
        if not isinstance(iou_threshold, (int, float, torch.SymInt, torch.SymFloat)):
            raise BadType(f"iou_threshold: found {iou_threshold!r}, expected a number")
    return _nms(boxes, scores, idxs, iou_threshold)


def _fake_nms(boxes: Tensor, *_: Any) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@operator("nms", _fake_nms, ignores_tangents=True, waits=True)
def _nms(boxes: Tensor, scores: Tensor, idxs: Tensor | None, iou_threshold: float) -> Tensor:
    if boxes.numel() == 0 and (idxs is not None or scores.numel() == 0):  # of any empty shape
        return boxes.new_empty(0, dtype=torch.int64)
    if boxes.dim() != 2 or scores.dim() != 1:
        raise BadArgument(
            f"found boxes {list(boxes.shape)} and scores {list(scores.shape)}, expected [N, 4] and [N]"
        )

    if idxs is None:
        return _kept_indices(boxes, scores, None, iou_threshold)
    if idxs.dtype in (torch.int32, torch.int64):
        try:
            return _kept_indices(boxes, scores, idxs, iou_threshold)
        except BadArgument as refusal:  # looking first would cost every call two kernels and a wait
            if "earlier call" in str(refusal) or (int(idxs.min()) >= 0 and int(idxs.max()) <= MAX_CLASS):
                raise
    return _kept_indices(boxes, scores, _renumbered(idxs), iou_threshold)


def _kept_indices(boxes: Tensor, scores: Tensor, classes: Tensor | None, iou_threshold: float) -> Tensor:
    parameters = {
        "boxes": boxes,
        "scores": scores,
        "classes": classes,
        "iou_threshold": min(iou_threshold, 1),
        "wide_indices": True,
    }
    if not boxes.is_cuda:
        return torch.from_numpy(fill("nms", parameters, {})["indices"].copy())
    capacity = boxes.shape[0]
    indices = boxes.new_empty(capacity, dtype=torch.int64)
    out = {"indices": indices}
    if capacity >= MIN_BOXES_LEFT_ON_GPU:
        # Integers may become float64.
        parameters["scores"] = scores = torch_input(SCORES, scores)[0]
        out["classes"] = boxes.new_empty(capacity, dtype=torch.int32)
        out["scores"] = boxes.new_empty(capacity, dtype=result_dtype(scores))
    return indices.resize_(fill("nms", parameters, out)["counts"].item())


def _renumbered(idxs: Tensor) -> Tensor:
    """torchvision takes any numbers as classes."""
    values = to_host(idxs.float() if idxs.dtype == torch.bfloat16 else idxs)
    return torch.from_numpy(np.unique(values, return_inverse=True)[1].astype(np.int32))
