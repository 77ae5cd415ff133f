"""The CTC and RNN-T losses as operators, for torch.compile."""

from typing import Any

import torch
from torch import Tensor

from kiln.torch._loss import Batch, Settings, Weights, empty_loss, forward, gain_of
from kiln.torch._loss_gradient import may_need_logits, recompute, rescale
from kiln.torch._operator import refuse_double_backward

# A Batch and its Settings but for the axis, which is 0, since a schema has no tuples.
_PROBLEM = (
    "Tensor labels, Tensor input_lengths, Tensor label_lengths, Tensor? starts, "
    "str method, str reduction, int blank, bool normalized, bool zero_infinity, float clamp, float fastemit"
)


def compiled_loss(logits: Tensor, batch: Batch, settings: Settings) -> Tensor:
    with_grad = logits.requires_grad and torch.is_grad_enabled()
    *options, axis = settings
    loss: Tensor = _loss(logits.transpose(0, 1) if axis else logits, with_grad, *batch, *options)[0]
    return loss


def _grouped(problem: tuple[Any, ...]) -> tuple[Batch, Settings]:
    return Batch(*problem[: len(Batch._fields)]), Settings(*problem[len(Batch._fields) :])


def _empty_grad(logits: Tensor, with_grad: bool) -> Tensor:
    return torch.empty_like(logits) if with_grad else logits.new_empty(0)


@torch.library.custom_op(
    "kiln::loss",
    mutates_args=(),
    schema=f"(Tensor logits, bool with_grad, {_PROBLEM}) -> (Tensor, Tensor, Tensor)",
)
def _loss(logits: Tensor, with_grad: bool, *problem: Any) -> tuple[Tensor, Tensor, Tensor]:
    early = _empty_grad(logits, with_grad)
    loss, weights = forward(logits, *_grouped(problem), early if with_grad else None)
    return loss, early, torch.tensor(weights.items, dtype=torch.float64, device="cpu")


@_loss.register_fake
def _fake_loss(logits: Tensor, with_grad: bool, *problem: Any) -> tuple[Tensor, Tensor, Tensor]:
    weights = torch.empty(logits.shape[:1], dtype=torch.float64, device="cpu")
    return empty_loss(logits, _grouped(problem)[1]), _empty_grad(logits, with_grad), weights


@torch.library.custom_op(
    "kiln::loss_backward",
    mutates_args=(),
    schema=f"(Tensor early, Tensor grad_output, Tensor weights, Tensor? logits, {_PROBLEM}) -> Tensor",
)
def _loss_backward(
    early: Tensor, grad_output: Tensor, weights: Tensor, logits: Tensor, *problem: Any
) -> Tensor:
    batch, settings = _grouped(problem)
    known = Weights(weights.tolist(), gain_of(weights.tolist(), early.dtype, settings))
    grad = rescale(early, grad_output, known, settings.axis, reuse=False)
    if grad is None:
        grad = recompute(logits, batch, settings, grad_output, known, torch.empty_like(early))
    return grad


@_loss_backward.register_fake
def _fake_loss_backward(early: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(early)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    logits, (_, early, weights) = inputs[0], output
    batch, ctx.options = inputs[2 : 2 + len(Batch._fields)], inputs[2 + len(Batch._fields) :]
    ctx.mark_non_differentiable(early, weights)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(early, weights, logits if may_need_logits(logits.dtype) else None, *batch)


def _backward(ctx: Any, grad_output: Tensor, *_: None) -> tuple[Tensor | None, ...]:
    refuse_double_backward()
    early, weights, logits, *batch = ctx.saved_tensors
    grad = _loss_backward(early, grad_output, weights, logits, *batch, *ctx.options)
    return grad, *[None] * (len(ctx.needs_input_grad) - 1)


_loss.register_autograd(_backward, setup_context=_save)
