"""The simple RNN-T loss and its gradient: directly in eager mode, and as an operator for the tracers."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from kiln.torch._arguments import (
    Lengths,
    as_integers,
    as_lengths,
    as_scalar,
    beside,
    check_floats,
    check_reduction,
    check_tensors,
)
from kiln.torch._host import fill
from kiln.torch._operator import eager_function, first_order, register, with_gradient
from kiln.torch._routing import is_eager


class SimpleSettings(NamedTuple):
    """The names are those of the method's parameters."""

    blank: int
    prune_width: int | None
    topology: str
    delay_penalty: float
    lm_only_scale: float
    am_only_scale: float
    return_occupancies: bool = False


def simple_loss(
    am: Tensor,
    lm: Tensor,
    targets: Tensor,
    logit_lengths: Lengths,
    target_lengths: Lengths,
    reduction: str,
    settings: SimpleSettings,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Gives the loss, the starts, and the blanks' and labels' occupancies. Those not asked for are empty."""
    check_tensors(am=am, lm=lm, targets=targets)
    check_floats("am", am)
    check_floats("lm", lm)
    check_reduction(reduction)
    settings = SimpleSettings(*map(as_scalar, SimpleSettings._fields, settings))
    # am and lm are small, so they are widened. Their gradients are then rounded only after any scaling.
    dtype = torch.float64 if torch.float64 in (am.dtype, lm.dtype) else torch.float32
    # The unigram mixes the items' gradients, so they cannot each get a scale of their own afterwards.
    can_scale_later = settings.am_only_scale == 0 or reduction != "none"
    with_grad = torch.is_grad_enabled() and (am.requires_grad or lm.requires_grad) and can_scale_later
    batch = (
        beside(am, as_integers("targets", targets)),
        beside(am, as_lengths("logit_lengths", logit_lengths)),
        beside(am, as_lengths("target_lengths", target_lengths)),
    )
    function: Any = _SimpleLoss.apply if is_eager(am, lm, *batch) else _traced_simple_loss
    losses, _, _, *pruning = function(am.to(dtype), lm.to(dtype), *batch, None, with_grad, *settings)
    loss = losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses
    return loss, *pruning


_TENSORS = "am", "lm", "labels", "input_lengths", "label_lengths", "grad_scale"
_RESULTS = "loss", "am_grad", "lm_grad", "starts", "blank_occupancies", "label_occupancies"
_SCHEMA = (
    "(Tensor am, Tensor lm, Tensor labels, Tensor input_lengths, Tensor label_lengths, Tensor? grad_scale, "
    "bool with_grad, int blank, int? prune_width, str topology, float delay_penalty, float lm_only_scale, "
    "float am_only_scale, bool return_occupancies) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)"
)


def _wanted_results(am: Tensor, lm: Tensor, *rest: Any) -> dict[str, Tensor]:
    with_grad, *options = rest[len(_TENSORS) - 2 :]
    settings, frames = SimpleSettings(*options), am.shape[:2]
    out = {"loss": am.new_empty(am.shape[:1])}
    if with_grad:
        out.update(am_grad=am.new_empty(am.shape), lm_grad=lm.new_empty(lm.shape))
    if settings.prune_width is not None:
        out["starts"] = am.new_empty(frames, dtype=torch.int32)
    if settings.return_occupancies and lm.ndim == 3 and lm.shape[1] > 0:  # the engine refuses another lm
        out["blank_occupancies"] = am.new_empty((*frames, lm.shape[1]))
        out["label_occupancies"] = am.new_empty((*frames, lm.shape[1] - 1))
    return out


def _listed(out: dict[str, Tensor]) -> tuple[Tensor, ...]:
    return tuple(out[name] if name in out else out["loss"].new_empty(0) for name in _RESULTS)


def _simple_loss(am: Tensor, lm: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    out = _wanted_results(am, lm, *rest)
    names = *_TENSORS, "grad", *SimpleSettings._fields
    fill("rnnt_simple_loss", dict(zip(names, (am, lm, *rest), strict=True)), out)
    return _listed(out)


def _fake_simple_loss(*inputs: Any) -> tuple[Tensor, ...]:
    return _listed(_wanted_results(*inputs))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.with_grad, *options = inputs[len(_TENSORS) :]
    ctx.settings = SimpleSettings(*options)._replace(prune_width=None, return_occupancies=False)
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    needs_inputs = ctx.is_transformed or not ctx.with_grad
    ctx.save_for_backward(*output[1:3], *(inputs[: len(_TENSORS) - 1] if needs_inputs else ()))


@first_order
def _backward(ctx: Any, grad_output: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors
    if grad_output is None:
        grads = [None, None]
    elif ctx.with_grad:
        grads = [grad * grad_output[:, None, None] for grad in saved[:2]]
    else:  # also where a graph was traced on an example that needed no gradient
        grads = _simple_operator(*saved[2:], grad_output, True, *ctx.settings)[1:3]
    return *grads, *[None] * (len(ctx.needs_input_grad) - len(grads))


_SimpleLoss = eager_function("rnnt_simple_loss", _simple_loss, _save, _backward)
_simple_operator = register("rnnt_simple_loss", _simple_loss, _fake_simple_loss, schema=_SCHEMA)
_traced_simple_loss = with_gradient("rnnt_simple_loss", _simple_operator, _save, _backward)
