"""The worker process that owns the tensors of the speech rows."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

import kiln
import kiln.torch
from bench.common import outside_peers
from bench.common.drop_in_cases import KILN, Row
from bench.common.drop_in_sides import CallSide, Makers, time_sides, verdict
from bench.common.stage import CPU_ONLY_THREADS
from bench.common.target_suite import Case
from bench.common.worker import BaseWorker
from bench.losses.speech import AS_K2, PRUNED, TDT
from kiln.torch import k2
from tests.support import decode_reference, flashlight_peer, loss_reference
from tests.support.loss_compare import TOLERANCE
from tests.support.loss_workloads import SHAPES, Shape

PRUNE_RANGE, LM_ONLY_SCALE = 5, 0.25
DURATIONS, SIGMA = [0, 1, 2, 3, 4], 0.02
DECODED_SHAPE, BEAM = (32, 400, 500), 10
# The reference tries every class, so it checks only this many frames of a search.
CHECKED_FRAMES = 40


class Worker(BaseWorker):
    def time_row(self, case: Case, with_peers: bool, peer_files: Sequence[str]) -> Row:
        kiln.use(kiln.embedded())
        torch.manual_seed(0)
        device, peers = "cuda" if case.on_gpu else "cpu", [outside_peers.load(file) for file in peer_files]
        if case.job == PRUNED:
            makers = pruned_sides(SHAPES[f"rnnt_{case.workload}"], device, peers)
        elif case.job == TDT:
            makers = tdt_sides(SHAPES[f"rnnt_{case.workload}"], device, peers)
        else:
            makers = decoding_sides(
                BEAM if case.workload == "beam" else None, model_like_log_probs(*DECODED_SHAPE).to(device)
            )
        row = time_sides({name: makers[name] for name in makers if with_peers or name == KILN})
        kiln.default_client().synchronize()
        return row


def _first_item(*tensors: Tensor) -> list[Any]:
    return [each[:1].detach().cpu().numpy() for each in tensors]


def _gradient_judge(expected: Sequence[Any], is_kiln: bool) -> Callable[[Any], tuple[str, bool]]:
    """Compares the first item's gradients with the float64 reference. A peer's error is only reported."""

    def judge(found: Sequence[Tensor]) -> tuple[str, bool]:
        pairs = zip(_first_item(*found), expected, strict=True)
        error = max(float(np.linalg.norm(got - want) / np.linalg.norm(want)) for got, want in pairs)
        return verdict(error, TOLERANCE if is_kiln else None)

    return judge


def pruned_sides(shape: Shape, device: str, peers: Sequence[ModuleType]) -> Makers:
    """Both losses, and the ranges between them. The joiner is not timed, so its logits are given."""
    sizes = (shape.frames,), (shape.labels + 1,), (shape.frames, PRUNE_RANGE)
    am, lm, logits = (
        torch.randn(shape.batch, *size, shape.classes, device=device, requires_grad=True) for size in sizes
    )
    labels = torch.randint(1, shape.classes, (shape.batch, shape.labels), device=device)
    boundary = torch.tensor([[0, 0, shape.labels, shape.frames]] * shape.batch, device=device)

    def run(library: Any) -> Any:
        simple, occupancies = library.rnnt_loss_smoothed(
            lm, am, labels, 0, LM_ONLY_SCALE, 0.0, boundary, reduction="sum", return_grad=True
        )
        ranges = library.get_rnnt_prune_ranges(*occupancies, boundary, PRUNE_RANGE)
        pruned = library.rnnt_loss_pruned(logits, labels, ranges, 0, boundary, reduction="sum")
        return ranges, torch.autograd.grad(simple + pruned, (am, lm, logits))

    lengths = boundary[:, 3], boundary[:, 2]

    def run_own(_: Any) -> Any:
        simple, starts = kiln.torch.rnnt_simple_loss(
            am, lm, labels, *lengths, 0, "sum", prune_width=PRUNE_RANGE, lm_only_scale=LM_ONLY_SCALE
        )
        assert starts is not None
        pruned = kiln.torch.rnnt_pruned_loss(logits, labels, *lengths, starts, 0, reduction="sum")
        return starts, torch.autograd.grad(simple + pruned, (am, lm, logits))

    of_simple = loss_reference.rnnt_simple_loss(*_first_item(am, lm, labels), lm_only_scale=LM_ONLY_SCALE)

    def side(library: Any) -> CallSide | None:
        def judge(found: Any) -> tuple[str, bool]:
            own_logits, own_labels, ranges = _first_item(logits, labels, found[0])
            of_pruned = loss_reference.rnnt_loss(
                own_logits, own_labels, starts=ranges.reshape(1, shape.frames, -1)[:, :, 0]
            )
            return _gradient_judge(
                [of_simple["am_grad"], of_simple["lm_grad"], of_pruned["grad"]], library in (k2, kiln.torch)
            )(found[1])

        return (
            CallSide(device, partial(run_own if library is kiln.torch else run, library), judge)
            if library
            else None
        )

    others = {
        each.NAME: partial(side, each.k2_losses(device)) for each in peers if hasattr(each, "k2_losses")
    }
    return {KILN: partial(side, kiln.torch), AS_K2: partial(side, k2), **others}


def tdt_sides(shape: Shape, device: str, peers: Sequence[ModuleType]) -> Makers:
    logits = torch.randn(*shape.logits[:3], shape.classes + len(DURATIONS), device=device, requires_grad=True)
    blank = shape.classes - 1
    labels = torch.randint(blank, (shape.batch, shape.labels), device=device)
    lengths = [torch.full((shape.batch,), length, device=device) for length in (shape.frames, shape.labels)]
    expected = loss_reference.tdt_loss(
        *_first_item(logits, labels), durations=np.array(DURATIONS), sigma=SIGMA, blank=blank
    )

    def side(loss: Any, is_kiln: bool = False) -> CallSide | None:
        def run() -> Any:
            return torch.autograd.grad(loss(logits, labels, *lengths), logits)

        return CallSide(device, run, _gradient_judge([expected["grad"]], is_kiln)) if loss else None

    def of_transformers(given: Tensor, *batch: Tensor) -> Any:
        from transformers.loss.loss_tdt import tdt_loss

        return tdt_loss(*given.split(shape.classes, 3), *batch, blank, DURATIONS, SIGMA, "sum")

    ours = partial(kiln.torch.tdt_loss, durations=DURATIONS, sigma=SIGMA, reduction="sum")
    others = {
        each.NAME: partial(side, each.tdt_loss(device, blank, DURATIONS, SIGMA))
        for each in peers
        if hasattr(each, "tdt_loss")
    }
    if device == "cpu" and find_spec("transformers"):
        others["transformers"] = partial(side, of_transformers)
    return {KILN: partial(side, ours, True), **others}


def model_like_log_probs(*shape: int) -> Tensor:
    """One class leads each frame, and in most frames that is the blank."""
    leaders = torch.randint(1, shape[2], (*shape[:2], 1)) * (torch.rand(*shape[:2], 1) < 0.3)
    return (2 * torch.randn(shape)).scatter_(2, leaders, 10).log_softmax(2)


def decoding_sides(beam: int | None, log_probs: Tensor) -> Makers:
    (batch, frames, _), device = log_probs.shape, log_probs.device.type
    decode = partial(kiln.default_client().ctc_decode, normalized=True, beam=beam)
    expected = decode(log_probs)
    spelled = [[token for token in row if token >= 0] for row in expected.tokens[:, 0].tolist()]
    start = log_probs[:1, : CHECKED_FRAMES if beam else frames]
    reference = decode_reference.ctc_decode(*_first_item(start), normalized=True, beam=beam)
    is_right = decode(start).tokens.tolist() == reference["tokens"].tolist()

    def judge(found: Any) -> tuple[str, bool]:
        right = is_right and torch.equal(found.tokens, expected.tokens)
        return "exact" if right else "differs from the reference", right

    def peer_side(run: Callable[[], Any]) -> CallSide:
        def compare(found: Any) -> tuple[str, bool]:
            same = sum(list(theirs) == ours for theirs, ours in zip(found, spelled, strict=True))
            return f"kiln's transcript for {same} of {batch} items", True

        return CallSide(device, run, compare)

    ours = {KILN: partial(CallSide, device, partial(decode, log_probs), judge)}
    if not beam:
        return ours | {"PyTorch": partial(peer_side, partial(_greedy_in_torch, log_probs))}
    if device == "cpu":
        return ours | {
            "flashlight": partial(peer_side, partial(_search_in_flashlight, log_probs.numpy(), beam))
        }
    return ours


def _greedy_in_torch(log_probs: Tensor) -> list[Tensor]:
    best = log_probs.argmax(2)
    emits = (best != 0) & (best.diff(dim=1, prepend=torch.zeros_like(best[:, :1])) != 0)
    return list(best[emits].split(emits.sum(1).tolist()))


def _search_in_flashlight(log_probs: Any, beam: int) -> list[list[int]]:
    """It tries as few classes in each frame as kiln does, and not all, as it would by default."""

    def search(items: Any) -> list[list[int]]:
        decoder = flashlight_peer.Decoder(0, beam, beam + 1)
        return [decoder.best(item)[0][0] for item in items]

    with ThreadPoolExecutor(CPU_ONLY_THREADS) as threads:
        return [
            tokens
            for part in threads.map(search, np.array_split(log_probs, CPU_ONLY_THREADS))
            for tokens in part
        ]
