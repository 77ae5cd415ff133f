"""Checks and conversions that the drop-ins share. The engine checks the rest."""

from array import array
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from kiln._arguments import refuse_hidden_state, scalar_of
from kiln._dtypes import PLAIN
from kiln.errors import BadArgument, BadType
from kiln.torch._host import to_host
from kiln.torch._operator import operator
from kiln.torch._routing import has_tracer, is_compiling, refuse_tangents

Lengths: TypeAlias = Tensor | Sequence[int] | int

_FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


def check_tensors(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Tensor):
            raise BadType(f"{name}: found {type(value).__name__}, expected a torch.Tensor")


def check_floats(name: str, values: Tensor) -> None:
    if values.dtype not in _FLOATS:
        raise BadType(f"{name}: found {values.dtype}, expected float16, bfloat16, float32 or float64")


def check_plain(name: str, values: object) -> None:
    """Checks a list or an array before it is copied, which would lose a mask or a tracer's record."""
    if not is_compiling():
        refuse_hidden_state(name, values)


def check_reduction(reduction: str) -> None:
    if reduction not in ("none", "mean", "sum"):
        raise BadArgument(f'reduction: found "{reduction}", expected "none", "mean" or "sum"')


def as_scalar(name: str, value: Any) -> Any:
    """A Python value from a tensor, an array or a list of one element."""
    if type(value) in PLAIN:
        return value
    if isinstance(value, (list, tuple)) and len(value) == 1:
        return as_scalar(name, value[0])
    if not is_compiling():  # torch.compile and torch.export follow a number out of its tensor, or raise
        if not isinstance(value, Tensor):
            refuse_hidden_state(name, value)
        elif has_tracer():
            raise BadArgument(
                f"{name}: found a tensor while PyTorch is tracing, expected a Python number: "
                "the trace would store the tensor's present value"
            )
        refuse_tangents([(name, value)])
    return scalar_of(name, value)


def as_integers(name: str, values: Tensor) -> Tensor:
    if values.dtype in (torch.int64, torch.int32):
        return values
    is_other = values.is_floating_point() or values.is_complex() or values.dtype == torch.bool
    if values.is_quantized or (is_other and values.numel()):  # torch.tensor([]) is float32
        raise BadType(f"{name}: found {values.dtype}, expected integers")
    return values.long()


def as_ctc_targets(targets: Tensor, target_lengths: Lengths) -> Tensor:
    """PyTorch's CTC loss also takes floats and bools."""
    if targets.is_floating_point():
        return _whole_targets(targets, as_lengths("target_lengths", target_lengths))
    return targets.long() if targets.dtype == torch.bool else as_integers("targets", targets)


def _fake_whole_targets(targets: Tensor, lengths: Tensor) -> Tensor:
    return targets.new_empty(targets.shape, dtype=torch.int64)


@operator("whole_targets", _fake_whole_targets, ignores_tangents=True)
def _whole_targets(targets: Tensor, lengths: Tensor) -> Tensor:
    if targets.is_cuda:  # the loss then refuses a fraction as the label -1, and nothing waits
        return torch.where((targets == targets.trunc()) & (targets.abs() < 2.0**63), targets, -1).long()
    values = to_host(targets.double())
    if values.ndim == 2 and len(values) == len(lengths):  # padding may hold anything
        values = np.where(np.arange(values.shape[1]) < to_host(lengths)[:, None], values, 0)
    is_whole = (values == np.trunc(values)) & (np.abs(values) < 2.0**63)
    if not is_whole.all():
        place = np.argwhere(~is_whole)[0].tolist()
        raise BadArgument(f"targets{place}: found {values[tuple(place)]:.8g}, expected a whole number")
    return torch.from_numpy(values.astype(np.int64, order="C")).to(targets.device)


def as_lengths(name: str, lengths: Lengths) -> Tensor:
    tensor = lengths if isinstance(lengths, Tensor) else _lengths_as_tensor(name, lengths)
    return as_integers(name, tensor if tensor.dim() == 1 else tensor.reshape(-1))


def _lengths_as_tensor(name: str, lengths: Any) -> Tensor:
    if isinstance(lengths, (list, tuple)) and any(
        isinstance(item, (Tensor, list, tuple)) for item in lengths
    ):
        # torch.tensor would read the tensors' values, which a tracer then stores.
        return torch.cat([as_lengths(name, item).to("cpu", torch.int64) for item in lengths])
    check_plain(name, lengths)
    if isinstance(lengths, np.ndarray):
        lengths = lengths.copy()  # torch takes no negative strides
    try:
        return torch.tensor(lengths, device="cpu")
    except (TypeError, ValueError, RuntimeError) as failure:
        raise BadType(f"{name}: found {type(lengths).__name__}, expected integers ({failure})") from None


def beside(values: Tensor, small: Any) -> Any:
    """Under torch.compile, moves a list to the GPU of its values, since a CUDA graph cannot read the host."""
    is_needed = is_compiling() and isinstance(small, Tensor) and values.is_cuda and not small.is_cuda
    return small.to(values.device, non_blocking=True) if is_needed else small


def packed_lengths(name: str, lengths: Lengths) -> Any:
    """A plain sequence of integers as a NumPy array, which is made in a fraction of a tensor's time."""
    if isinstance(lengths, (list, tuple)) and lengths and type(lengths[0]) is not bool:
        try:
            return np.frombuffer(array("q", lengths), np.int64)
        except (TypeError, OverflowError):
            pass
    return as_lengths(name, lengths)


def result_dtype(values: Tensor) -> torch.dtype:
    """The type of the losses, scores or boxes that come from these values."""
    return torch.float64 if values.dtype == torch.float64 else torch.float32
