"""The loss drop-ins and their originals, on the problems of the loss rows."""

import functools
from typing import Any

import torch
from torchaudio.functional import forced_align

import kiln.torch
from bench.common.drop_in_cases import FROM_LOGITS, KILN
from bench.common.drop_in_sides import CallSide, Makers
from bench.losses import cases as loss_cases
from bench.losses.cases import GRADIENT_ERROR, LOSS_ERROR, TORCHAUDIO
from bench.losses.peers import Step, peer_step
from bench.losses.problems import AlignProblem, LossProblem
from tests.support.loss_workloads import REDUCED_SHAPES, SHAPES, Shape


def shape_of(workload: str, device: str) -> Shape:
    return (SHAPES if device == "cuda" else REDUCED_SHAPES)[workload]


def loss_sides(workload: str, device: str) -> Makers:
    problem = LossProblem(loss_cases.Case(shape_of(workload, device), device=device))

    def judge(grad: Any) -> tuple[str, bool]:
        error = problem.exact.error_of(grad)
        return f"gradient error {error:.1e}", error <= GRADIENT_ERROR

    def side(name: str) -> CallSide | None:
        step = _kiln_step(name, problem) if name in (KILN, FROM_LOGITS) else peer_step(name, problem)
        return CallSide(device, step, judge) if step else None

    ours = (KILN, FROM_LOGITS) if problem.case.shape.method == "ctc_loss" else (KILN,)
    return {name: functools.partial(side, name) for name in (*ours, *problem.case.peers)}


def align_sides(workload: str, device: str) -> Makers:
    return alignment_sides(shape_of(workload, device), device)


def alignment_sides(shape: Shape, device: str) -> Makers:
    """One item, which is all that torchaudio takes."""
    problem = AlignProblem(loss_cases.Case(shape, device=device))
    log_probs, labels = problem.logits[:1].log_softmax(-1), problem.spelling["labels"][:1]
    wide = log_probs.double().cpu()
    best = float(forced_align(wide, labels.cpu())[1].sum())

    def judge(answer: tuple[Any, Any]) -> tuple[str, bool]:
        """Two paths may score the same to within rounding, so any best one will do."""
        path, scores = (tensor[0].cpu() for tensor in answer)
        merged = path.unique_consecutive()
        along = wide[0, torch.arange(len(path)), path.long()]
        right = (
            merged[merged != 0].tolist() == labels[0].tolist()
            and abs(float(along.sum()) / best - 1) <= LOSS_ERROR
            and torch.allclose(scores.double(), along, rtol=LOSS_ERROR)
        )
        return "a best path" if right else "not a best path, or not its scores", right

    return {
        KILN: lambda: CallSide(device, lambda: kiln.torch.forced_align(log_probs, labels), judge),
        TORCHAUDIO: lambda: CallSide(device, lambda: forced_align(log_probs, labels), judge),
    }


def _kiln_step(name: str, problem: LossProblem) -> Step:
    """With the arguments that PyTorch's own kernel and torchaudio get."""
    labels, input_lengths, label_lengths = problem.spelling.values()
    ones = problem.logits.new_ones(len(labels))
    if problem.case.shape.method == "rnnt_loss":
        logits = problem.logits.detach().requires_grad_()
        spelling = labels, input_lengths, label_lengths
        return lambda: torch.autograd.grad(
            kiln.torch.rnnt_loss(logits, *spelling, blank=0, reduction="none"), logits, ones
        )[0]

    logits = problem.logits.transpose(0, 1).contiguous().requires_grad_()
    targets = labels.long(), input_lengths.tolist(), label_lengths.tolist()

    def step() -> Any:
        if name == FROM_LOGITS:
            loss = kiln.torch.ctc_loss_from_logits(logits, *targets, reduction="none")
        else:
            loss = kiln.torch.ctc_loss(logits.log_softmax(-1), *targets, reduction="none")
        return torch.autograd.grad(loss, logits, ones)[0].transpose(0, 1)

    return step
