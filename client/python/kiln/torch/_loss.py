"""The calls behind a loss of logits and its gradient, without autograd. None of them reads the GPU."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from kiln.errors import BadArgument
from kiln.torch._arguments import result_dtype
from kiln.torch._host import fill

# Past this size, a pass over a transducer's gradient costs more than a second call does.
MAX_EARLY_RNNT_BYTES = 32 << 20
FACTORS_PER_ROW = 4
# Up to this many halves, a GPU widens them in less time than the host needs for a second call.
MAX_WIDENED_HALVES = MAX_EARLY_RNNT_BYTES // 4


class Batch(NamedTuple):
    labels: Tensor
    input_lengths: Any  # a tensor, or a NumPy array
    label_lengths: Any
    starts: Tensor | None = None
    durations: Any = None


class Settings(NamedTuple):
    method: str
    reduction: str
    blank: int
    normalized: bool
    zero_infinity: bool = False
    clamp: float = -1.0
    fastemit: float = 0.0
    topology: str = "regular"
    delay_penalty: float = 0.0
    sigma: float = 0.0
    axis: int = 0  # of the logits, along which the items lie: 0 or 1


def wants_early_gradient(logits: Tensor, settings: Settings) -> bool:
    """Whether the forward pass computes the gradient, for the backward pass to scale.

    Otherwise the backward pass computes it at its final scale. In half precision that rounds it only once,
    and keeps the small entries that GradScaler's scale brings into range.
    """
    if logits.element_size() < 4:
        return False
    return settings.method == "ctc_loss" or logits.numel() * logits.element_size() <= MAX_EARLY_RNNT_BYTES


def widened_if_small(logits: Tensor) -> Tensor:
    """Lets few halves have an early gradient, in float32. The row `peer-rnnt-short-f16` gains from it."""
    is_small = logits.element_size() == 2 and logits.is_cuda and logits.numel() <= MAX_WIDENED_HALVES
    return logits.float() if is_small else logits


def empty_loss(logits: Tensor, settings: Settings) -> Tensor:
    shape = (logits.shape[settings.axis],) if settings.reduction == "none" else ()
    return logits.new_empty(shape, dtype=result_dtype(logits))


def empty_factors(logits: Tensor, batch: Batch) -> Tensor:
    count = FACTORS_PER_ROW + (0 if batch.durations is None else batch.durations.shape[0])
    return logits.new_empty((*logits.shape[:-1], count), dtype=result_dtype(logits))


def compute(
    logits: Tensor,
    batch: Batch,
    settings: Settings,
    grad: Tensor | None,
    scale: Tensor | None = None,
    factors: Tensor | None = None,
) -> Tensor:
    """Gives the reduced loss, and writes its gradient times `scale` to `grad`, which may be the logits.

    A transducer can write `factors` in its place, for `write_gradient`.
    """
    method, axis = settings.method, settings.axis
    loss = empty_loss(logits, settings)
    parameters = _parameters(logits, batch, settings, scale)
    parameters["normalized"], parameters["zero_infinity"] = settings.normalized, settings.zero_infinity
    parameters["grad"] = grad is not None
    if method == "rnnt_loss":
        parameters.update(
            fastemit=settings.fastemit,
            topology=settings.topology,
            delay_penalty=settings.delay_penalty,
        )
    elif method == "tdt_loss":
        parameters.update(fastemit=settings.fastemit, durations=batch.durations, sigma=settings.sigma)
    out = {"loss": loss if loss.ndim else loss.view(1)}
    if grad is not None:
        out["grad"] = grad.transpose(0, 1) if axis else grad
    if factors is not None:
        out["factors"], parameters["return_factors"] = factors, True
    fill(method, parameters, out)
    return loss


def write_gradient(
    logits: Tensor, batch: Batch, settings: Settings, grad: Tensor, scale: Tensor, factors: Tensor | None
) -> None:
    """With the forward pass's factors, it reads the logits once and needs no lattice."""
    if factors is None:
        compute(logits, batch, settings, grad, scale)
    else:
        fill(
            "rnnt_gradient",
            _parameters(logits, batch, settings, scale) | {"factors": factors},
            {"grad": grad},
        )


def _parameters(logits: Tensor, batch: Batch, settings: Settings, scale: Tensor | None) -> dict[str, Any]:
    """Those that a loss and its gradient share."""
    labels, input_lengths, label_lengths, starts, _ = batch
    reduction, axis, is_ctc = settings.reduction, settings.axis, settings.method == "ctc_loss"
    if reduction == "mean" and logits.shape[axis] == 0:  # a loss of NaN would spoil a running sum
        reduction = "sum"
    if is_ctc and labels.ndim == 1:
        labels, label_lengths = _bounded(labels, label_lengths, logits.shape[1 - axis])
    return {
        "logits": logits.transpose(0, 1) if axis else logits,
        "labels": labels,
        "input_lengths": input_lengths,
        "label_lengths": label_lengths,
        "blank": settings.blank,
        "reduction": "mean_by_length" if reduction == "mean" and is_ctc else reduction,
        "grad_scale": scale if scale is None or scale.ndim else scale.view(1),
        "clamp": settings.clamp if settings.clamp > 0 else None,
        "starts": starts,
    }


def scaled(early: Tensor, grad_output: Tensor, axis: int, reuse: bool) -> Tensor:
    factors = grad_output.view(-1, *[1] * (early.ndim - 1 - axis)) if grad_output.ndim else grad_output
    return early.mul_(factors) if reuse else torch.mul(early, factors, out=torch.empty_like(early))


def _bounded(concatenated: Tensor, lengths: Any, frames: int) -> tuple[Tensor, Any]:
    """Keeps the workspace from growing with all the labels, where the host cannot read their lengths."""
    total = len(concatenated)
    if not (isinstance(lengths, Tensor) and lengths.is_cuda):
        counts = lengths.tolist()
        if min(counts, default=0) < 0 or sum(counts) != total:
            raise BadArgument(
                f"target_lengths: found {counts}, expected lengths that add up to the "
                f"{total} concatenated targets"
            )
    elif total > frames + 1:
        # An item with more labels than frames has no alignment, and still has none when cut to one more.
        ends = lengths.cumsum(0)
        places = (ends - lengths).unsqueeze(1) + torch.arange(frames + 1, device=lengths.device)
        padded = concatenated.to(lengths.device, non_blocking=True)[places.clamp_(0, total - 1)]
        return padded, lengths.clamp(max=frames + 1).masked_fill_(ends > total, -1)
    return concatenated, lengths
