"""Autograd for the CTC and RNN-T losses in eager mode, which bypasses the dispatcher.

The benchmark row `call-rnnt-chars` gains from it.
"""

from typing import Any

import torch
from torch import Tensor

from kiln.errors import BadArgument
from kiln.torch._loss import (
    Batch,
    Settings,
    Weights,
    early_scales,
    empty_loss,
    forward,
    reduce_into,
    request,
    weights_of,
)
from kiln.torch._loss_compiled import compiled_gradient
from kiln.torch._loss_gradient import may_need_logits, recompute, rescale
from kiln.torch._operator import first_order
from kiln.torch._routing import is_eager_backward

# PyTorch has no public way to ask whether a backward pass has retain_graph, or for the hooks in force.
_keeps_graph = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)
_saved_tensor_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", lambda _: "unknown")


def eager_loss(logits: Tensor, batch: Batch, settings: Settings, inplace: bool) -> Tensor:
    if not (logits.requires_grad and torch.is_grad_enabled()):
        return forward(logits, batch, settings, None)[0]
    if inplace and (logits if logits._base is None else logits._base).is_leaf:
        raise BadArgument("inplace=True would overwrite a leaf tensor that requires grad")
    # Hooks, such as checkpointing's, may copy a tensor as it is saved, and autograd then checks no versions.
    has_no_hooks = _saved_tensor_hooks(True) is None
    if inplace and has_no_hooks and 0 not in logits.stride():
        return _LossOverLogits.apply(logits, batch, settings)

    grad, weights = torch.empty_like(logits), weights_of(logits, batch, settings)
    loss = values = None

    # This runs while the daemon works. The benchmark row `call-rnnt-chars` gains from it.
    def record() -> None:
        nonlocal loss, values
        loss = _Loss.apply(logits, (grad, batch, settings, weights))
        values = loss.data

    scales = early_scales(weights, logits.dtype)
    losses = request(logits, batch, settings, grad, scales, on_sent=record if has_no_hooks else None)
    if values is None:
        record()
    reduce_into(values, losses, weights)
    return loss


class _Loss(torch.autograd.Function):
    """Only records the autograd node, so it can run while the daemon works. The caller fills in the loss."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, step: tuple[Tensor, Batch, Settings, Weights]) -> Tensor:
        grad, batch, ctx.settings, ctx.weights = step
        if may_need_logits(logits.dtype):
            _save(ctx, batch, grad, logits)
        else:
            ctx.save_for_backward(grad)
        return empty_loss(logits, ctx.settings)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        saved, reuse = ctx.saved_tensors, not _keeps_graph()
        if not is_eager_backward(grad_output):
            logits, batch = (saved[1], _saved_batch(ctx, saved)) if len(saved) > 1 else (None, None)
            return compiled_gradient(saved[0], grad_output, ctx.weights, logits, batch, ctx.settings), None
        grad = rescale(saved[0], grad_output, ctx.weights, ctx.settings.axis, reuse)
        if grad is None:
            grad = saved[0] if reuse else torch.empty_like(saved[0])
            recompute(saved[1], _saved_batch(ctx, saved), ctx.settings, grad_output, ctx.weights, grad)
        return grad, None


class _LossOverLogits(torch.autograd.Function):
    """Overwrites the logits only in the backward pass, so that the whole forward pass may read them."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, batch: Batch, settings: Settings) -> Tensor:
        loss, ctx.weights = forward(logits, batch, settings, None)
        ctx.settings = settings
        _save(ctx, batch, logits)
        return loss

    @staticmethod
    @first_order
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        saved = ctx.saved_tensors
        logits, batch = saved[0], _saved_batch(ctx, saved)
        if not is_eager_backward(grad_output):
            return compiled_gradient(None, grad_output, ctx.weights, logits, batch, ctx.settings), None, None
        # The client raises an output's version, so autograd stops any later operation that saved the logits.
        grad = torch.empty_like(logits) if _keeps_graph() else logits.detach()
        return recompute(logits, batch, ctx.settings, grad_output, ctx.weights, grad), None, None


def _save(ctx: Any, batch: Batch, *tensors: Tensor) -> None:
    """The batch's tensors go through autograd too, which notices if one is changed."""
    ctx.packed = [None if isinstance(part, Tensor) else part for part in batch]
    ctx.save_for_backward(*tensors, *[part if isinstance(part, Tensor) else None for part in batch])


def _saved_batch(ctx: Any, saved: tuple[Tensor, ...]) -> Batch:
    tensors = saved[-len(Batch._fields) :]
    return Batch(
        *[packed if tensor is None else tensor for tensor, packed in zip(tensors, ctx.packed, strict=True)]
    )
