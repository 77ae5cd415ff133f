"""The same request, stored as detectors leave it."""

import numpy as np

from tests.support.tensors import Request


def batched(request: Request) -> Request:
    """Boxes [B, N, 4] and scores [B, N, C], whichever of B and C the request left out."""
    boxes, scores = request["boxes"], request["scores"]
    if boxes.ndim == 2:
        boxes, scores = boxes[None], scores[None]
    return request | {"boxes": boxes, "scores": scores if scores.ndim == 3 else scores[..., None]}


def onnx_layout(request: Request) -> Request:
    """Scores stored [B, C, N]."""
    request = batched(request)
    return request | {"scores": request["scores"].transpose(0, 2, 1).copy().transpose(0, 2, 1)}


def yolo_layout(request: Request, dtype: type[np.floating] = np.float32) -> Request:
    """Boxes and scores as views of one [B, 4 + C, N] array."""
    request = batched(request)
    rows = np.concatenate([request["boxes"].astype(dtype), request["scores"].astype(dtype)], axis=2)
    head = rows.transpose(0, 2, 1).copy().transpose(0, 2, 1)
    return request | {"boxes": head[..., :4], "scores": head[..., 4:]}
