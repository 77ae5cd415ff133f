"""A memfd that the daemon maps, and the blocks that it is divided into."""

from __future__ import annotations

import bisect
import ctypes
import errno
import mmap
import os
import weakref
from typing import NamedTuple

from kiln._memfd import MAP_NORESERVE, Mapping, map_file, sealed_memfd
from kiln.errors import OutOfMemory


def whole_pages(size: int) -> int:
    return max(-(-size // mmap.PAGESIZE), 1) * mmap.PAGESIZE


class Block(NamedTuple):
    """An array's part of a region. It shares no page with another, so that its pages can be replaced."""

    size: int
    forks_before: int  # the heap's count of forks when the block was allocated


class Region:
    def __init__(self, size: int) -> None:
        try:
            self.descriptor = sealed_memfd(size)
            weakref.finalize(self, os.close, self.descriptor).atexit = False
            self.mapping = Mapping(self.descriptor, size)
        except (OSError, OverflowError) as failure:
            raise OutOfMemory(f"no region of {size} bytes could be made: {failure}") from None
        self.size = size
        self.start = self.mapping.address
        self.gaps = [(0, size)]
        self.blocks: dict[int, Block] = {}  # by offset
        # These blocks are free in this process, but in use by the children of a range of forks.
        self.withheld: list[tuple[int, Block, range]] = []
        self.remapped: list[range] = []  # offsets whose addresses lead to other pages than the file's
        self.holds_result = False  # a large result has the region to itself
        self.always_shared = False  # shared with a process whose exit cannot be seen, such as the parent
        self.retired = False  # gives out no more blocks, since another process may still write the free ones
        self.alive = True

    def take(self, block: Block) -> int | None:
        size = whole_pages(block.size)
        for index, (start, end) in enumerate(self.gaps):
            if end - start >= size:
                self.blocks[start] = block
                self.gaps[index : index + 1] = [(start + size, end)] if end - start > size else []
                return start
        return None

    def give_back(self, start: int, block: Block) -> None:
        gaps, end = self.gaps, start + whole_pages(block.size)
        first = last = bisect.bisect(gaps, (start, end))
        if last < len(gaps) and gaps[last][0] == end:
            end = gaps[last][1]
            last += 1
        if first > 0 and gaps[first - 1][1] == start:
            first -= 1
            start = gaps[first][0]
        gaps[first:last] = [(start, end)]

    def has_remapped(self, offset: int) -> bool:
        return any(offset in offsets for offsets in self.remapped)

    def make_private(self, start: int) -> None:
        """Makes a block copy-on-write, in one step, so that no thread's write is lost.

        A page that has not been written since still shows the file, which must therefore not be reused.
        """
        size, self.retired = whole_pages(self.blocks[start].size), True
        # Without NORESERVE, Linux refuses a block that is larger than memory, even if it is all holes.
        map_file(self.descriptor, size, mmap.MAP_PRIVATE | MAP_NORESERVE, self.start + start, start)
        self.remapped.append(range(start, start + size))

    def move_out(self, start: int) -> Region:
        """Gives a block a region of its own at the same address. Nothing else may write it during this."""
        block = self.blocks[start]
        moved, self.retired = Region(whole_pages(block.size)), True
        self._copy_data(start, start + moved.size, moved.start)
        map_file(moved.descriptor, moved.size, mmap.MAP_SHARED, self.start + start)
        self.remapped.append(range(start, start + moved.size))
        moved.mapping, moved.start, moved.retired = self.mapping, self.start + start, True
        moved.take(block)
        return moved

    def _copy_data(self, start: int, end: int, target: int) -> None:
        """Skips the holes, which reading would fill."""
        at = start
        try:
            while at < end and (at := os.lseek(self.descriptor, at, os.SEEK_DATA)) < end:
                hole = min(os.lseek(self.descriptor, at, os.SEEK_HOLE), end)
                ctypes.memmove(target + at - start, self.start + at, hole - at)
                at = hole
        except OSError as failure:
            if failure.errno != errno.ENXIO:  # no data follows
                raise
