"""NMS by torchvision on a YOLO head that is already on its device, with few launches and waits."""

import math
from typing import Any

import numpy as np
import torch
from torchvision.ops import nms

from tests.support.peer import Rows
from tests.support.tensors import Request
from tests.support.torchvision_peer import rounded_down

Tensor = Any


class HeadPeer:
    """`head` is [B, 4 + C, N], and `request` has its values and the settings."""

    def __init__(self, head: Tensor, request: Request) -> None:
        by_box = head.transpose(1, 2)
        self._boxes, self._scores = by_box[..., :4], by_box[..., 4:]
        self._images, _, classes = self._scores.shape
        self._threshold = rounded_down(request["score_threshold"], request["scores"].dtype)
        self._iou_threshold, self._max_total = request["iou_threshold"], request["max_total"]
        self._image_numbers = torch.arange(self._images + 1, device=head.device)

        # Classes move apart along x and images along y, which rounds less than one shift for both.
        step = math.ceil(np.ptp(request["boxes"].astype(np.float32))) + 1
        y, x = np.indices((self._images, classes), np.float32) * np.float32(step)
        self._shifts = torch.from_numpy(np.stack([x, y, x, y], axis=-1)).to(head.device)

    def run(self, images_per_call: int) -> Tensor:
        """Rows of image, box, class, four coordinates and score, on the host."""
        found = (self._scores > self._threshold).nonzero()
        image, box, label = found.unbind(1)
        boxes, scores = self._boxes[image, box], self._scores[image, box, label].float()
        shifted = boxes + self._shifts[image, label]
        if self._images == 1:
            kept = nms(shifted, scores, self._iou_threshold)[: self._max_total]
        else:
            kept = self._keep_in_groups(shifted, scores, image.contiguous(), images_per_call)
        return torch.cat([found, boxes, scores[:, None]], dim=1)[kept].cpu()

    @staticmethod
    def kept_rows(rows: Tensor) -> Rows:
        return {(image, box, label) for image, box, label in rows[:, :3].long().tolist()}

    def _keep_in_groups(self, boxes: Tensor, scores: Tensor, image: Tensor, images_per_call: int) -> Tensor:
        starts = torch.searchsorted(image, self._image_numbers).tolist()
        parts = []
        for first in range(0, self._images, images_per_call):
            start, end = starts[first], starts[min(first + images_per_call, self._images)]
            kept = nms(boxes[start:end], scores[start:end], self._iou_threshold)
            parts.append((kept[: self._max_total] if images_per_call == 1 else kept) + start)
        kept = torch.cat(parts)
        if images_per_call == 1:
            return kept
        ordered, order = image[kept].sort(stable=True)
        rank = torch.arange(len(kept), device=kept.device) - torch.searchsorted(ordered, ordered)
        return kept[order[rank < self._max_total]]
