"""The CTC and RNN-T losses as operators, for torch.compile and the other tracers."""

from array import array
from typing import Any

import torch
from torch import Tensor

from kiln.torch._loss import Batch, Settings, Weights, empty_loss, forward, gain_of
from kiln.torch._loss_gradient import may_need_logits, recompute, rescale
from kiln.torch._operator import first_order, register, with_gradient

# A schema has no tuples, so this spells out a Batch and its Settings, less the axis, which is 0.
_PROBLEM = (
    "Tensor? labels, Tensor? input_lengths, Tensor? label_lengths, Tensor? starts, "
    "str method, str reduction, int blank, bool normalized, bool zero_infinity, float clamp, float fastemit"
)


def compiled_loss(logits: Tensor, batch: Batch, settings: Settings) -> Tensor:
    with_grad = logits.requires_grad and torch.is_grad_enabled()
    *options, axis = settings
    loss: Tensor = _traced_loss(logits.transpose(0, 1) if axis else logits, with_grad, *batch, *options)[0]
    return loss


def compiled_gradient(
    early: Tensor | None,
    grad_output: Tensor,
    weights: Weights,
    logits: Tensor | None,
    batch: Batch | None,
    settings: Settings,
) -> Tensor:
    """Runs an eager loss's backward pass as operators. It needs `early`, or the logits and the batch."""
    *options, axis = settings
    if axis:
        early, logits = (None if values is None else values.transpose(0, 1) for values in (early, logits))
    parts = [
        torch.tensor(part, device="cpu") if type(part) is array else part for part in batch or [None] * 4
    ]
    if early is None:
        early = _loss_operator(logits, True, *parts, *options)[1]
    items = torch.tensor(weights.items, dtype=torch.float64, device="cpu")
    grad: Tensor = _backward_operator(early, grad_output, items, logits, *parts, *options)
    return grad.transpose(0, 1) if axis else grad


def _grouped(problem: tuple[Any, ...]) -> tuple[Batch, Settings]:
    return Batch(*problem[: len(Batch._fields)]), Settings(*problem[len(Batch._fields) :])


def _empty_grad(logits: Tensor, with_grad: bool) -> Tensor:
    return torch.empty_like(logits) if with_grad else logits.new_empty(0)


def _loss(logits: Tensor, with_grad: bool, *problem: Any) -> tuple[Tensor, Tensor, Tensor]:
    early = _empty_grad(logits, with_grad)
    loss, weights = forward(logits, *_grouped(problem), early if with_grad else None)
    return loss, early, torch.tensor(weights.items, dtype=torch.float64, device="cpu")


def _fake_loss(logits: Tensor, with_grad: bool, *problem: Any) -> tuple[Tensor, Tensor, Tensor]:
    weights = torch.empty(logits.shape[:1], dtype=torch.float64, device="cpu")
    return empty_loss(logits, _grouped(problem)[1]), _empty_grad(logits, with_grad), weights


def _loss_backward(
    early: Tensor, grad_output: Tensor, weights: Tensor, logits: Tensor, *problem: Any
) -> Tensor:
    batch, settings = _grouped(problem)
    known = Weights(weights.tolist(), gain_of(weights.tolist(), early.dtype, settings))
    grad = rescale(early, grad_output, known, settings.axis, reuse=False)
    if grad is None:
        grad = recompute(logits, batch, settings, grad_output, known, torch.empty_like(early))
    return grad


def _fake_loss_backward(early: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(early)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    (logits, ctx.with_grad), (_, early, weights) = inputs[:2], output
    batch, ctx.options = inputs[2 : 2 + len(Batch._fields)], inputs[2 + len(Batch._fields) :]
    ctx.mark_non_differentiable(early, weights)
    ctx.set_materialize_grads(False)
    needs_logits = may_need_logits(logits.dtype) or not ctx.with_grad or ctx.is_transformed
    ctx.save_for_backward(early, weights, logits if needs_logits else None, *batch)


@first_order
def _backward(ctx: Any, grad_output: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    early, weights, logits, *batch = ctx.saved_tensors
    grad = None
    if grad_output is not None:
        if not ctx.with_grad:  # a graph that was traced on an example that needed no gradient
            early = _loss_operator(logits, True, *batch, *ctx.options)[1]
        grad = _backward_operator(early, grad_output, weights, logits, *batch, *ctx.options)
    return grad, *[None] * (1 + len(batch) + len(ctx.options))


_loss_operator = register(
    "loss",
    _loss,
    _fake_loss,
    schema=f"(Tensor logits, bool with_grad, {_PROBLEM}) -> (Tensor, Tensor, Tensor)",
)
_backward_operator = register(
    "loss_backward",
    _loss_backward,
    _fake_loss_backward,
    schema=f"(Tensor early, Tensor grad_output, Tensor weights, Tensor? logits, {_PROBLEM}) -> Tensor",
)
_traced_loss = with_gradient("loss", _loss_operator, _save, _backward)
