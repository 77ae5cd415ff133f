"""Gives the losses of logits their gradient: directly in eager mode, and as operators for the tracers."""

from typing import Any

import torch
from torch import Tensor

from kiln._dtypes import PLAIN
from kiln.errors import BadArgument
from kiln.torch._arguments import (
    Lengths,
    as_integers,
    as_lengths,
    as_scalar,
    beside,
    check_reduction,
    packed_lengths,
)
from kiln.torch._loss import (
    Batch,
    Settings,
    compute,
    empty_factors,
    empty_loss,
    scaled,
    wants_early_gradient,
    widened_if_small,
    write_gradient,
)
from kiln.torch._operator import first_order, register, with_gradient
from kiln.torch._routing import is_eager, is_eager_backward

# PyTorch has no public way to ask whether a backward pass has retain_graph, or for the hooks in force.
_keeps_graph = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)
_saved_tensor_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", lambda _: "unknown")


def differentiable_loss(
    logits: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    label_lengths: Lengths,
    settings: Settings,
    inplace: bool,
    starts: Tensor | None = None,
    durations: Lengths | None = None,
) -> Tensor:
    check_reduction(settings.reduction)
    for value in settings:
        if type(value) not in PLAIN:
            settings = Settings(*map(as_scalar, Settings._fields, settings))
            break
    if not settings.fastemit >= 0:
        raise BadArgument(f"fastemit: found {settings.fastemit}, expected 0 or more")
    eager = is_eager(logits, targets, input_lengths, label_lengths, starts, durations)
    convert = packed_lengths if eager else as_lengths
    batch = Batch(
        as_integers("targets", targets),
        convert("input_lengths" if settings.method == "ctc_loss" else "logit_lengths", input_lengths),
        convert("target_lengths", label_lengths),
        starts,
        None if durations is None else convert("durations", durations),
    )
    with_grad = logits.requires_grad and torch.is_grad_enabled()
    loss: Tensor
    if not eager:
        *options, axis = settings
        is_early = with_grad and wants_early_gradient(logits, settings)
        lists = [beside(logits, part) for part in batch]
        has_factors = with_grad and not is_early and settings.method != "ctc_loss"
        first = logits.transpose(0, 1) if axis else logits
        loss = _traced_loss(first, is_early, has_factors, *lists, *options)[0]
    elif with_grad:
        loss = _Loss.apply(logits, (batch, settings, inplace and _may_overwrite(logits)))
    else:
        loss = compute(logits, batch, settings, None)
    return loss


# ---- Eager calls, which bypass the dispatcher. The benchmark row `call-ctc-chars` gains from it. ----


def _may_overwrite(logits: Tensor) -> bool:
    if (logits if logits._base is None else logits._base).is_leaf:
        raise BadArgument("inplace=True would overwrite a leaf tensor that requires grad")
    # Hooks, such as checkpointing's, may copy a tensor as it is saved, and autograd then checks no versions.
    return _saved_tensor_hooks(True) is None and 0 not in logits.stride()


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, problem: tuple[Batch, Settings, bool]) -> Tensor:
        batch, settings, ctx.overwrites = problem
        ctx.settings = settings
        if not ctx.overwrites and wants_early_gradient(wide := widened_if_small(logits), settings):
            early = torch.empty_like(wide)  # autograd rounds it to the logits' type, once it is scaled
            ctx.save_for_backward(early)
            return compute(wide, batch, settings, early)
        # The batch's tensors go through autograd too, which notices if one is changed.
        ctx.arrays = [None if isinstance(part, Tensor) else part for part in batch]
        factors = None if settings.method == "ctc_loss" else empty_factors(logits, batch)
        loss = compute(logits, batch, settings, None, None, factors)
        ctx.save_for_backward(
            logits, *[part if isinstance(part, Tensor) else None for part in batch], factors
        )
        return loss

    @staticmethod
    @first_order
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        (saved, *tensors), settings = ctx.saved_tensors, ctx.settings
        is_direct = is_eager_backward(grad_output)
        if not tensors and is_direct:
            return scaled(saved, grad_output, settings.axis, not _keeps_graph()), None
        if not tensors:
            return _traced_scaling(saved, grad_output, settings.axis), None
        factors = tensors.pop()
        parts = [
            array if tensor is None else tensor for tensor, array in zip(tensors, ctx.arrays, strict=True)
        ]
        if not is_direct:
            *options, axis = settings
            parts = [part if part is None else torch.as_tensor(part) for part in parts]
            grad = _backward_operator(saved.transpose(0, axis), grad_output, factors, *parts, *options)
            return grad.transpose(0, axis), None
        if ctx.overwrites and not _keeps_graph():
            grad = saved.detach()
            torch.autograd.graph.increment_version(grad)  # stops any later operation that saved the logits
        else:
            grad = torch.empty_like(saved)
        write_gradient(saved, Batch(*parts), settings, grad, grad_output, factors)
        return grad, None


# ---- The operators ----

# A schema has no tuples, so this spells out a Batch and its Settings, less the axis, which is 0.
_PROBLEM = (
    "Tensor? labels, Tensor? input_lengths, Tensor? label_lengths, Tensor? starts, Tensor? durations, "
    "str method, str reduction, int blank, bool normalized, bool zero_infinity, float clamp, float fastemit, "
    "str topology, float delay_penalty, float sigma"
)


def _grouped(problem: tuple[Any, ...]) -> tuple[Batch, Settings]:
    return Batch(*problem[: len(Batch._fields)]), Settings(*problem[len(Batch._fields) :])


def _empty_kept(logits: Tensor, is_early: bool, has_factors: bool, batch: Batch) -> Tensor:
    """What the backward pass gets from the forward pass: the gradient, its factors, or nothing."""
    if is_early:
        return torch.empty_like(logits)
    return empty_factors(logits, batch) if has_factors else logits.new_empty(0)


def _loss(logits: Tensor, is_early: bool, has_factors: bool, *problem: Any) -> tuple[Tensor, Tensor]:
    batch, settings = _grouped(problem)
    kept = _empty_kept(logits, is_early, has_factors, batch)
    grad, factors = kept if is_early else None, kept if has_factors else None
    return compute(logits, batch, settings, grad, None, factors), kept


def _fake_loss(logits: Tensor, is_early: bool, has_factors: bool, *problem: Any) -> tuple[Tensor, Tensor]:
    batch, settings = _grouped(problem)
    return empty_loss(logits, settings), _empty_kept(logits, is_early, has_factors, batch)


def _loss_backward(logits: Tensor, grad_output: Tensor, factors: Tensor | None, *problem: Any) -> Tensor:
    grad = torch.empty_like(logits)
    write_gradient(logits, *_grouped(problem), grad, grad_output, factors)
    return grad


def _fake_loss_backward(logits: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(logits)


def _traced_scaling(early: Tensor, grad_output: Tensor, axis: int) -> Tensor:
    for _ in range(early.ndim - 1 - axis):
        grad_output = grad_output.unsqueeze(-1)
    return early * grad_output


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    (logits, ctx.is_early, ctx.has_factors, *problem), kept = inputs, output[1]
    batch, ctx.options = problem[: len(Batch._fields)], problem[len(Batch._fields) :]
    ctx.mark_non_differentiable(kept)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(kept, logits if ctx.is_transformed or not ctx.is_early else None, *batch)


@first_order
def _backward(ctx: Any, grad_output: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    kept, logits, *batch = ctx.saved_tensors
    if grad_output is None:
        grad = None
    elif ctx.is_early:
        grad = _traced_scaling(kept, grad_output, 0)
    else:
        grad = _backward_operator(
            logits, grad_output, kept if ctx.has_factors else None, *batch, *ctx.options
        )
    return grad, *[None] * (2 + len(batch) + len(ctx.options))


_loss_operator = register(
    "loss",
    _loss,
    _fake_loss,
    schema=f"(Tensor logits, bool with_grad, bool with_factors, {_PROBLEM}) -> (Tensor, Tensor)",
)
_backward_operator = register(
    "loss_backward",
    _loss_backward,
    _fake_loss_backward,
    schema=f"(Tensor logits, Tensor grad_output, Tensor? factors, {_PROBLEM}) -> Tensor",
)
_traced_loss = with_gradient("loss", _loss_operator, _save, _backward)
