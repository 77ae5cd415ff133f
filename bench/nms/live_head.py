"""A live detector's [B, 84, 8400] f16 head, filled with real detector output, and serve's settings."""

import functools

import numpy as np

from tests.support import reference
from tests.support.layouts import yolo_layout
from tests.support.tensors import Array, Request, Result
from tests.support.workloads import SERVE_SETTINGS, workload

# The caller has no copy of its boxes on the host.
SETTINGS = SERVE_SETTINGS | {"return_boxes": True}


def head_of(batch: int, first_image: int = 0) -> Array:
    stored = yolo_layout(workload("eval", True), np.float16)
    by_box = np.concatenate([stored["boxes"], stored["scores"]], axis=2)
    return np.ascontiguousarray(by_box.transpose(0, 2, 1))[(first_image + np.arange(batch)) % len(by_box)]


def head_request(head: Array, settings: Request = SETTINGS) -> Request:
    by_box = head.transpose(0, 2, 1)
    return {"boxes": by_box[..., :4], "scores": by_box[..., 4:]} | settings


@functools.cache
def head_and_answer(batch: int) -> tuple[Array, Result]:
    head = head_of(batch)
    return head, reference.nms(head_request(head))
