"""The worker process that owns the tensors of the post-processing rows."""

from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch

import kiln
import kiln.integrations.torchvision
import kiln.integrations.ultralytics
import kiln.torch
from bench.common import outside_peers
from bench.common.drop_in_cases import KILN, Row
from bench.common.drop_in_sides import CallSide, Makers, time_sides
from bench.common.target_suite import Case
from bench.common.worker import BaseWorker
from bench.embedded import gpu_memory, typed_calls
from bench.embedded.cases import GRAPH_CASES
from bench.embedded.graph_times import peer_verdict
from bench.nms.post_processing_cases import PADDED, TORCHVISION, ULTRALYTICS
from tests.support import torchvision_models, ultralytics_peer
from tests.support.detections import assert_same_masks, assert_same_rows, enabled

CLASSES, MASKS = 80, 75
# The sides of the pictures, as the models scale them.
SIDES = {"retinanet": 800, "fcos": 800, "ssd": 300, "faster-rcnn": 800}
# What the library's predictors and validators ask for by default.
NMS_OPTIONS: dict[str, dict[str, Any]] = {
    "predict": {"conf_thres": 0.25, "iou_thres": 0.7},
    "validation": {"conf_thres": 0.001, "iou_thres": 0.7, "multi_label": True},
    "oriented": {"conf_thres": 0.25, "iou_thres": 0.7, "rotated": True, "nc": CLASSES},
}

# It gives tensors of detections, or of masks.
Run = Callable[[], list[Any]]


class Worker(BaseWorker):
    def time_row(self, case: Case, with_peers: bool, peer_files: Sequence[str]) -> Row:
        kiln.use(kiln.embedded())
        device = "cuda" if case.on_gpu else "cpu"
        with torch.inference_mode():
            if case.job == PADDED:
                makers = _padded_sides(case.workload, device, peer_files if case.on_gpu else ())
            elif case.job == ULTRALYTICS:
                makers = _sides(ULTRALYTICS, _ultralytics(case.workload, device), device)
            else:
                run = torchvision_models.MODELS[case.workload](SIDES[case.workload], 1, device)
                makers = _sides(TORCHVISION, run, device)
            row = time_sides({name: makers[name] for name in makers if with_peers or name == KILN})
        kiln.default_client().synchronize()
        return row


class _IntegratedSide(CallSide):
    """The integration is enabled during its turns alone."""

    def __init__(self, integration: ModuleType, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._integration = integration

    def take_turn(self, brief: bool = False) -> list[float]:
        with enabled(self._integration):
            return super().take_turn(brief)


def _sides(library: str, run: Run, device: str) -> Makers:
    expected = run()

    def judge(found: list[Any]) -> tuple[str, bool]:
        try:
            for ours, theirs in zip(found, expected, strict=True):
                if theirs.dtype == torch.uint8:
                    assert_same_masks(ours, theirs)
                else:
                    assert_same_rows([ours], [theirs])
        except AssertionError as difference:
            return str(difference), False
        return f"the library's {len(expected[-1])} detections", True

    return {
        KILN: partial(_IntegratedSide, getattr(kiln.integrations, library), device, run, judge),
        library: partial(CallSide, device, run, judge),
    }


def _ultralytics(workload: str, device: str) -> Run:
    """The peer runs as it does in a predictor, where torchvision's NMS is loaded."""
    nms = ultralytics_peer.library().utils.nms
    if workload in NMS_OPTIONS:
        head = ultralytics_peer.real_head(1, 0, workload == "oriented").to(device)
        return lambda: nms.non_max_suppression(head, **NMS_OPTIONS[workload])

    side = ultralytics_peer.SIDE
    head = ultralytics_peer.real_head(1, 32).to(device)
    prototypes = ultralytics_peer.prototypes(1, 32, side // 4, side // 4).to(device)
    predictor = ultralytics_peer.segmentation_predictor(CLASSES, conf=0.05, max_det=MASKS)
    batch, pictures = torch.empty(1, 3, side, side), [np.zeros((side, side, 3), np.uint8)]

    def run() -> list[Any]:
        (result,) = predictor.postprocess((head, prototypes), batch, pictures)
        return [result.boxes.data, result.masks.data]

    return run


def _padded_sides(workload: str, device: str, peer_files: Sequence[str]) -> Makers:
    case = GRAPH_CASES[f"embedded-nms-{workload}"]
    stored = case.head
    head, expected = torch.from_numpy(stored).to(device), typed_calls.padded_answer(stored, case.settings)
    settings: Any = case.settings | {"best_class": False, "box_format": "xyxy", "padded": True}

    def judge(found: Any) -> tuple[str, bool]:
        right = all(getattr(found, name).tolist() == values.tolist() for name, values in expected.items())
        return "exact" if right else "differs from the reference", right

    def peer_side(module: ModuleType) -> CallSide | None:
        if not hasattr(module, "padded_nms"):
            return None
        peer = module.padded_nms(head, case.settings)
        return CallSide(
            device, peer.enqueue, lambda _: (peer_verdict(case, gpu_memory.fetch(peer.results)), True)
        )

    ours = partial(kiln.torch.yolo_detections, head, CLASSES, **settings)
    return {KILN: partial(CallSide, device, ours, judge)} | {
        module.NAME: partial(peer_side, module) for module in map(outside_peers.load, peer_files)
    }
