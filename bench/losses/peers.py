"""The peers of the loss rows. Each gets its input in the layout, type and place that it wants, untimed."""

import importlib
from collections.abc import Callable
from typing import Any

import torch

from bench.losses.cases import ALIGN, CUDNN, CUDNN_GPU_LABELS, NATIVE
from bench.losses.problems import WholeLogits

# Launches the work. For a loss it gives the gradient, in the shape of kiln's logits.
Step = Callable[[], Any]


def peer_step(name: str, problem: WholeLogits) -> Step | None:
    """None where the peer refuses the shape."""
    if name in (NATIVE, CUDNN, CUDNN_GPU_LABELS):
        return _ctc(name, problem)
    return _align(problem) if problem.case.job == ALIGN else _rnnt(problem)


def _ctc(name: str, problem: WholeLogits) -> Step | None:
    logits = problem.logits.transpose(0, 1).contiguous().requires_grad_()
    targets = _ctc_targets(name, problem)

    def forward() -> Any:
        # Neither kernel takes half precision; autocast widens in the same place.
        log_probs = logits.log_softmax(-1, dtype=torch.float32)
        return torch.nn.functional.ctc_loss(log_probs, *targets, reduction="none")

    # PyTorch picks the kernel by the arguments, and falls back without a word.
    took_cudnn = "Cudnn" in forward().grad_fn.name()
    if name == NATIVE and took_cudnn:
        raise RuntimeError("PyTorch took cuDNN in place of its own kernel")
    if name != NATIVE and not took_cudnn:
        return None
    ones = torch.ones(logits.shape[1], device=logits.device)
    return lambda: torch.autograd.grad(forward(), logits, ones)[0].transpose(0, 1)


def _ctc_targets(name: str, problem: WholeLogits) -> tuple[Any, Any, Any]:
    """cuDNN wants int32 labels in one row. Lengths in a list save a wait for the GPU."""
    labels, input_lengths, label_lengths = problem.spelling.values()
    if name == CUDNN_GPU_LABELS:
        return labels.flatten(), input_lengths, label_lengths
    placed = labels.flatten().cpu() if name == CUDNN else labels.long()
    return placed, input_lengths.tolist(), label_lengths.tolist()


def _rnnt(problem: WholeLogits) -> Step:
    rnnt_loss = _torchaudio().rnnt_loss
    logits = problem.logits.detach().requires_grad_()
    ones = logits.new_ones(len(logits))

    def step() -> Any:
        loss = rnnt_loss(logits, *problem.spelling.values(), blank=0, reduction="none")
        return torch.autograd.grad(loss, logits, ones)[0]

    return step


def _align(problem: WholeLogits) -> Step:
    """forced_align takes one item at a time."""
    forced_align = _torchaudio().forced_align
    items = list(zip(*(tensor.split(1) for tensor in problem.spelling.values()), strict=True))

    def step() -> Any:
        log_probs = problem.logits.log_softmax(-1).split(1)
        return [forced_align(own, *spelling) for own, spelling in zip(log_probs, items, strict=True)]

    return step


def _torchaudio() -> Any:
    """Imported late, so that the other rows run without it."""
    return importlib.import_module("torchaudio.functional")
