"""A tensor of a request, and the rules for one that receives a result."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from kiln import _arguments
from kiln._dtypes import STORAGE, Array, Tensor, loaded_torch, torch_names
from kiln._layout import overlaps_itself
from kiln.errors import BadArgument

Descriptor = dict[str, Any]


class Operand:
    """An input or an output. If it lies in a host region or a CUDA allocation, it can go by reference."""

    staged: Any = None  # what the daemon uses in place of `array`
    segment: Any = None
    descriptor: Descriptor

    def __init__(self, tensor: Tensor, dtype: str, array: Any = None) -> None:
        self.tensor = tensor
        self.dtype = dtype
        self.array = array  # on the host, the caller's memory

    def place(self, segment: Any, shape: Any, strides: Any, offset: int) -> None:
        self.segment = segment
        self.descriptor = {"dtype": self.dtype, "shape": shape, "strides": strides, "offset": offset}


def inline(array: Array, dtype: str) -> Descriptor:
    return {"dtype": dtype, "shape": array.shape, "data": array.tobytes()}


def same_view(a: Operand, b: Operand) -> bool:
    x, y = a.tensor, b.tensor
    if x is y:
        return True
    if a.array is None and b.array is None:
        lies_alike = x.data_ptr() == y.data_ptr() and x.stride() == y.stride()
    elif a.array is None or b.array is None or not np.may_share_memory(a.array, b.array):
        return False
    else:
        lies_alike = a.array.ctypes.data == b.array.ctypes.data and a.array.strides == b.array.strides
    return bool(lies_alike and a.dtype == b.dtype and x.shape == y.shape)


def output_of(name: str, tensor: Tensor) -> Operand:
    array: Array | None = None
    if isinstance(tensor, np.ndarray):
        array, dtype = _arguments.stored_numpy(tensor)
        if not tensor.flags.writeable:
            raise BadArgument(f"out.{name}: found a read-only array, expected one that can be written")
    elif (torch := loaded_torch()) and isinstance(tensor, torch.Tensor) and not tensor.is_neg():
        dtype = torch_names().get(tensor.dtype)
        if dtype and not tensor.is_cuda:
            array = _arguments.stored_torch(f"out.{name}", tensor, dtype)
        elif dtype and tensor.numel() == 0:
            array = np.empty(tensor.shape, STORAGE[dtype])
        if not tensor.is_inference() and hasattr(torch.autograd.graph, "increment_version"):
            torch.autograd.graph.increment_version(tensor)  # so that autograd notices the overwriting
    else:
        raise BadArgument(f"out.{name}: found a {type(tensor).__name__}, expected an array or a tensor")
    if dtype is None:
        raise BadArgument(f"out.{name}: found the type {tensor.dtype}, expected that of the result")
    return Operand(tensor, dtype, array)


def check_host_output(name: str, array: Array, others: Mapping[str, Operand]) -> None:
    """Applies the daemon's rules on overlap, which the daemon cannot apply to a copy."""
    if not array.flags.forc and overlaps_itself(array.shape, array.strides, array.itemsize):
        raise BadArgument(f"out.{name}: its strides make it overlap itself, expected a place for each value")
    for other_name, other in others.items():
        if other.array is not None and np.shares_memory(array, other.array):
            raise BadArgument(f"out.{name}: overlaps {other_name}, expected memory of its own")
