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
from kiln._layout import size_class
from kiln._memfd import Mapping, free_pages
from kiln._region import Block, Region, whole_pages
from kiln.errors import OutOfMemory

MIN_REGION_BYTES = 16 << 20
# A result that is not copied out keeps a whole region. These bound the regions that a program's results take.
MIN_UNCOPIED_BYTES = 256 << 10
MAX_UNCOPIED_RESULTS = 32

# One lock serves all heaps. It is held across fork, so that a child inherits no result that is still shared.
_lock = threading.RLock()


class _Base:
    """The base of an array and of all its views."""

    __slots__ = ("__array_interface__", "__weakref__", "mapping")
    __array_interface__: dict[str, Any]
    mapping: Mapping


class Heap:
    def __init__(self, idle_bytes: int) -> None:
        self._idle_bytes = idle_bytes
        self.regions: tuple[Region, ...] = ()
        self._lent: dict[weakref.ref[_Base], tuple[Region, int]] = {}
        self._results: set[weakref.ref[_Base]] = set()
        self._children = Children()
        self._closed = False
        # The garbage collector may run at any point, so it only queues a dead array here, from C code.
        self.unreferenced: deque[weakref.ref[_Base]] = deque()
        with _lock:
            _heaps.add(self)

    def region_holding(self, address: int) -> Region | None:
        for region in self.regions:
            offset = address - region.start
            if 0 <= offset < region.size and not (region.remapped and region.has_remapped(offset)):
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
        """Returns an array, its region and its offset. A result is copied out unless that `holds_result`."""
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
        largest = max(4 * block.size, MIN_REGION_BYTES)
        for region in self.regions:
            if region.size > largest or region.retired or (region.blocks and (alone or region.holds_result)):
                continue
            if (offset := region.take(block)) is not None:
                region.holds_result = alone
                return region, offset
        region = Region(max(size_class(whole_pages(block.size)), MIN_REGION_BYTES))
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
        if block.forks_before == forks:
            del region.blocks[start]
            region.give_back(start, block)
        else:
            region.withheld.append((start, block, range(block.forks_before, forks)))
            del region.blocks[start]
            self._children.forget_gone()
            self._release_withheld(region)

    def _release_withheld(self, region: Region) -> None:
        for entry in [entry for entry in region.withheld if not self._children.any_of(entry[2])]:
            region.withheld.remove(entry)
            region.give_back(*entry[:2])

    def _trim(self) -> None:
        budget = self._idle_bytes
        for region in reversed(self.regions):
            if region.blocks:
                continue
            if region.size <= budget and not region.retired and not region.withheld:
                budget -= region.size
            else:
                self._drop(region)

    def _drop(self, region: Region) -> None:
        self.regions = tuple(other for other in self.regions if other is not region)
        region.alive = False

    # ---- Revoking the daemon's access ----

    def revoke(self, region: Region, offset: int, output: Array) -> bool:
        """Remaps `output` to pages that the daemon cannot write. Returns False if that cannot be done."""
        with suppress(OutOfMemory, MemoryError, OSError), _lock:
            if not region.has_remapped(offset):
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
        return region.always_shared or self._children.any_of(
            range(region.blocks[start].forks_before, self._children.forks)
        )

    def _move_out(self, region: Region, start: int) -> None:
        moved = region.move_out(start)
        for reference in [reference for reference, place in self._lent.items() if place == (region, start)]:
            self._lent[reference] = (moved, 0)
            self.regions += (moved,)
            del region.blocks[start]
        self._trim()

    @staticmethod
    def is_remapped(region: Region, offset: int) -> bool:
        """Whether the block was remapped, so that its addresses do not show all of the daemon's writes."""
        with _lock:
            return bool(region.remapped) and region.has_remapped(offset)

    # ---- Forking and closing ----

    def _make_results_private(self) -> None:
        """Makes results copy-on-write, so that parent and child share their pages until one writes."""
        self.collect()
        for reference in self._results & self._lent.keys():
            region, start = self._lent[reference]
            if not region.remapped:
                region.make_private(start)
            self._drop(region)
            del self._lent[reference]
            end = region.remapped[0].stop
            free_pages(region.start + end, region.size - end)

    def before_fork(self) -> None:
        children = self._children
        self._make_results_private()
        children.forget_gone()
        for region in self.regions:
            self._release_withheld(region)
        fork_counts = {block.forks_before for region in self.regions for block in region.blocks.values()}
        try:
            if fork_counts:
                children.before_fork(inherits_more=children.forks in fork_counts)
        except OSError:
            # Nothing will tell when this child has gone.
            for region in self.regions:
                if region.blocks:
                    region.retired = region.always_shared = True

    def after_fork(self, in_child: bool) -> None:
        self._children.after_fork(in_child)
        if in_child:
            for region in self.regions:
                region.retired = region.always_shared = True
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
# The lock is registered last, so that it is taken before the hooks above run, and released after them.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
