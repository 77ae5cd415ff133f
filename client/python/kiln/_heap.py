"""Allocates arrays in host regions, and decides what a forked child and the daemon may see of them.

A block is free once nothing refers to it, so whoever may still need its bytes has only to keep it. Each
change is ordered so that a KeyboardInterrupt can leak a block, but never hand one out twice.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from kiln._children import Children
from kiln._dtypes import Array
from kiln._memfd import Mapping, free_pages
from kiln._region import Block, Region, whole_pages
from kiln.errors import OutOfMemory

SMALLEST_REGION = 16 << 20
# A result that is not copied out keeps a whole region. These bound the regions that a program's results take.
MIN_UNCOPIED_BYTES = 256 << 10
MAX_UNCOPIED_RESULTS = 32

# One for all heaps, and held across fork, so that a child inherits no result that is still shared.
_lock = threading.RLock()


class _Base:
    """The base of an array and of all its views."""

    __slots__ = ("__array_interface__", "__weakref__", "mapping")
    __array_interface__: dict[str, Any]
    mapping: Mapping


def _region_size(need: int) -> int:
    """Rounds up by at most a quarter, so that shapes that vary a little share a region."""
    step = 1 << max(need.bit_length() - 3, 0)
    return max(-(-need // step) * step, SMALLEST_REGION)


class Heap:
    def __init__(self, idle_bytes: int) -> None:
        self._idle_bytes = idle_bytes
        self.regions: tuple[Region, ...] = ()
        self._lent: dict[weakref.ref[_Base], tuple[Region, int]] = {}
        self._results: set[weakref.ref[_Base]] = set()
        self._children = Children()
        self._closed = False
        # The collector may run anywhere, so it only leaves word here, and runs no Python code to do so.
        self.unreferenced: deque[weakref.ref[_Base]] = deque()
        with _lock:
            _heaps.add(self)

    def region_holding(self, address: int) -> Region | None:
        for region in self.regions:
            offset = address - region.start
            if 0 <= offset < region.size and not (region.vacated and region.has_vacated(offset)):
                return region
        return None

    def allocate(
        self,
        size: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        byte_strides: tuple[int, ...] | None,
        for_result: bool = False,
    ) -> tuple[Array, Region, int]:
        """A result has to be copied out unless its region `holds_result`."""
        base = _Base()
        with _lock:
            if self.unreferenced:
                self.collect()
            uncopied = (
                for_result
                and size >= MIN_UNCOPIED_BYTES
                and len(self._results) < MAX_UNCOPIED_RESULTS
                and not self._closed
            )
            region, offset = self._take(Block(size, self._children.forks), uncopied)
            self._lent[(reference := weakref.ref(base, self.unreferenced.append))] = (region, offset)
            if uncopied:
                self._results.add(reference)
        base.mapping = region.mapping
        base.__array_interface__ = {
            "version": 3,
            "data": (region.start + offset, False),
            "typestr": dtype.str,
            "shape": shape,
            "strides": byte_strides,
        }
        return np.asarray(base), region, offset

    def _take(self, block: Block, alone: bool) -> tuple[Region, int]:
        # A small block that lives long must not keep a huge region.
        largest = max(4 * block.size, SMALLEST_REGION)
        for region in self.regions:
            if region.size > largest or region.retired or (region.blocks and (alone or region.holds_result)):
                continue
            if (offset := region.take(block)) is not None:
                region.holds_result = alone
                return region, offset
        region = Region(_region_size(whole_pages(block.size)))
        region.take(block)
        region.holds_result = alone
        self.regions += (region,)
        return region, 0

    def collect(self) -> None:
        with _lock:
            emptied = False
            while self.unreferenced:
                reference = self.unreferenced.popleft()
                self._results.discard(reference)
                if place := self._lent.pop(reference, None):
                    self._free(*place)
                    emptied |= not place[0].blocks
            if emptied:
                self._trim()

    def _free(self, region: Region, start: int) -> None:
        block, forks = region.blocks[start], self._children.forks
        if block.born == forks:
            del region.blocks[start]
            region.give_back(start, block)
        else:
            region.withheld.append((start, block, range(block.born, forks)))
            del region.blocks[start]
            self._children.forget_gone()
            self._release_withheld(region)

    def _release_withheld(self, region: Region) -> None:
        for entry in [entry for entry in region.withheld if not self._children.any_of(entry[2])]:
            region.withheld.remove(entry)
            region.give_back(*entry[:2])

    def _trim(self) -> None:
        allowance = self._idle_bytes
        for region in reversed(self.regions):
            if region.blocks:
                continue
            if region.size <= allowance and not region.retired and not region.withheld:
                allowance -= region.size
            else:
                self._drop(region)

    def _drop(self, region: Region) -> None:
        self.regions = tuple(other for other in self.regions if other is not region)
        region.alive = False

    # ---- Taking memory back from the daemon ----

    def take_back(self, region: Region, offset: int, output: Array) -> bool:
        """Puts other pages under `output` than those that the daemon has. False if that cannot be done."""
        with suppress(OutOfMemory, MemoryError, OSError), _lock:
            if not region.has_vacated(offset):
                start = max(start for start in region.blocks if start <= offset)
                if self._is_shared_by_fork(region, start):
                    return False
                # Another thread may be writing the rest of the array, and a copy would lose that.
                is_alone = output.nbytes == region.blocks[start].size or threading.active_count() == 1
                if is_alone and not region.holds_result:
                    self._move_out(region, start)
                    return True
                region.make_private(start)
            output[...] = output.copy()  # a private page leaves the file when it is written
            return True
        return False

    def _is_shared_by_fork(self, region: Region, start: int) -> bool:
        self._children.forget_gone()
        return region.shared_for_good or self._children.any_of(
            range(region.blocks[start].born, self._children.forks)
        )

    def _move_out(self, region: Region, start: int) -> None:
        moved = region.move_out(start)
        for reference in [reference for reference, place in self._lent.items() if place == (region, start)]:
            self._lent[reference] = (moved, 0)
            self.regions += (moved,)
            del region.blocks[start]
        self._trim()

    @staticmethod
    def is_stranded(region: Region, offset: int) -> bool:
        """Whether what the daemon has written there is not, or not all, at the block's addresses."""
        with _lock:
            return bool(region.vacated) and region.has_vacated(offset)

    # ---- Fork, and the end ----

    def _make_results_private(self) -> None:
        """Copies nothing: parent and child go on reading the same pages until one of them writes."""
        self.collect()
        for reference in self._results & self._lent.keys():
            region, start = self._lent[reference]
            if not region.vacated:
                region.make_private(start)
            self._drop(region)
            del self._lent[reference]
            end = region.vacated[0].stop
            free_pages(region.start + end, region.size - end)

    def before_fork(self) -> None:
        children = self._children
        self._make_results_private()
        children.forget_gone()
        for region in self.regions:
            self._release_withheld(region)
        births = {block.born for region in self.regions for block in region.blocks.values()}
        try:
            if births:
                children.before_fork(inherits_more=children.forks in births)
        except OSError:
            # Nothing will tell when this child has gone.
            for region in self.regions:
                if region.blocks:
                    region.retired = region.shared_for_good = True

    def after_fork(self, in_child: bool) -> None:
        self._children.after_fork(in_child)
        if in_child:
            for region in self.regions:
                region.retired = region.shared_for_good = True
            self._trim()

    def close(self) -> None:
        """Arrays that are still in use keep their own mappings."""
        with _lock:
            self._closed = True
            self._make_results_private()
            self._children.forget_gone()
            self.regions, self._lent = (), {}


_heaps: weakref.WeakSet[Heap] = weakref.WeakSet()


def _before_fork() -> None:
    for heap in list(_heaps):
        heap.before_fork()


def _after_fork(in_child: bool) -> None:
    for heap in list(_heaps):
        heap.after_fork(in_child)


os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _after_fork(False), after_in_child=lambda: _after_fork(True)
)
# Registered later, so it is taken before those run and released after.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
