"""NMS by torchvision, in each of the ways that a careful caller might try.

torchvision.ops.nms knows one class of one image. batched_nms either calls it for each class or shifts the
classes apart and calls it once. Both are written out here, with fewer launches and waits than it takes.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torchvision.ops import nms

from tests.support.layouts import batched
from tests.support.peer import Peer, Rows
from tests.support.tensors import Request, to_float32

Tensor = Any

# One call's time grows with the square of its boxes. Past these, a call for each class is far ahead.
MAX_BOXES_IN_ONE_CALL = {"cpu": 5_000, "cuda": 120_000}

DEFAULT_THREADS = torch.get_num_threads()


def peers(request: Request, device: str = "cpu", threads: int | None = None) -> list[Peer]:
    """The option `cut` keeps only that many of each image's best candidates."""
    torch.set_num_threads(threads or DEFAULT_THREADS)
    request = batched(request)
    if request["scores"].shape[::2] == (1, 1) and request.keys() == {"boxes", "scores", "iou_threshold"}:
        return [_bare_call(request, device)]

    job = _Job(request, device)
    strategies = {"a call per class": job.by_class}
    if max(job.candidate_counts) <= MAX_BOXES_IN_ONE_CALL[device]:
        strategies["a call per image"] = job.by_image
    if job.images > 1 and sum(job.candidate_counts) <= MAX_BOXES_IN_ONE_CALL[device]:
        strategies["one call"] = job.all_at_once
    cut = f", cut to {request['cut']:,}" if "cut" in request else ""
    return [
        Peer(name + cut, functools.partial(job.run, keep), job.kept_rows) for name, keep in strategies.items()
    ]


def _on_host(array: Any, device: str) -> Tensor:
    tensor = torch.from_numpy(np.array(array, order="C"))
    return tensor.pin_memory() if device == "cuda" else tensor


def _bare_call(request: Request, device: str) -> Peer:
    boxes = _on_host(request["boxes"][0], device)
    scores = _on_host(to_float32(request["scores"][0, :, 0]), device)
    threshold = request["iou_threshold"]

    def through_gpu() -> Tensor:
        return nms(boxes.cuda(non_blocking=True), scores.cuda(non_blocking=True), threshold).cpu()

    run = through_gpu if device == "cuda" else lambda: nms(boxes, scores, threshold)
    return Peer("one call", run, lambda kept: {(0, box, 0) for box in kept.tolist()})


def rounded_down(threshold: float, dtype: np.dtype[Any]) -> float:
    """Lets narrow scores be compared without widening them first, with the same outcome."""
    narrow = dtype.type(threshold)
    return float(np.nextafter(narrow, dtype.type(-np.inf)) if narrow > np.float32(threshold) else narrow)


class _Job:
    """A candidate is its position in the flattened [B, N, C] scores."""

    def __init__(self, request: Request, device: str) -> None:
        self._request = request
        self._device = device
        self._host = [_on_host(request[name], device) for name in ("boxes", "scores")]
        self.images, self._boxes_per_image, self._classes = request["scores"].shape
        self._scores_per_image = self._boxes_per_image * self._classes
        self._threshold = rounded_down(request.get("score_threshold", -math.inf), request["scores"].dtype)
        passing = (request["scores"] > self._threshold).sum(axis=(1, 2)).tolist()
        self.candidate_counts = [min(count, request.get("cut", count)) for count in passing]
        # A caller knows its frame, so the shift costs no pass over the boxes.
        self._shift = float(math.ceil(np.ptp(request["boxes"])) + 1)

    def run(self, keep: Callable[[], list[Tensor]]) -> tuple[Tensor, Tensor]:
        boxes, scores = (tensor.to(self._device, non_blocking=True) for tensor in self._host)
        self._boxes, self._scores = boxes.view(-1, 4), scores.view(-1)
        parts = [kept[: self._request.get("max_total")] for kept in keep()]
        kept = torch.cat(parts) if len(parts) > 1 else parts[0]
        return kept.cpu(), self._scores[kept].cpu()

    def kept_rows(self, answer: tuple[Tensor, Tensor]) -> Rows:
        shape = (self.images, self._boxes_per_image, self._classes)
        images, boxes, labels = (axis.tolist() for axis in np.unravel_index(answer[0].numpy(), shape))
        return set(zip(images, boxes, labels, strict=True))

    def by_class(self) -> list[Tensor]:
        kept = []
        for found in self._candidates_of_each_image():
            labels, order = (found % self._classes).sort(stable=True)
            found = found[order]
            sizes = torch.bincount(labels, minlength=self._classes).tolist()
            groups = (tensor.split(sizes) for tensor in (found, *self._gather(found)))
            parts = [
                group[
                    nms(boxes, scores, self._request["iou_threshold"])[: self._request.get("max_per_class")]
                ]
                for group, boxes, scores in zip(*groups, strict=True)
                if len(group)
            ]
            merged = torch.cat(parts).sort().values if parts else found
            kept.append(merged[self._scores[merged].sort(descending=True, stable=True).indices])
        return kept

    def by_image(self) -> list[Tensor]:
        return [self._shifted(found, found % self._classes) for found in self._candidates_of_each_image()]

    def all_at_once(self) -> list[Tensor]:
        found = self._candidates()
        kept = self._shifted(found, found // self._scores_per_image * self._classes + found % self._classes)
        images, order = (kept // self._scores_per_image).sort(stable=True)
        return list(kept[order].split(torch.bincount(images, minlength=self.images).tolist()))

    def _candidates(self) -> Tensor:
        if "cut" not in self._request:
            return (self._scores > self._threshold).nonzero().view(-1)
        if self._device == "cpu":
            return torch.cat(list(self._cut_after_filtering()))
        best, positions = self._scores.view(self.images, -1).topk(self._request["cut"], sorted=False)
        starts = torch.arange(0, len(self._scores), self._scores_per_image, device=self._device)
        return (positions + starts[:, None])[best > self._threshold]

    def _cut_after_filtering(self) -> Iterator[Tensor]:
        """On the CPU, topk over all the scores costs more than filtering first."""
        for found in self._split_by_image((self._scores > self._threshold).nonzero().view(-1)):
            yield found[self._scores[found].topk(min(len(found), self._request["cut"]), sorted=False).indices]

    def _candidates_of_each_image(self) -> list[Tensor]:
        return self._split_by_image(self._candidates())

    def _split_by_image(self, found: Tensor) -> list[Tensor]:
        if self.images == 1:
            return [found]
        starts = torch.arange(1, self.images, device=self._device)
        return list(found.tensor_split(torch.searchsorted(found // self._scores_per_image, starts).tolist()))

    def _gather(self, found: Tensor) -> tuple[Tensor, Tensor]:
        return self._boxes[found // self._classes], self._scores[found].float()

    def _shifted(self, found: Tensor, groups: Tensor) -> Tensor:
        """Keeps the groups apart by moving their boxes, which rounds them and can change the answer."""
        boxes, scores = self._gather(found)
        kept = nms(boxes.add(groups[:, None], alpha=self._shift), scores, self._request["iou_threshold"])
        if "max_per_class" in self._request:
            ordered, order = groups[kept].sort(stable=True)
            rank = torch.arange(len(kept), device=self._device) - torch.searchsorted(ordered, ordered)
            kept = kept[order[rank < self._request["max_per_class"]].sort().values]
        return found[kept]
