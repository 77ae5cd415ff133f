"""Sealed memfds, also on Python builds that lack os.memfd_create and the seal constants."""

from __future__ import annotations

import ctypes
import fcntl
import os

MFD_CLOEXEC, MFD_ALLOW_SEALING = 1, 2
F_ADD_SEALS, F_SEAL_SHRINK = 1033, 2


def _create(flags: int) -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("kiln", flags)
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"kiln", flags)
    if descriptor < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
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
