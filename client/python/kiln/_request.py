"""A call's parameters and results, and how each of its tensors travels. No I/O."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kiln import _arguments
from kiln._dtypes import STORAGE, Array, Tensor, as_numpy, as_torch, loaded_torch, torch_names
from kiln._heap import Heap
from kiln._layout import Sizes, dense_like, in_elements, overlaps_itself
from kiln._result_shapes import RESULT_SHAPES
from kiln.errors import BadArgument, BadReply, TooLarge

# Each gradient has the type and shape of an input.
GRADIENTS = {
    "ctc_loss": {"grad": "logits"},
    "rnnt_loss": {"grad": "logits"},
    "rnnt_simple_loss": {"am_grad": "am", "lm_grad": "lm"},
}
SCALARS = frozenset((bool, int, float, str, bytes))

Descriptor = dict[str, Any]


class Operand:
    """A tensor of a request. With a `home`, a host region or a CUDA allocation, it can go by reference."""

    array: Any = None  # on the host, the caller's memory
    staged: Any = None  # what the daemon uses in its place
    home: Any = None
    descriptor: Descriptor

    def __init__(self, tensor: Tensor, dtype: str) -> None:
        self.tensor = tensor
        self.dtype = dtype

    def place(self, home: Any, shape: Any, strides: Any, offset: int) -> None:
        self.home = home
        self.descriptor = {"dtype": self.dtype, "shape": shape, "strides": strides, "offset": offset}


def _inline(array: Array, dtype: str) -> Descriptor:
    return {"dtype": dtype, "shape": array.shape, "data": array.tobytes()}


def _same_view(a: Operand, b: Operand) -> bool:
    if a.tensor is b.tensor:
        return True
    if a.dtype != b.dtype or a.tensor.shape != b.tensor.shape or (a.array is None) != (b.array is None):
        return False
    if a.array is None:
        return bool(a.tensor.data_ptr() == b.tensor.data_ptr() and a.tensor.stride() == b.tensor.stride())
    return bool(a.array.ctypes.data == b.array.ctypes.data and a.array.strides == b.array.strides)


class Request:
    like: Tensor = None  # the first tensor if it is torch's: results are of its kind
    in_place = False  # the daemon can write over the logits
    on_gpu = False
    _filled = False
    _shared = False

    def __init__(self, method: str, heap: Heap, exporter: Callable[[], Any], inline_bytes: int) -> None:
        self.method = method
        self._heap = heap
        self._exporter = exporter
        self._inline_bytes = inline_bytes
        self._parameters: dict[str, Any] = {}
        self._inputs: dict[str, Operand] = {}
        self._outputs: dict[str, Operand] = {}
        self._exports: list[Any] = []
        self.homes: list[Any] = []
        self.written_homes: list[Any] = []  # those in which the daemon writes memory that the caller holds

    # ---- Building ----

    def build(self, parameters: Mapping[str, Any], out: Mapping[str, Tensor] | None) -> None:
        plain = self._parameters
        for name, value in parameters.items():
            if value is None:
                continue
            if type(value) in SCALARS:
                plain[name] = value
            else:
                self._add(name, value, parameters)
        if out:
            self._add_outputs(out)
        gradients = GRADIENTS.get(self.method)
        if gradients and plain.get("grad", True):
            for name, source in gradients.items():
                if name not in self._outputs and source in self._inputs:
                    self._add_gradient(name, self._inputs[source])
        elif self.method in RESULT_SHAPES:
            self._add_results()
        if self.on_gpu:
            self._export(out or {})
        if plain.pop("as_numpy", False):
            self.like = None

    def _add(self, name: str, value: Any, parameters: Mapping[str, Any]) -> None:
        if name in _arguments.PAIRS:
            self._parameters[name] = _arguments.pair_input(name, value)
        elif isinstance(value, np.ndarray) and value.ndim:
            array, dtype = _arguments.numpy_input(name, value)
            self._add_host_input(name, array, array, dtype)
        elif (torch := loaded_torch()) and isinstance(value, torch.Tensor) and value.ndim:
            if not self._inputs:
                self.like = value
            tensor, dtype = _arguments.torch_input(name, value)
            if not tensor.is_cuda:
                self._add_host_input(name, tensor, _arguments.stored_torch(name, tensor, dtype), dtype)
            elif tensor.numel() == 0:
                self._add_host_input(name, tensor, np.empty(tensor.shape, STORAGE[dtype]), dtype)
            else:
                self._inputs[name] = Operand(tensor, dtype)
                self.on_gpu = True
        elif isinstance(value, (list, tuple, range)) and name in _arguments.FALLBACKS:
            if name == "labels":
                value, lengths = _arguments.padded_labels(value)
                if parameters.get("label_lengths") is None:
                    self._add("label_lengths", lengths, parameters)
            self._add(name, _arguments.list_input(name, value), parameters)
        elif getattr(value, "ndim", None) == 0:
            self._parameters[name] = value.item()
        elif hasattr(value, "__array__"):
            self._add(name, np.asarray(value), parameters)
        elif isinstance(value, (list, tuple, dict, *SCALARS)):
            self._parameters[name] = value
        else:
            raise BadArgument(f"{name}: found a {type(value).__name__}, expected a number, string or array")

    def _add_host_input(self, name: str, tensor: Tensor, array: Array, dtype: str) -> None:
        operand = self._inputs[name] = Operand(tensor, dtype)
        operand.array = array
        if array.base is not None and self._place_where_it_lies(operand):
            return
        if array.nbytes <= self._inline_bytes:
            self._parameters[name] = _inline(array, dtype)
        elif 0 in array.strides:
            self._stage_broadcast(operand)
        else:
            self._stage(operand)

    def _place_where_it_lies(self, operand: Operand) -> bool:
        array, tensor = operand.array, operand.tensor
        if not self._heap.regions or array.size == 0:
            return False
        address = array.ctypes.data if isinstance(tensor, np.ndarray) else tensor.data_ptr()
        region = self._heap.region_holding(address)
        if region is None or address % array.itemsize or not array.dtype.isnative:
            return False
        strides = in_elements(array.strides, array.itemsize)
        if strides is None or (not isinstance(tensor, np.ndarray) and tensor.is_neg()):
            return False
        operand.place(region, array.shape, strides, address - region.start)
        self._use(region)
        return True

    def _use(self, home: Any) -> None:
        if home not in self.homes:
            self.homes.append(home)

    def _stage(self, operand: Operand) -> None:
        """Keeps the order of the axes, which makes the copy quick and keeps the daemon's fast layouts."""
        array = operand.array
        strides, byte_strides = dense_like(array.shape, array.strides, array.itemsize)
        operand.staged, region, offset = self._heap.allocate(
            array.nbytes, array.shape, STORAGE[operand.dtype], byte_strides
        )
        operand.place(region, array.shape, strides, offset)
        self._use(region)

    def _stage_broadcast(self, operand: Operand) -> None:
        whole = operand.array
        operand.array = whole[tuple(slice(None if stride else 1) for stride in whole.strides)]
        self._stage(operand)
        strides = [new if old else 0 for new, old in zip(operand.descriptor["strides"], whole.strides)]
        operand.descriptor.update(shape=whole.shape, strides=strides)

    def _add_gradient(self, name: str, source: Operand) -> None:
        if source.array is None:
            logits = source.tensor
            strides, _ = dense_like(tuple(logits.shape), logits.stride(), 1)
            self._outputs[name] = Operand(logits.new_empty_strided(logits.shape, strides), source.dtype)
        elif source.home is not None and not (self.like is not None and self.like.is_cuda):
            layout = source.descriptor
            self._add_region_result(name, source.dtype, layout["shape"], tuple(layout["strides"]))

    def _add_results(self) -> None:
        source_name, shapes_of = RESULT_SHAPES[self.method]
        source = self._inputs.get(source_name)
        if source is None:
            return
        inputs = {name: tuple(operand.tensor.shape) for name, operand in self._inputs.items()}
        for name, shape in shapes_of(inputs, self._parameters).items():
            size = math.prod(shape) * STORAGE[source.dtype].itemsize
            if name in self._outputs or size == 0:
                continue
            strides, _ = dense_like(shape, (1,) * len(shape), 1)
            if getattr(source.tensor, "is_cuda", False):
                self._outputs[name] = Operand(source.tensor.new_empty_strided(shape, strides), source.dtype)
                self.on_gpu = True
            elif size > self._inline_bytes and not (self.like is not None and self.like.is_cuda):
                self._add_region_result(name, source.dtype, shape, strides)

    def _add_region_result(self, name: str, dtype: str, shape: Sizes, order: Sizes) -> None:
        """The result is the region's own memory, and holds it for as long as it lives."""
        stored = STORAGE[dtype]
        strides, byte_strides = dense_like(shape, order, stored.itemsize)
        size = math.prod(shape) * stored.itemsize
        array, region, offset = self._heap.allocate(size, shape, stored, byte_strides)
        result = self._outputs[name] = Operand(self._of_callers_kind(array, dtype), dtype)
        result.array = array
        result.place(region, shape, strides, offset)
        self._use(region)

    def _add_outputs(self, out: Mapping[str, Tensor]) -> None:
        if not isinstance(out, Mapping):
            raise BadArgument(f"out: found a {type(out).__name__}, expected a dict of result names to arrays")
        for name, tensor in out.items():
            if tensor is None:
                continue
            output = self._output_of(f"out.{name}", tensor)
            logits = self._inputs.get("logits") if name == "grad" else None
            on_logits = logits is not None and _same_view(output, logits)
            if output.array is None:
                self.on_gpu = True
                self.in_place |= on_logits
            else:
                self._check_host_output(name, output.array, logits if on_logits else None)
                if self._place_where_it_lies(output):
                    self.written_homes.append(output.home)
                    self.in_place |= on_logits
                elif output.array.nbytes > self._inline_bytes:
                    self._stage(output)
            self._outputs[name] = output

    @staticmethod
    def _output_of(name: str, tensor: Tensor) -> Operand:
        array: Array | None = None
        if isinstance(tensor, np.ndarray):
            array, dtype = _arguments.stored_numpy(tensor)
            if not tensor.flags.writeable:
                raise BadArgument(f"{name}: found a read-only array, expected one that can be written")
        elif (torch := loaded_torch()) and isinstance(tensor, torch.Tensor) and not tensor.is_neg():
            dtype = torch_names().get(tensor.dtype)
            if dtype and not tensor.is_cuda:
                array = _arguments.stored_torch(name, tensor, dtype)
            elif dtype and tensor.numel() == 0:
                array = np.empty(tensor.shape, STORAGE[dtype])
            if not tensor.is_inference() and hasattr(torch.autograd.graph, "increment_version"):
                torch.autograd.graph.increment_version(tensor)  # so that autograd notices the overwriting
        else:
            raise BadArgument(f"{name}: found a {type(tensor).__name__}, expected an array or a tensor")
        if dtype is None:
            raise BadArgument(f"{name}: found the type {tensor.dtype}, expected that of the result")
        output = Operand(tensor, dtype)
        output.array = array
        return output

    def _check_host_output(self, name: str, array: Array, exempt: Operand | None) -> None:
        """The daemon's rules, which it cannot apply to a copy."""
        if not array.flags.forc and overlaps_itself(array.shape, array.strides, array.itemsize):
            raise BadArgument(
                f"out.{name}: its strides make it overlap itself, expected a place for each value"
            )
        for prefix, operands in (("the input ", self._inputs), ("out.", self._outputs)):
            for other_name, other in operands.items():
                if other is not exempt and other.array is not None and np.shares_memory(array, other.array):
                    raise BadArgument(
                        f"out.{name}: overlaps {prefix}{other_name}, expected memory of its own"
                    )

    def _export(self, out: Mapping[str, Tensor]) -> None:
        exporter = self._exporter()
        overwritten = self._inputs["logits"] if self.in_place else None
        device = None
        for writes, operands in ((False, self._inputs), (True, self._outputs)):
            for name, operand in operands.items():
                if operand.array is not None:
                    continue
                if writes and name == "grad" and overwritten:
                    operand.home, operand.descriptor = overwritten.home, overwritten.descriptor
                else:
                    tensor, device = operand.tensor, operand.tensor.device
                    export = exporter.export(
                        tensor, reads=not writes, writes=writes or operand is overwritten
                    )
                    self._exports.append(export)
                    operand.place(export.allocation, tuple(tensor.shape), export.strides, export.offset)
                    self._use(export.allocation)
                if writes and name in out:
                    self.written_homes.append(operand.home)
        exporter.wait(device)

    # ---- Sending ----

    def encode(self, region_ids: Mapping[Any, int], shared: bool) -> dict[str, Any]:
        """The parameters for one connection. Unless host regions are `shared`, their tensors go as copies."""
        self._shared = shared
        if not self.homes:
            return self._parameters
        parameters = self._parameters.copy()
        for name, operand in self._inputs.items():
            if operand.home is None:
                continue
            if shared or operand.array is None:
                if operand.staged is not None and not self._filled:
                    operand.staged[...] = operand.array
                operand.descriptor["region"] = region_ids[operand.home]
                parameters[name] = operand.descriptor
            else:
                whole = np.broadcast_to(operand.array, operand.descriptor["shape"])
                parameters[name] = _inline(whole, operand.dtype)
        self._filled |= shared
        for name, operand in self._outputs.items():
            if operand.home is not None and (shared or operand.array is None):
                operand.descriptor["region"] = region_ids[operand.home]
                parameters.setdefault("out", {})[name] = operand.descriptor
        return parameters

    @property
    def spoils_its_input(self) -> bool:
        """As it was last encoded."""
        return self.in_place and (self._shared or self._inputs["logits"].array is None)

    @property
    def lends_memory(self) -> bool:
        return self.on_gpu or (self._shared and bool(self.homes))

    # ---- Results ----

    def release(self, succeeded: bool) -> None:
        """Only once the daemon has let go."""
        while self._exports:
            self._exports.pop().finish(succeeded)

    def decode(self, results: dict[str, Any]) -> dict[str, Any]:
        if not self._inputs:
            return results
        try:
            if self._outputs:
                self._check_outputs(results)
            for name, value in results.items():
                if name in self._outputs:
                    results[name] = self._deliver(self._outputs[name], value)
                elif type(value) is dict and "data" in value:
                    dtype = value["dtype"]
                    array: Array = np.ndarray(value["shape"], STORAGE[dtype], bytearray(value["data"]))
                    plain = self.like is None and dtype != "bf16"
                    results[name] = array if plain else self._of_callers_kind(array, dtype)
        except BadArgument:
            raise
        except (KeyError, TypeError, ValueError) as fault:
            raise BadReply(f"a result of {self.method} is no valid tensor ({fault!r})") from None
        return results

    def _of_callers_kind(self, array: Array, dtype: str) -> Tensor:
        if self.like is None:
            return as_numpy(array, dtype)
        tensor = as_torch(array, dtype)
        return tensor.to(self.like.device) if self.like.is_cuda else tensor

    def _check_outputs(self, results: dict[str, Any]) -> None:
        """All before any is written, so that an error leaves plain memory as it was."""
        for name, output in self._outputs.items():
            if name not in results:
                raise BadArgument(f"out.{name}: found no such result, expected one of {', '.join(results)}")
            dtype, shape, room = results[name]["dtype"], results[name]["shape"], list(output.tensor.shape)
            if dtype != output.dtype or len(shape) != len(room) or shape[1:] != room[1:]:
                raise BadArgument(f"out.{name}: found {output.dtype} {room}, expected {dtype} {shape}")
            if shape[:1] > room[:1]:
                raise TooLarge(f"out.{name}: has room for {room[0]} rows, and the result needs {shape[0]}")

    @staticmethod
    def _deliver(output: Operand, result: Descriptor) -> Tensor:
        rows = result["shape"][0]
        if "data" in result:
            output.array[:rows] = np.ndarray(result["shape"], STORAGE[output.dtype], result["data"])
        elif output.staged is not None:
            output.array[:rows] = output.staged[:rows]
        return output.tensor if rows == output.tensor.shape[0] else output.tensor[:rows]
