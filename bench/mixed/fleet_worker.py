"""One detection process, which takes the workload serve from host memory to detections on the host."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torchvision import ops

import kiln
from bench.common.worker import BaseWorker
from tests.support.torchvision_peer import rounded_down
from tests.support.workloads import answer, workload


class Worker(BaseWorker):
    _frame: Callable[[], Any]  # gives the kept scores

    def prepare(self, socket_path: Path | None) -> None:
        """With no socket it runs torchvision on the GPU. Each side has its input in memory that suits it."""
        settings = dict(workload("serve", True))
        tensors = [settings.pop(name)[0] for name in ("boxes", "scores")]
        if socket_path:
            client = self.clean_up.enter_context(kiln.Client(socket_path))
            shared = [client.empty(each.shape, each.dtype) for each in tensors]
            for own, values in zip(shared, tensors, strict=True):
                own[...] = values
            self._frame = lambda: client.nms(*shared, **settings).scores
        else:
            settings["score_threshold"] = rounded_down(settings["score_threshold"], tensors[1].dtype)
            pinned = [torch.from_numpy(each).pin_memory() for each in tensors]
            self._frame = partial(_in_torchvision, *pinned, **settings)
        self._frame()

    def loop(self, seconds: float, frames_per_second: float | None) -> list[float]:
        """Gives each frame's microseconds."""
        frames_us, first = [], time.perf_counter()
        while (start := time.perf_counter()) < first + seconds:
            scores = self._frame()
            frames_us.append(1e6 * (time.perf_counter() - start))
            if frames_per_second:
                time.sleep(max(first + len(frames_us) / frames_per_second - time.perf_counter(), 0))
        if scores.tolist() != answer("serve", True)["scores"].tolist():
            raise AssertionError("the kept scores differ from the reference")
        return frames_us


def _in_torchvision(
    boxes: Any, scores: Any, score_threshold: float, iou_threshold: float, max_total: int
) -> Any:
    boxes, scores = boxes.cuda(non_blocking=True), scores.cuda(non_blocking=True)
    box, label = (scores > score_threshold).nonzero().unbind(1)
    passed = scores[box, label].float()
    return passed[ops.batched_nms(boxes[box], passed, label, iou_threshold)[:max_total]].cpu()
