"""The request behind a CTC or RNN-T loss, without autograd.

The forward call writes the gradient too, already weighted for the reduction. The backward pass multiplies
this early gradient by `grad_output`. A second call would save one pass over memory at most, and cost a round
trip, two switches between processes and the lattice's forward-backward recursion.

Each item's weights stay in Python lists. Between a model's layers the caches are cold, and one step in
NumPy or PyTorch then costs more than all of that arithmetic.
"""

import math
from array import array
from collections.abc import Callable
from operator import mul
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kiln.errors import BadArgument
from kiln.torch._arguments import result_dtype
from kiln.torch._host import Array, call, to_host

# A float16 gradient is kept just under the type's largest power of two, so that small entries survive.
HALF_CEILING = 2.0**15
MAX_FLOAT32 = float(np.finfo(np.float32).max)


class Batch(NamedTuple):
    labels: Tensor
    input_lengths: Any  # a tensor, or an array("q")
    label_lengths: Any
    starts: Tensor | None = None


class Settings(NamedTuple):
    method: str
    reduction: str
    blank: int
    normalized: bool
    zero_infinity: bool = False
    clamp: float = -1.0
    fastemit: float = 0.0
    axis: int = 0  # of the logits, along which the items lie: 0 or 1


class Weights(NamedTuple):
    items: list[float]
    """Each item's weight in the reduced loss."""
    gain: float
    """The power of two by which the forward call makes the gradient too large."""


def weights_of(logits: Tensor, batch: Batch, settings: Settings) -> Weights:
    items = logits.shape[settings.axis]
    if settings.reduction != "mean" or not items:
        weights = [1.0] * items
    elif settings.method == "ctc_loss":
        weights = [1 / (items * (count or 1)) for count in batch.label_lengths.tolist()]
    else:
        weights = [1 / items] * items
    return Weights(weights, gain_of(weights, logits.dtype, settings))


def gain_of(weights: list[float], dtype: torch.dtype, settings: Settings) -> float:
    if dtype is not torch.float16 or not weights:
        return 1.0
    largest_entry = max(weights) * (1 + settings.fastemit)
    return math.ldexp(0.5, math.frexp(HALF_CEILING / largest_entry)[1])


def early_scales(weights: Weights, dtype: torch.dtype) -> list[float] | None:
    """What the forward call multiplies each item's gradient by."""
    if dtype is torch.float64:  # the scales are packed as float32, which would round the weights
        return None
    items, gain = weights
    return items if gain == 1 else [weight * gain for weight in items]


def forward(logits: Tensor, batch: Batch, settings: Settings, grad: Tensor | None) -> tuple[Tensor, Weights]:
    """The reduced loss. Fills `grad` at the early scales."""
    weights = weights_of(logits, batch, settings)
    scales = None if grad is None else early_scales(weights, logits.dtype)
    losses = request(logits, batch, settings, grad, scales)
    return reduce_into(empty_loss(logits, settings), losses, weights), weights


def empty_loss(logits: Tensor, settings: Settings) -> Tensor:
    shape = (logits.shape[settings.axis],) if settings.reduction == "none" else ()
    return logits.new_empty(shape, dtype=result_dtype(logits))


def reduce_into(loss: Tensor, losses: Array, weights: Weights) -> Tensor:
    if loss.ndim:
        return loss.copy_(torch.from_numpy(losses), non_blocking=True)
    total = sum(map(mul, losses.tolist(), weights.items))
    if total > MAX_FLOAT32 or total < -MAX_FLOAT32:  # which fill_ would refuse to round
        return loss.copy_(torch.tensor(total, dtype=torch.float64, device="cpu"))
    return loss.fill_(total)


def request(
    logits: Tensor,
    batch: Batch,
    settings: Settings,
    grad: Tensor | None,
    scales: list[float] | None,
    *,
    overwrites: bool = False,
    on_sent: Callable[[], None] | None = None,
) -> Array:
    """Each item's loss. `grad` is a new tensor, unless the request `overwrites` one."""
    method, _, blank, normalized, zero_infinity, clamp, fastemit, axis = settings
    options: dict[str, Any] = {
        "blank": blank,
        "normalized": normalized,
        "zero_infinity": zero_infinity,
        "grad": grad is not None,
    }
    inputs = {"logits": logits, **batch._asdict()}
    if scales is not None:
        inputs["grad_scale"] = array("f", scales)
    if method == "rnnt_loss":
        options.update(clamp=clamp if clamp > 0 else None, fastemit=fastemit)
    elif batch.labels.ndim == 1:
        inputs["labels"] = _padded(batch.labels, batch.label_lengths.tolist())
    out, transposed = {} if grad is None else {"grad": grad}, ("logits", "grad") if axis else ()
    found = call(method, options, inputs, out, transposed=transposed, overwrites=overwrites, on_sent=on_sent)
    return found["loss"]


def _padded(concatenated: Tensor, counts: list[int]) -> Tensor:
    labels = to_host(concatenated)
    if min(counts, default=0) < 0 or sum(counts) != len(labels):
        raise BadArgument(
            f"target_lengths: found {counts}, expected lengths that add up to the "
            f"{len(labels)} concatenated targets"
        )
    is_label = np.arange(max(counts, default=0)) < np.array(counts)[:, None]
    padded = np.zeros(is_label.shape, labels.dtype)
    padded[is_label] = labels
    return torch.from_numpy(padded)
