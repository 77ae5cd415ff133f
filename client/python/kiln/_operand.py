"""A tensor of a request, and the rules for one that receives a result."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgpack
import numpy as np

from kiln import _arguments, _foreign
from kiln._dtypes import PLAIN, STORAGE, Array, Tensor, loaded_torch, torch_names
from kiln._layout import overlaps_itself
from kiln._schema import Operator
from kiln.errors import BadArgument

Descriptor = dict[str, Any]


class Operand:
    """An input or an output. If it lies in a host region or a CUDA allocation, it can go by reference."""

    staged: Any = None  # what the daemon uses in place of `array`
    is_twin = False  # `array` is a copy on the host of a tensor on a GPU
    segment: Any = None
    descriptor: Descriptor

    def __init__(self, tensor: Tensor, dtype: str, array: Any = None) -> None:
        self.tensor = tensor
        self.dtype = dtype  # empty for a foreign array on a GPU
        self.array = array  # on the host, the caller's memory

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((self.array if self.tensor is None else self.tensor).shape)

    def place(self, segment: Any, shape: Any, strides: Any, offset: int) -> None:
        self.segment = segment
        self.descriptor = {"dtype": self.dtype, "shape": shape, "strides": strides, "offset": offset}


def inline(array: Array, dtype: str) -> Descriptor:
    return {"dtype": dtype, "shape": array.shape, "data": array.tobytes()}


def encoded_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Packs what the extension does not take as it is, such as a map."""
    encoded = dict(settings)
    for name, value in settings.items():
        if type(value) not in PLAIN:
            encoded[name] = _encoded(name, value)
    return encoded


def _encoded(name: str, value: Any) -> Any:
    if type(value) is tuple and [*map(type, value)] == [int, int]:
        return value
    for kind in (int, float, str):  # a subclass, such as an enum
        if isinstance(value, kind):
            return str.__str__(value) if kind is str else kind(value)
    try:
        return bytearray(msgpack.packb(value))
    except (TypeError, ValueError, OverflowError) as fault:
        raise BadArgument(f"{name}: found a value that cannot be sent ({fault})") from None


def _same_view(a: Operand, b: Operand) -> bool:
    x, y = a.tensor, b.tensor
    if x is y:
        return True
    if a.array is None and b.array is None:
        lies_alike = a.dtype and x.data_ptr() == y.data_ptr() and x.stride() == y.stride()
    elif a.array is None or b.array is None or not np.may_share_memory(a.array, b.array):
        return False
    else:
        lies_alike = a.array.ctypes.data == b.array.ctypes.data and a.array.strides == b.array.strides
    return bool(lies_alike and a.dtype == b.dtype and x.shape == y.shape)


def outputs_of(out: Mapping[str, Tensor] | None, is_fresh: bool) -> dict[str, Operand]:
    """Autograd cannot have saved tensors that are fresh."""
    if not (out is None or type(out) is dict or isinstance(out, Mapping)):
        raise BadArgument(f"out: found a {type(out).__name__}, expected a dict of result names to arrays")
    return {name: _output_of(name, each, is_fresh) for name, each in (out or {}).items() if each is not None}


def _output_of(name: str, tensor: Tensor, is_fresh: bool) -> Operand:
    array: Array | None = None
    if isinstance(tensor, np.ndarray):
        array, dtype = _arguments.stored_numpy(tensor)
        if not tensor.flags.writeable:
            raise BadArgument(f"out.{name}: found a read-only array, expected one that can be written")
    elif (torch := loaded_torch()) and isinstance(tensor, torch.Tensor) and not tensor.is_neg():
        _arguments.refuse_freed(f"out.{name}", tensor)
        dtype = torch_names().get(tensor.dtype)
        if dtype and not tensor.is_cuda:
            array = _arguments.stored_torch(f"out.{name}", tensor, dtype)
        elif dtype and tensor.numel() == 0:
            array = np.empty(tensor.shape, STORAGE[dtype])
        if not (is_fresh or tensor.is_inference()):
            torch.autograd.graph.increment_version(tensor)  # so that autograd notices the overwriting
    elif _foreign.is_foreign(tensor) and not _foreign.is_on_host(tensor):
        return Operand(tensor, "")
    else:
        raise BadArgument(f"out.{name}: found a {type(tensor).__name__}, expected an array or a tensor")
    if dtype is None:
        raise BadArgument(f"out.{name}: found the type {tensor.dtype}, expected that of the result")
    return Operand(tensor, dtype, array)


def check_host_output(
    name: str,
    output: Operand,
    inputs: Mapping[str, Operand],
    outputs: Mapping[str, Operand],
    operator: Operator,
) -> None:
    """Applies the engine's rules on overlap, which it cannot apply to a copy."""
    array, replaced = output.array, overwritten_input(name, output, inputs, operator)
    if not array.flags.forc and overlaps_itself(array.shape, array.strides, array.itemsize):
        raise BadArgument(f"out.{name}: its strides make it overlap itself, expected a place for each value")
    for prefix, others in (("the input ", inputs), ("out.", outputs)):
        for own, other in others.items():
            is_apart = other is output or other is replaced or other.array is None
            if not is_apart and np.shares_memory(array, other.array):
                raise BadArgument(f"out.{name}: overlaps {prefix}{own}, expected memory of its own")


def overwritten_input(
    name: str, output: Operand, inputs: Mapping[str, Operand], operator: Operator
) -> Operand | None:
    logits = inputs.get(operator.first_tensor) if name == "grad" else None
    return logits if logits is not None and _same_view(output, logits) else None
