"""Keeps the reference's slow answers in the build folder, so that a second run need not wait for them."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tests.support import reference, tensors
from tests.support.settings import BUILD
from tests.support.tensors import Request, Result


def reference_answer(request: Request) -> Result:
    path = BUILD / f"reference-{_fingerprint(request)}.npz"
    with suppress(OSError), np.load(path) as stored:
        return dict(stored)
    result: dict[str, Any] = reference.nms(request)
    unfinished = path.with_suffix(f".{os.getpid()}.npz")
    with suppress(OSError):
        np.savez(unfinished, **result)
        unfinished.replace(path)
    return result


def _fingerprint(request: Request) -> str:
    """A hash of everything that the answer depends on, the reference's own code included."""
    digest = hashlib.sha256(np.__version__.encode())
    for module in (reference, tensors):
        digest.update(Path(str(module.__file__)).read_bytes())
    for name, value in sorted(request.items()):
        array = np.asarray(value)
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:32]
