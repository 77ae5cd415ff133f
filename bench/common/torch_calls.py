"""Calls of kiln on PyTorch's tensors, timed from C or through the Python package."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

import kiln
from bench.common.call_trips import CallTrip, ClientSteps, time_trips, trip_of
from bench.common.split import Split, split_time
from bench.common.timing import Timing, sampler_of
from kiln._dtypes import torch_names
from tests.support import libkiln
from tests.support.cuda_driver import driver
from tests.support.gpu_block import Allocation
from tests.support.settings import PATIENCE_S
from tests.support.tensors import DTYPES, Array

TYPE_NAMES = torch_names()
TORCH_TYPES = {name: dtype for dtype, name in TYPE_NAMES.items()}


@dataclass(frozen=True)
class Call:
    """Its tensors are dense. `reply` names any result, one f32 an item, that comes in the reply."""

    method: str
    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]
    reply: str | None = "loss"
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def items(self) -> int:
        return len(self.inputs["labels"]) if self.reply else 0


class Caller(ABC):
    """Makes `calls` in order, as one round. GPU tensors are used in place, and others move into regions."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._shared: dict[int, Any] = {}
        self.calls = [
            replace(call, inputs=self._share_all(call.inputs), outputs=self._share_all(call.outputs))
            for call in calls
        ]
        self.replies: list[Array] = []

    @abstractmethod
    def sample(self, count: int) -> Sequence[float]:
        """Raises unless the replies repeat bit for bit."""

    @abstractmethod
    def _share(self, tensor: Any) -> Any: ...

    def _note(self, replies: list[Array]) -> None:
        self.replies = self.replies or replies
        if [reply.tobytes() for reply in replies] != [reply.tobytes() for reply in self.replies]:
            raise AssertionError(f"the same request gave {self.replies}, and then {replies}")

    def _share_all(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        for tensor in tensors.values():
            if tensor.data_ptr() not in self._shared:
                self._shared[tensor.data_ptr()] = self._share(tensor)
        return {name: self._shared[tensor.data_ptr()] for name, tensor in tensors.items()}


class CallerInC(Caller):
    """`clean_up` releases the caller's regions. With no socket it is embedded, and each call waits."""

    def __init__(self, clean_up: ExitStack, socket_path: Path | None, calls: Sequence[Call]) -> None:
        self._clean_up, self._socket_path = clean_up, socket_path
        self._client = clean_up.enter_context(
            libkiln.Client(socket_path) if socket_path else libkiln.Client.embedded()
        )
        self._mapped: set[int] = set()
        super().__init__(calls)
        self._trips = [self._trip_of(call) for call in self.calls]

    def sample(self, count: int, steps: ClientSteps | None = None) -> Sequence[float]:
        times, replies = time_trips(self._trips, count, steps)
        for one_round in zip(*replies, strict=True):
            self._note(list(one_round))
        return times

    def split(self, usual: Timing) -> Split:
        assert self._socket_path
        return split_time(self._socket_path, lambda steps: partial(self.sample, steps=steps), usual)

    def _map(self, allocation: Allocation) -> None:
        region = self._client.map_handle(allocation.handle, allocation.device, allocation.base)
        self._clean_up.callback(libkiln.library().kiln_region_unmap, region, int(PATIENCE_S * 1000))

    def _share(self, tensor: Any) -> Any:
        if not self._socket_path:
            return tensor
        if not tensor.is_cuda:
            buffer = self._client.region(tensor.nbytes).empty(tensor.shape, DTYPES[TYPE_NAMES[tensor.dtype]])
            return torch.from_numpy(buffer).view(tensor.dtype).copy_(tensor)
        # PyTorch puts several tensors into one allocation.
        allocation = driver().allocation_holding(tensor.data_ptr())
        if allocation.base not in self._mapped:
            self._map(allocation)
            self._mapped.add(allocation.base)
        return tensor

    def _trip_of(self, call: Call) -> CallTrip:
        inputs = {name: _tensor_of(tensor) for name, tensor in call.inputs.items()}
        outputs = {name: _tensor_of(tensor) for name, tensor in call.outputs.items()}
        arguments: dict[str, libkiln.Tensor | float] = {**inputs, **call.settings}
        return trip_of(self._client, call.method, arguments, outputs, call.reply, call.items)


class CallerInPython(Caller):
    """`clean_up` releases the caller's regions."""

    def __init__(self, clean_up: ExitStack, socket_path: Path, calls: Sequence[Call]) -> None:
        self._client = clean_up.enter_context(kiln.Client(socket_path))
        self._is_on_gpu = any(tensor.is_cuda for tensor in calls[0].inputs.values())
        super().__init__(calls)

    def sample(self, count: int) -> Sequence[float]:
        return sampler_of(self._go_round, lambda got: self._note([own.cpu().numpy() for own in got]))(count)

    def _go_round(self) -> list[Any]:
        replies = []
        for call in self.calls:
            results = self._client.call(call.method, out=call.outputs, **call.inputs, **call.settings)
            if call.reply:
                replies.append(results[call.reply])
        if self._is_on_gpu:  # results are copied to the caller's tensors on its stream
            torch.cuda.synchronize()
        return replies

    def _share(self, tensor: Any) -> Any:
        return tensor if tensor.is_cuda else self._client.empty(tensor.shape, tensor.dtype).copy_(tensor)


def _tensor_of(tensor: Any) -> libkiln.Tensor:
    dtype = list(DTYPES).index(TYPE_NAMES[tensor.dtype])
    described = libkiln.Tensor(dtype=dtype, rank=tensor.dim(), data=tensor.data_ptr())
    described.shape[: tensor.dim()] = list(tensor.shape)
    described.strides[: tensor.dim()], described.strided = tensor.stride(), not tensor.is_contiguous()
    return described


def poison_outputs(calls: Sequence[Call]) -> None:
    """Fills the outputs with NaN or -1, so that an earlier call's answer cannot pass for the next one's."""
    for call in calls:
        for tensor in call.outputs.values():
            tensor.fill_(math.nan if tensor.is_floating_point() else -1 if tensor.is_signed() else 255)
