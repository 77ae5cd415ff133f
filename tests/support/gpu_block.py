"""GPU memory for tests, which lay tensors out in a copy on the host and never hold a device pointer."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.support.arena import Arena
from tests.support.tensors import Array, Request

UNWRITTEN = 0xA5


@dataclass(frozen=True)
class Allocation:
    handle: bytes
    device: bytes
    base: int

    @property
    def parameters(self) -> Request:
        """The parameters of region.map_cuda."""
        return {"handle": self.handle, "device": self.device}


class GpuBlock(Arena):
    """`write` and `read` move the whole allocation from and to an array, and are done when they return."""

    def __init__(
        self, allocation: Allocation, size: int, write: Callable[[Array], None], read: Callable[[Array], None]
    ) -> None:
        super().__init__(np.full(size, UNWRITTEN, np.uint8))
        self.allocation = allocation
        self._write = write
        self._read = read
        self.upload()

    def place(self, request: Request) -> Request:
        placed = super().place(request)
        self.upload()
        return placed

    def upload(self) -> None:
        self._write(self.memory)

    def download(self) -> None:
        self._read(self.memory)
