"""Autograd for the CTC and RNN-T losses in eager mode."""

from typing import Any

import torch
from torch import Tensor

from kiln.torch._host import to_host
from kiln.torch._loss import Batch, Settings, forward, may_need_logits, recompute, rescale
from kiln.torch._operator import refuse_double_backward


def eager_loss(logits: Tensor, batch: Batch, settings: Settings, inplace: bool) -> Tensor:
    if not (logits.requires_grad and torch.is_grad_enabled()):
        return forward(logits, batch, settings, None)[0]
    if inplace and (logits if logits._base is None else logits._base).is_leaf:
        raise RuntimeError("inplace=True would overwrite a leaf tensor that requires grad")
    function: Any = _LossOverLogits if inplace and _can_overwrite(logits) else _Loss
    loss: Tensor = function.apply(logits, batch, settings)
    return loss


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, batch: Batch, settings: Settings) -> Tensor:
        grad = torch.empty_like(logits)
        loss, ctx.weights = forward(logits, batch, settings, grad)
        ctx.settings = settings
        ctx.save_for_backward(grad, *((logits, *batch) if may_need_logits(logits.dtype) else ()))
        return loss

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        refuse_double_backward()
        early, *inputs = ctx.saved_tensors
        upstream, reuse = to_host(grad_output), not _keeps_graph()
        grad = rescale(early, upstream, ctx.weights, ctx.settings, reuse)
        if grad is None:
            out = early if reuse else torch.empty_like(early)
            grad = recompute(inputs[0], Batch(*inputs[1:]), ctx.settings, upstream * ctx.weights, out)
        return grad, None, None


class _LossOverLogits(torch.autograd.Function):
    """Overwrites the logits only in the backward pass, so that the whole forward pass may read them."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, batch: Batch, settings: Settings) -> Tensor:
        loss, ctx.weights = forward(logits, batch, settings, None)
        ctx.settings = settings
        ctx.save_for_backward(logits, *batch)
        return loss

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        refuse_double_backward()
        logits, *batch = ctx.saved_tensors
        # The client raises an output's version, so autograd stops any later operation that saved the logits.
        grad = torch.empty_like(logits) if _keeps_graph() else logits.detach()
        scales = to_host(grad_output) * ctx.weights
        return recompute(logits, Batch(*batch), ctx.settings, scales, grad), None, None


def _keeps_graph() -> bool:
    """Whether this backward pass has retain_graph. PyTorch has no public way to ask."""
    ask = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", None)
    return ask is None or bool(ask())


def _can_overwrite(logits: Tensor) -> bool:
    """Not an expanded tensor; nor under hooks such as checkpointing's, where autograd checks no versions."""
    hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)
    return 0 not in logits.stride() and hooks is not None and hooks(True) is None
