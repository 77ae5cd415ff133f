"""Lays tensors out in a block of shared memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tests.support.tensors import Array, Request, Result, address, storage

ALIGNMENT = 256


def bytes_for(*groups: Request) -> int:
    """Enough room for the arrays among the values of `groups`."""
    arrays = [value for group in groups for value in group.values() if isinstance(value, np.ndarray)]
    return sum(storage(array).size + ALIGNMENT for array in arrays) + ALIGNMENT


class Arena:
    def __init__(self, memory: Array) -> None:
        self.memory = memory
        self._used = 0

    def offset_of(self, array: Array) -> int | None:
        offset = address(array) - address(self.memory)
        return offset if 0 <= offset < self.memory.size else None

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        return np.ndarray(shape, dtype, self.memory, self._take(math.prod(shape) * dtype.itemsize))

    def outputs_like(self, result: Result) -> Result:
        return {name: self.empty(array.shape, array.dtype) for name, array in result.items()}

    def place(self, request: Request) -> Request:
        """Moves a request's arrays here. Strides stay, and views of one array still share their memory."""
        placed = dict(request)
        copies: dict[int, int] = {}
        for name, array in request.items():
            if not isinstance(array, np.ndarray) or array.size == 0:
                continue
            source = storage(array)
            origin = address(source)
            if origin not in copies:
                copies[origin] = start = self._take(source.size)
                self.memory[start : start + source.size] = source
            offset = copies[origin] + address(array) - origin
            placed[name] = np.ndarray(array.shape, array.dtype, self.memory, offset, array.strides)
        return placed

    def _take(self, size: int) -> int:
        start = self._used
        if start + size > self.memory.size:
            raise MemoryError(f"{size} bytes at {start} do not fit an arena of {self.memory.size}")
        self._used += (size // ALIGNMENT + 1) * ALIGNMENT
        return start
