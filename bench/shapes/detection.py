"""The tasks of NMS and of masks."""

import importlib
from functools import partial
from typing import Any

import numpy as np
import torch
from torchvision import ops

import kiln
import kiln.torch
from bench.common.drop_in_cases import KILN
from bench.common.drop_in_sides import CallSide
from bench.common.stage import CPU_ONLY_THREADS
from bench.common.torch_calls import Call
from bench.nms.drop_ins import TORCHVISION, candidates_of, sides_of
from bench.nms.peer_times import CPU_LIBRARIES
from bench.shapes.shapes import Boxes, HostBoxes, Masks
from bench.shapes.task import Setting, Task
from tests.support import ultralytics_peer
from tests.support.compare import assert_same
from tests.support.detections import assert_same_masks
from tests.support.peer import Peer, verdict_on
from tests.support.workloads import answer, workload

PROTOTYPES, PROTOTYPE_STRIDE = 32, 4


def boxes_task(shape: Boxes, setting: Setting) -> Task:
    found = candidates_of("eval" if shape.has_classes else "crowd")
    best = np.sort(np.argsort(-found["scores"], kind="stable")[: shape.boxes])
    names = ("boxes", "scores", "classes") if shape.has_classes else ("boxes", "scores")
    request = {name: found[name][best] for name in names}
    settings = {"iou_threshold": found["iou_threshold"]}
    name = "batched_nms" if shape.has_classes else "nms"
    functions = {KILN: getattr(kiln.torch, name), TORCHVISION: getattr(ops, name)}

    def calls() -> list[Call]:
        inputs = {name: torch.from_numpy(values).to(setting.device) for name, values in request.items()}
        return [Call("nms", inputs, {}, settings=settings)]

    return Task(sides_of(request | settings, setting.device, functions), calls)


def host_boxes_task(shape: HostBoxes, setting: Setting) -> Task:
    request, expected = workload(shape.workload, True), answer(shape.workload, True)

    def judge(found: Any) -> tuple[str, bool]:
        assert_same({name: getattr(found, name) for name in expected}, expected)
        return "exact", True

    def peer_side(peer: Peer) -> CallSide:
        return CallSide("cpu", peer.run, lambda rows: (verdict_on(peer.kept_rows(rows), expected), True))

    ours = partial(kiln.default_client().nms, **request, backend="cpu")
    makers: dict[str, Any] = {KILN: partial(CallSide, "cpu", ours, judge)}
    for library, module in CPU_LIBRARIES.items():
        # torchvision takes seconds on the larger workloads.
        if shape.workload == "small" or module != "torchvision_peer":
            peers = importlib.import_module(f"tests.support.{module}").peers(
                request, threads=CPU_ONLY_THREADS
            )
            makers[library] = partial(peer_side, peers[0])
    return Task(makers, list)


def masks_task(shape: Masks, setting: Setting) -> Task:
    side, count, device = shape.side, shape.masks, setting.device
    small = side // PROTOTYPE_STRIDE
    corners = torch.randint(side * 3 // 4, (count, 2))
    inputs = {
        "prototypes": ultralytics_peer.prototypes(1, PROTOTYPES, small, small).to(device),
        "coefficients": torch.randn(count, PROTOTYPES, device=device),
        "boxes": torch.cat([corners, corners + torch.randint(8, side // 4, (count, 2))], 1)
        .float()
        .to(device),
        "counts": torch.tensor([count], dtype=torch.int32, device=device),
    }
    prototypes, coefficients, boxes, _ = inputs.values()
    process = ultralytics_peer.library().utils.ops.process_mask_native
    theirs = partial(process, prototypes[0], coefficients, boxes, (side, side))
    expected = theirs()

    def judge(found: Any) -> tuple[str, bool]:
        assert_same_masks(found, expected)
        return "the library's masks", True

    runs = {
        KILN: partial(kiln.default_client().masks, **inputs, height=side, width=side),
        "ultralytics": theirs,
    }
    return Task(
        {name: partial(CallSide, device, run, judge) for name, run in runs.items()},
        lambda: [Call("masks", inputs, {}, settings={"height": side, "width": side})],
    )
