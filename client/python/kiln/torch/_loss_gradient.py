"""A loss's final gradient, from the early one that its forward call wrote and from `grad_output`."""

from operator import mul

import torch
from torch import Tensor

from kiln.torch._arguments import result_dtype
from kiln.torch._loss import Batch, Settings, Weights, request

# Scaling a float16 gradient up by more would bring entries into range that were rounded away.
MAX_HALF_GROWTH = 2.0
# Up to this size, a pass over the gradient costs less than waiting for the GPU to see if the factor is 1.
MAX_BYTES_ALWAYS_SCALED = 32 << 20


def may_need_logits(dtype: torch.dtype) -> bool:
    """Whether `rescale` may return None."""
    return dtype is torch.float16


def rescale(early: Tensor, grad_output: Tensor, weights: Weights, axis: int, reuse: bool) -> Tensor | None:
    """Multiplies the early gradient by `grad_output`. Returns None where only `recompute` is accurate."""
    dtype = early.dtype
    if dtype is torch.float16:
        factors = [factor / weights.gain for factor in _values(grad_output)]
        for factor in factors:
            if abs(factor) > MAX_HALF_GROWTH:
                return None
    elif dtype is torch.float64:
        factors = _final_scales(grad_output, weights)
    elif not early.is_cuda or early.nbytes > MAX_BYTES_ALWAYS_SCALED:
        factors = _values(grad_output)
    elif dtype is torch.float32 and not grad_output.ndim:
        return _times(early, grad_output, reuse)
    else:
        return _times(early, _as_column(grad_output, early, axis), reuse)
    return _multiply(early, factors, axis, reuse)


def recompute(
    logits: Tensor, batch: Batch, settings: Settings, grad_output: Tensor, weights: Weights, grad: Tensor
) -> Tensor:
    """Fills `grad`, which may be the logits' memory, with the gradient at its final scale."""
    scales, is_wide = _final_scales(grad_output, weights), grad.dtype is torch.float64
    request(logits, batch, settings, grad, None if is_wide else scales, overwrites=True)
    return _multiply(grad, scales, settings.axis, reuse=True) if is_wide else grad


def _values(grad_output: Tensor) -> list[float]:
    """Returns a factor for each item, or one for all. This waits for the stream."""
    values: list[float] = grad_output.tolist() if grad_output.ndim else [grad_output.item()]
    return values


def _final_scales(grad_output: Tensor, weights: Weights) -> list[float]:
    values = _values(grad_output)
    return list(map(mul, values * len(weights.items) if len(values) == 1 else values, weights.items))


def _as_column(factors: Tensor, grad: Tensor, axis: int) -> Tensor:
    """Shapes factors to broadcast. One with no dimensions would be rounded to the gradient's type."""
    return factors.view(-1, *[1] * (grad.ndim - 1 - axis))


def _multiply(grad: Tensor, factors: list[float], axis: int, reuse: bool) -> Tensor:
    if factors and factors.count(factors[0]) == len(factors):
        # A Python number stays float32 in the kernel.
        return grad if reuse and factors[0] == 1 else _times(grad, factors[0], reuse)
    column = torch.tensor(factors, dtype=result_dtype(grad), device=grad.device)
    return _times(grad, _as_column(column, grad, axis), reuse)


def _times(grad: Tensor, factor: Tensor | float, reuse: bool) -> Tensor:
    return grad.mul_(factor) if reuse else torch.mul(grad, factor, out=torch.empty_like(grad))
