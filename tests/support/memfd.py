"""Sealed memory files. Through libc, as some Python builds lack os.memfd_create and the seal constants."""

import ctypes
import fcntl
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tests.support.tensors import Array

MFD_CLOEXEC = 1
MFD_ALLOW_SEALING = 2
F_ADD_SEALS = 1033
F_SEAL_SHRINK = 2
F_SEAL_GROW = 4

NAME = "kiln-test"

_libc = ctypes.CDLL(None, use_errno=True)


@contextmanager
def memfd(size: int, seals: int = F_SEAL_SHRINK) -> Iterator[int]:
    descriptor = _libc.memfd_create(NAME.encode(), MFD_CLOEXEC | MFD_ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "memfd_create failed")
    try:
        os.ftruncate(descriptor, size)
        fcntl.fcntl(descriptor, F_ADD_SEALS, seals)
        yield descriptor
    finally:
        os.close(descriptor)


def map_bytes(descriptor: int, size: int) -> Array:
    """The mapping lasts as long as any view of it."""
    return np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
