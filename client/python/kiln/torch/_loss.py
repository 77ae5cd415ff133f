"""The two halves of a CTC or RNN-T training step, without autograd.

The forward call writes the gradient too, already weighted for the reduction. The backward half multiplies it
by what autograd brings, unless that is 1. A second call would save one pass over memory at most, and cost a
round trip, two switches between processes and the lattice's sweeps.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kiln.torch._arguments import loss_dtype
from kiln.torch._host import Array, call, to_device, to_host

# The largest power of two in float16. A gradient is kept just under it, so that small entries survive.
HALF_CEILING = 2.0**15
# Scaling a float16 gradient up by more would bring entries into range that were rounded away.
MOST_HALF_GROWTH = 2.0


class Batch(NamedTuple):
    labels: Tensor
    input_lengths: Tensor
    label_lengths: Tensor
    starts: Tensor | None = None


class Settings(NamedTuple):
    method: str
    reduction: str
    blank: int
    normalized: bool
    zero_infinity: bool = False
    clamp: float = -1.0
    fastemit: float = 0.0


def forward(logits: Tensor, batch: Batch, settings: Settings, grad: Tensor | None) -> tuple[Tensor, Array]:
    """The reduced loss, and each item's weight in it. Fills `grad` for `rescale`."""
    if settings.method == "ctc_loss" and settings.reduction == "mean":
        batch = batch._replace(label_lengths=batch.label_lengths.cpu())
        weights = 1 / (to_host(batch.label_lengths).clip(1) * float(logits.shape[0]))
    else:
        weights = np.ones(logits.shape[0]) / (logits.shape[0] if settings.reduction == "mean" else 1)
    losses = _request(logits, batch, settings, grad, _early_scales(weights, logits.dtype, settings))
    if settings.reduction == "none":
        return to_device(losses, logits.device), weights
    total = np.array(np.dot(losses, weights), losses.dtype)
    return to_device(total, logits.device), weights


def may_need_logits(dtype: torch.dtype) -> bool:
    """Whether `rescale` can decline."""
    return dtype is torch.float16


def rescale(grad: Tensor, upstream: Array, weights: Array, settings: Settings, reuse: bool) -> Tensor | None:
    """The final gradient from the one that `forward` left, or None where only `recompute` is accurate."""
    factors = upstream * (weights / _early_scales(weights, grad.dtype, settings))
    if may_need_logits(grad.dtype) and (np.abs(factors) > MOST_HALF_GROWTH).any():
        return None
    return _multiply(grad, factors, grad if reuse else torch.empty_like(grad))


def recompute(logits: Tensor, batch: Batch, settings: Settings, scales: Array, grad: Tensor) -> Tensor:
    """Fills `grad`, which may be `logits`, with the gradient at its final scale."""
    if grad.dtype == torch.float64:
        _request(logits, batch, settings, grad, np.ones_like(scales))
        return _multiply(grad, scales, grad)
    _request(logits, batch, settings, grad, scales)
    return grad


def _early_scales(weights: Array, dtype: torch.dtype, settings: Settings) -> Array:
    if dtype == torch.float64:  # grad_scale is float32, and would round the weights
        return np.ones_like(weights)
    if dtype != torch.float16 or not len(weights):
        return weights
    largest_entry = weights.max() * (1 + settings.fastemit)
    return np.ldexp(weights, math.floor(math.log2(HALF_CEILING / largest_entry)))


def _multiply(grad: Tensor, factors: Array, out: Tensor) -> Tensor:
    if not len(factors):
        return out
    if (factors == factors[0]).all():
        # A Python number stays float32 in the kernel. A tensor of no dimensions would be rounded to half.
        return out if factors[0] == 1 and out is grad else torch.mul(grad, float(factors[0]), out=out)
    column = torch.tensor(factors, dtype=loss_dtype(grad), device=grad.device)
    return torch.mul(grad, column.view(-1, *[1] * (grad.dim() - 1)), out=out)


def _request(logits: Tensor, batch: Batch, settings: Settings, grad: Tensor | None, scales: Array) -> Array:
    is_concatenated = settings.method == "ctc_loss" and batch.labels.dim() == 1
    transducer = {
        "starts": batch.starts,
        "clamp": settings.clamp if settings.clamp > 0 else None,
        "fastemit": settings.fastemit,
    }
    losses: Array = call(
        settings.method,
        out=None if grad is None else {"grad": grad},
        grad_scale=scales.astype(np.float32),
        logits=logits,
        labels=_padded(batch.labels, batch.label_lengths) if is_concatenated else batch.labels,
        input_lengths=batch.input_lengths,
        label_lengths=batch.label_lengths,
        blank=settings.blank,
        normalized=settings.normalized,
        zero_infinity=settings.zero_infinity,
        grad=grad is not None,
        **(transducer if settings.method == "rnnt_loss" else {}),
    )["loss"]
    return losses


def _padded(concatenated: Tensor, lengths: Tensor) -> Array:
    labels, counts = to_host(concatenated), to_host(lengths)
    if (counts < 0).any() or counts.sum() != len(labels):
        raise ValueError(
            f"target_lengths: found {counts.tolist()}, expected lengths that add up to the "
            f"{len(labels)} concatenated targets"
        )
    is_label = np.arange(counts.max(initial=0)) < counts[:, None]
    padded = np.zeros(is_label.shape, labels.dtype)
    padded[is_label] = labels
    return padded
