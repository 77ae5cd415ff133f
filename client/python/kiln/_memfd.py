"""Sealed memfds and their mappings, also on Python builds that lack os.memfd_create and its constants."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import mmap
import os
import weakref
from ctypes import c_int, c_long, c_size_t, c_void_p

MFD_CLOEXEC, MFD_ALLOW_SEALING = 1, 2
F_ADD_SEALS, F_SEAL_SHRINK, F_SEAL_WRITE = 1033, 2, 8
MAP_FIXED, MAP_NORESERVE = 0x10, 0x4000
MAP_FAILED = c_void_p(-1).value

# The module mmap cannot map at a given address, and keeps a descriptor for each mapping.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = (c_void_p, c_size_t, c_int, c_int, c_int, c_long)
_libc.mmap.restype = c_void_p
_libc.munmap.argtypes = (c_void_p, c_size_t)


def _last_error() -> OSError:
    number = ctypes.get_errno()
    return OSError(number, os.strerror(number))


def _create(flags: int) -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("kiln", flags)
    descriptor: int = _libc.memfd_create(b"kiln", flags)
    if descriptor < 0:
        raise _last_error()
    return descriptor


def sealed_memfd(size: int) -> int:
    descriptor = _create(MFD_CLOEXEC | MFD_ALLOW_SEALING)
    try:
        os.ftruncate(descriptor, size)
        fcntl.fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def is_mapped_for_writing(descriptor: int) -> bool:
    """Whether any process maps the file for writing. If none does, the file is sealed against that."""
    try:
        fcntl.fcntl(descriptor, F_ADD_SEALS, F_SEAL_WRITE)
    except OSError as failure:
        if failure.errno != errno.EBUSY:
            raise
        return True
    return False


def map_file(descriptor: int, size: int, sharing: int, over: int | None = None, offset: int = 0) -> int:
    """Maps a file at a new address, or in place of what is mapped at `over`."""
    flags = sharing if over is None else sharing | MAP_FIXED
    address: int = _libc.mmap(over, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, descriptor, offset)
    if address == MAP_FAILED:
        raise _last_error()
    return address


def free_pages(address: int, size: int) -> None:
    """Frees the pages of the file that is mapped there. A failure only costs memory."""
    _libc.madvise(c_void_p(address), c_size_t(size), mmap.MADV_REMOVE)


class Mapping:
    """Owns a range of addresses, whatever is later mapped over them."""

    def __init__(self, descriptor: int, size: int) -> None:
        self.address = map_file(descriptor, size, mmap.MAP_SHARED)
        self.unmap = weakref.finalize(self, _libc.munmap, self.address, size)
        self.unmap.atexit = False
