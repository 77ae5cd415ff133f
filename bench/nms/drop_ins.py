"""The detection drop-ins and torchvision, on real detector output that is already on the device."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torchvision import ops

import kiln.torch
from bench.common.drop_in_cases import KILN
from bench.common.drop_in_sides import CallSide, Makers
from bench.nms.live_head import SETTINGS, head_of, head_request
from tests.support import reference
from tests.support.layouts import batched
from tests.support.peer import verdict_on
from tests.support.stored_answers import reference_answer
from tests.support.tensors import Request
from tests.support.torchvision_head_peer import HeadPeer
from tests.support.torchvision_peer import rounded_down
from tests.support.workloads import workload

TORCHVISION = "torchvision"
IMAGES_PER_CALL = (1, 2, 4, 8)


def nms_sides(name: str, device: str) -> Makers:
    request = candidates_of(name)
    del request["classes"]
    return sides_of(request, device, {KILN: kiln.torch.nms, TORCHVISION: ops.nms})


def batched_nms_sides(name: str, device: str) -> Makers:
    return sides_of(candidates_of(name), device, {KILN: kiln.torch.batched_nms, TORCHVISION: ops.batched_nms})


def yolo_sides(images: str, device: str) -> Makers:
    """Beside the usual loop, the peer also runs as the live rows tune it."""
    stored = head_of(int(images))
    request, head = head_request(stored), torch.from_numpy(stored).to(device)
    expected = reference_answer(request)
    settings: Any = {name: SETTINGS[name] for name in ("score_threshold", "iou_threshold", "max_total")}

    def ours() -> Any:
        classes = stored.shape[1] - 4
        return kiln.torch.yolo_detections(head, classes, **settings, best_class=False, box_format="xyxy")

    def judge_ours(found: Sequence[Any]) -> tuple[str, bool]:
        names = ("indices", "classes", "scores", "boxes")
        got = {name: torch.cat([getattr(image, name) for image in found]).tolist() for name in names}
        got["counts"] = [len(image.scores) for image in found]
        right = got == {name: values.tolist() for name, values in expected.items()}
        return "exact" if right else "differs from the reference", right

    def usual() -> CallSide:
        threshold = rounded_down(settings["score_threshold"], stored.dtype)

        def judge(found: Sequence[Any]) -> tuple[str, bool]:
            rows = {(image, box, label) for image, own in enumerate(found) for box, label in own[2].tolist()}
            return _peer_verdict(verdict_on(rows, expected))

        return CallSide(device, lambda: [_post_process(rows, threshold) for rows in head.mT], judge)

    def tuned(images_per_call: int) -> CallSide:
        peer = HeadPeer(head, request)
        run = functools.partial(peer.run, images_per_call)
        return CallSide(device, run, lambda rows: _peer_verdict(verdict_on(peer.kept_rows(rows), expected)))

    groupings = [count for count in IMAGES_PER_CALL if count <= len(head) and (count == 1 or head.is_cuda)]
    return {KILN: lambda: CallSide(device, ours, judge_ours), TORCHVISION: usual} | {
        f"{TORCHVISION} tuned, {count} to a call": functools.partial(tuned, count) for count in groupings
    }


def _post_process(rows: Any, threshold: float) -> tuple[Any, Any, Any]:
    """One image's boxes, scores, and pairs of box number and class."""
    found = (rows[:, 4:] > threshold).nonzero()
    box, label = found.unbind(1)
    boxes, scores = rows[box, :4].float(), rows[:, 4:][box, label].float()
    kept = ops.batched_nms(boxes, scores, label, SETTINGS["iou_threshold"])[: SETTINGS["max_total"]]
    return boxes[kept], scores[kept], found[kept]


def candidates_of(name: str) -> Request:
    """As torchvision takes them: those past the score's threshold, each with one score and class."""
    request = workload(name, True)
    found = next(reference.candidates(batched(request)))
    unsorted = np.lexsort((found.classes, found.indices))
    return {
        "boxes": found.boxes[unsorted],
        "scores": found.scores[unsorted],
        "classes": found.classes[unsorted].astype(np.int64),
        "iou_threshold": request["iou_threshold"],
    }


def sides_of(request: Request, device: str, functions: dict[str, Callable[..., Any]]) -> Makers:
    expected = reference_answer(request)["indices"].tolist()
    names = [name for name in ("boxes", "scores", "classes") if name in request]
    arguments = *(torch.from_numpy(request[name]).to(device) for name in names), request["iou_threshold"]

    def judge(kept: Any) -> tuple[str, bool]:
        got = kept.tolist()
        if got == expected:
            return "exact", True
        differing = len(set(got) ^ set(expected))
        return f"differs in {differing} boxes" if differing else "same boxes, in another order", False

    return {
        name: functools.partial(CallSide, device, functools.partial(function, *arguments), judge)
        for name, function in functions.items()
    }


def _peer_verdict(text: str) -> tuple[str, bool]:
    return text, not text.startswith("differs")
