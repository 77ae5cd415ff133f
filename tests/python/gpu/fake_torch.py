"""Host tensors that pose as the fake driver's GPU tensors."""

import ctypes
import functools
from contextlib import nullcontext
from typing import Any

import torch

from kiln._cuda.torch_runtime import TorchRuntime
from tests.python.gpu.fake_libcuda import MIB, Block, FakeLibcuda


class FakeRuntime(TorchRuntime):
    def __init__(self, cuda: FakeLibcuda) -> None:
        self.stream = 0
        self.cached: list[Block] = []
        self._cuda = cuda
        self.current_stream = lambda device: self.stream

    def empty_cache(self) -> None:
        while self.cached:
            self._cuda.blocks.remove(self.cached.pop())

    def copy_strided(
        self, tensor: Any, address: int, size: int, strides: Any, stream: int, *, back: bool
    ) -> None:
        copy = functools.partial(super().copy_strided, tensor, address, size, strides, stream, back=back)
        self._cuda.queue(tensor.get_device(), stream, copy)

    def _on_stream(self, stream: int, device: int) -> Any:
        return nullcontext()

    def _bytes_at(self, address: int, size: int, device: Any) -> Any:
        return torch.frombuffer((ctypes.c_uint8 * size).from_address(address), dtype=torch.uint8)


def floats_of(block: Block) -> Any:
    return torch.from_numpy(block.memory).view(torch.float32)


def on_gpu(view: Any, device: int = 0) -> Any:
    view.get_device = lambda: device
    return view


def posing_on_gpu(cuda: FakeLibcuda, values: Any) -> Any:
    """A copy that kiln.Client takes for a GPU tensor, as it does its views and what is made like it."""

    def empty_strided(like: Any, shape: Any, strides: Any, dtype: Any = None) -> Any:
        memory = floats_of(cuda.allocate(2 * MIB)).view(dtype or like.dtype)
        return memory.as_strided(shape, strides, 128).detach().as_subclass(kind)

    def torch_function(_: Any, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        cuda.run(0, 0)  # PyTorch's work follows the copies on its stream
        if function is torch.empty_like:
            return empty_strided(arguments[0], arguments[0].shape, arguments[0].stride())
        if function in (torch.Tensor.to, torch.Tensor.float, torch.Tensor.new_empty):
            made = function(arguments[0].as_subclass(torch.Tensor), *arguments[1:], **(options or {}))
            return posing_on_gpu(cuda, made)
        return torch.Tensor.__torch_function__.__func__(kind, function, (kind,), arguments, options)

    members = {
        "is_cuda": True,
        "get_device": lambda self: 0,
        "new_empty_strided": empty_strided,
        "__torch_function__": classmethod(torch_function),
    }
    kind = type("PosingTensor", (torch.Tensor,), members)
    return empty_strided(values, values.shape, values.stride()).copy_(values)
