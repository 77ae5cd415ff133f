"""The tasks of the losses, of alignment and of decoding."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torchaudio.functional
from torch import Tensor

import kiln.torch
from bench.common.drop_in_cases import KILN
from bench.common.drop_in_sides import Makers, verdict
from bench.common.torch_calls import TORCH_TYPES, Call
from bench.losses import float64, speech_worker
from bench.losses.cases import GRADIENT_ERROR, NATIVE, PRUNE_WIDTH, TORCHAUDIO, Case
from bench.losses.drop_ins import alignment_sides
from bench.losses.problems import PrunedProblem
from bench.shapes.shapes import Speech
from bench.shapes.task import Setting, Task
from tests.support.loss_workloads import Shape


def speech_task(shape: Speech, setting: Setting) -> Task:
    device, method = setting.device, shape.method
    is_ctc = method.startswith("ctc")
    sizes = Shape(
        "ctc_loss" if is_ctc else "rnnt_loss", shape.batch, shape.frames, shape.labels, shape.classes
    )
    if method == "rnnt_simple_loss":
        pruned = partial(_pruned_calls, Case(sizes, device=device))
        return Task(speech_worker.pruned_sides(sizes, device, setting.outside_peers), pruned)
    if method == "ctc_decode":
        log_probs = speech_worker.model_like_log_probs(*sizes.logits).to(device)
        call = Call(
            method, {"logits": log_probs}, {}, settings={"beam": speech_worker.BEAM, "normalized": True}
        )
        return Task(speech_worker.decoding_sides(speech_worker.BEAM, log_probs), lambda: [call])
    if method == "tdt_loss":
        return Task(
            speech_worker.tdt_sides(sizes, device, setting.outside_peers),
            partial(_tdt_calls, shape, sizes, device),
        )
    inputs = _inputs(shape, sizes.logits, device)
    makers = alignment_sides(sizes, device) if method == "ctc_align" else _loss_sides(shape, inputs, setting)
    return Task(makers, lambda: [Call(method, inputs, {})])


def _inputs(shape: Speech, sizes: tuple[int, ...], device: str) -> dict[str, Tensor]:
    shares = torch.linspace(1, 0.5 if shape.ragged else 1, shape.batch, device=device)
    return {
        "logits": torch.randn(sizes, device=device, dtype=TORCH_TYPES[shape.dtype]),
        "labels": torch.randint(1, shape.classes, (shape.batch, shape.labels), device=device).int(),
        "input_lengths": (shares * shape.frames).int(),
        "label_lengths": (shares * shape.labels).int(),
    }


def _pruned_calls(case: Case) -> list[Call]:
    simple, pruned = PrunedProblem(case).calls()
    found = kiln.default_client().call(simple.method, **simple.inputs, prune_width=PRUNE_WIDTH)
    return [simple, replace(pruned, inputs={**pruned.inputs, "starts": found["starts"]})]


def _tdt_calls(shape: Speech, sizes: Shape, device: str) -> list[Call]:
    durations = torch.tensor(speech_worker.DURATIONS, dtype=torch.int32, device=device)
    inputs = _inputs(shape, (*sizes.logits[:3], shape.classes + len(durations)), device)
    return [Call("tdt_loss", inputs | {"durations": durations}, {})]


def _loss_sides(shape: Speech, inputs: dict[str, Tensor], setting: Setting) -> Makers:
    """The last item, which is the shortest, is held to float64."""
    given, labels, *lengths = inputs.values()
    is_ctc, (frames, count) = shape.method == "ctc_loss", (int(each[-1]) for each in lengths)
    own = (slice(-1, None), slice(frames), slice(None if is_ctc else count + 1))
    exact = float64.Float64Answer(float64.ctc if is_ctc else float64.rnnt, given[own], labels[-1:, :count])
    limit = GRADIENT_ERROR + exact.error_of_rounding(given.dtype) * (shape.dtype != "f32")
    logits = (given.transpose(0, 1).contiguous() if is_ctc else given.detach()).requires_grad_()

    def side(loss: Callable[[Tensor], Tensor], is_kiln: bool) -> Any:
        def judge(grad: Tensor) -> tuple[str, bool]:
            return verdict(
                exact.error_of((grad.transpose(0, 1) if is_ctc else grad)[own]), limit if is_kiln else None
            )

        return setting.side(setting.device, lambda: torch.autograd.grad(loss(logits), logits)[0], judge)

    losses = (
        _ctc_losses(shape, labels, lengths) if is_ctc else _rnnt_losses(shape, [labels, *lengths], setting)
    )
    return {name: partial(side, loss, name == KILN) for name, loss in losses.items()}


def _ctc_losses(shape: Speech, labels: Tensor, lengths: list[Tensor]) -> dict[str, Any]:
    """Lengths in lists save PyTorch a wait. It takes cuDNN for concatenated labels of full frames."""
    counts, padded = [each.tolist() for each in lengths], labels.long()

    def behind_log_softmax(loss: Any, targets: Tensor, logits: Tensor) -> Any:
        return loss(logits.log_softmax(-1, dtype=torch.float32), targets, *counts, reduction="sum")

    losses: dict[str, Any] = {
        KILN: partial(behind_log_softmax, kiln.torch.ctc_loss, padded),
        NATIVE: partial(behind_log_softmax, torch.nn.functional.ctc_loss, padded),
    }
    if shape.from_logits:
        losses[KILN] = lambda logits: kiln.torch.ctc_loss_from_logits(
            logits, padded, counts[0], counts[1], reduction="sum"
        )
    if labels.is_cuda and not shape.ragged:
        losses["cuDNN"] = partial(behind_log_softmax, torch.nn.functional.ctc_loss, labels.flatten().cpu())
    return losses


def _rnnt_losses(shape: Speech, spelling: list[Tensor], setting: Setting) -> dict[str, Any]:
    labels, frames, counts = spelling

    def of_torchaudio(logits: Tensor) -> Any:
        taken = logits.float() if shape.dtype == "bf16" else logits
        return torchaudio.functional.rnnt_loss(taken, *spelling, blank=0, reduction="sum")

    losses: dict[str, Any] = {
        KILN: lambda logits: kiln.torch.rnnt_loss(logits, labels, frames, counts, blank=0, reduction="sum"),
        TORCHAUDIO: of_torchaudio,
    }
    for peer in setting.outside_peers:
        if hasattr(peer, "rnnt_loss") and (loss := peer.rnnt_loss(setting.device, 0)):
            losses[peer.NAME] = lambda logits, loss=loss: loss(logits, *spelling).sum()
    return losses
