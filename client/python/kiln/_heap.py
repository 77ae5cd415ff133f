"""Allocates arrays in host regions.

A block is free once nothing refers to it, so whoever may still need its bytes has only to keep it. Each
change is ordered so that a KeyboardInterrupt can leak a block, but never hand one out twice.
"""

from __future__ import annotations

import bisect
import mmap
import os
import threading
import weakref
from collections import deque
from typing import Any

import numpy as np

from kiln._dtypes import Array
from kiln._memfd import sealed_memfd
from kiln.errors import OutOfMemory

ALIGNMENT = 256
SMALLEST_REGION = 16 << 20


class Region:
    def __init__(self, size: int) -> None:
        try:
            self.descriptor = sealed_memfd(size)
            weakref.finalize(self, os.close, self.descriptor).atexit = False
            self._memory = mmap.mmap(self.descriptor, size)
        except (OSError, OverflowError) as failure:
            raise OutOfMemory(f"no region of {size} bytes could be made: {failure}") from None
        self.size = size
        self.start: int = np.frombuffer(self._memory, np.uint8).ctypes.data
        self.end = self.start + size
        self.gaps = [(0, size)]
        self.blocks = 0
        self.retired = False  # another process can see it, so it gives out no more blocks
        self.alive = True

    def take(self, size: int) -> int | None:
        for index, (start, end) in enumerate(self.gaps):
            if end - start >= size:
                self.blocks += 1
                self.gaps[index : index + 1] = [(start + size, end)] if end - start > size else []
                return start
        return None

    def give_back(self, start: int, end: int) -> None:
        gaps = self.gaps
        first = last = bisect.bisect(gaps, (start, end))
        if last < len(gaps) and gaps[last][0] == end:
            end = gaps[last][1]
            last += 1
        if first > 0 and gaps[first - 1][1] == start:
            first -= 1
            start = gaps[first][0]
        gaps[first:last] = [(start, end)]
        self.blocks -= 1


class _Block:
    """The base of an array and of all its views."""

    __slots__ = ("__array_interface__", "__weakref__", "region")
    __array_interface__: dict[str, Any]
    region: Region


def _region_size(need: int) -> int:
    """Rounds up by at most a quarter, so that shapes that vary a little share a region."""
    step = 1 << max(need.bit_length() - 3, 0)
    return max(-(-need // step) * step, SMALLEST_REGION)


class Heap:
    def __init__(self, idle_bytes: int) -> None:
        self._idle_bytes = idle_bytes
        self._lock = threading.RLock()
        self.regions: tuple[Region, ...] = ()
        self._lent: dict[weakref.ref[_Block], tuple[Region, int, int]] = {}
        # The collector may run anywhere, so it only leaves word here, and runs no Python code to do so.
        self.unreferenced: deque[weakref.ref[_Block]] = deque()

    def region_holding(self, address: int) -> Region | None:
        for region in self.regions:
            if region.start <= address < region.end:
                return region
        return None

    def allocate(
        self, size: int, shape: tuple[int, ...], dtype: np.dtype[Any], byte_strides: tuple[int, ...] | None
    ) -> tuple[Array, Region, int]:
        size = (size + ALIGNMENT) & -ALIGNMENT
        block = _Block()
        with self._lock:
            if self.unreferenced:
                self.collect()
            region, offset = self._take(size)
            self._lent[weakref.ref(block, self.unreferenced.append)] = (region, offset, offset + size)
        block.region = region
        block.__array_interface__ = {
            "version": 3,
            "data": (region.start + offset, False),
            "typestr": dtype.str,
            "shape": shape,
            "strides": byte_strides,
        }
        return np.asarray(block), region, offset

    def _take(self, size: int) -> tuple[Region, int]:
        # A small block that lives long must not keep a huge region.
        largest = max(4 * size, SMALLEST_REGION)
        for region in self.regions:
            if region.size <= largest and not region.retired and (offset := region.take(size)) is not None:
                return region, offset
        region = Region(_region_size(size))
        region.take(size)
        self.regions += (region,)
        return region, 0

    def collect(self) -> None:
        with self._lock:
            emptied = False
            while self.unreferenced:
                region, start, end = self._lent.pop(self.unreferenced.popleft())
                region.give_back(start, end)
                emptied |= region.blocks == 0
            if emptied:
                self._trim()

    def _trim(self) -> None:
        allowance = self._idle_bytes
        for region in reversed(self.regions):
            if region.blocks:
                continue
            if region.size <= allowance and not region.retired:
                allowance -= region.size
            else:
                self.regions = tuple(other for other in self.regions if other is not region)
                region.alive = False

    def before_fork(self) -> None:
        """The child inherits live arrays, and must not see them reused."""
        with self._lock:
            self.collect()
            for region in self.regions:
                region.retired |= region.blocks > 0

    def after_fork_in_child(self) -> None:
        self._lock = threading.RLock()
        for region in self.regions:
            region.retired = True
        self._trim()

    def close(self) -> None:
        """Arrays that are still in use keep their own regions."""
        with self._lock:
            self.regions, self._lent = (), {}
            self.unreferenced = deque()
