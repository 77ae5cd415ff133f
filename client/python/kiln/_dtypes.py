"""The protocol's element types, in NumPy and in torch."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kiln.errors import Unsupported

Array = NDArray[Any]
Tensor = Any  # a NumPy array or a torch tensor
PLAIN: frozenset[type] = frozenset((bool, int, float, str, bytes, type(None)))  # these need no conversion

# NumPy has no bf16, so its bits are carried as integers.
STORAGE: dict[str, np.dtype[Any]] = {
    "f16": np.dtype("<f2"),
    "bf16": np.dtype("<i2"),
    "f32": np.dtype("<f4"),
    "f64": np.dtype("<f8"),
    "i32": np.dtype("<i4"),
    "i64": np.dtype("<i8"),
    "u8": np.dtype("u1"),
}
INDEX_TYPES = frozenset(("i32", "i64"))
INTEGER_TYPES = INDEX_TYPES | {"u8"}
NUMPY_NAMES = {dtype: name for name, dtype in STORAGE.items() if name != "bf16"}


def loaded_torch() -> Any:
    """Returns torch if the program has imported it, as it has if it holds a tensor, or else None."""
    return sys.modules.get("torch")


@functools.cache
def torch_names() -> dict[Any, str]:
    torch = loaded_torch()
    return {
        torch.float16: "f16",
        torch.bfloat16: "bf16",
        torch.float32: "f32",
        torch.float64: "f64",
        torch.int32: "i32",
        torch.int64: "i64",
        torch.uint8: "u8",
    }


@functools.cache
def torch_dtype(name: str) -> Any:
    return next(dtype for dtype, own in torch_names().items() if own == name)


def as_numpy(stored: Array, dtype: str) -> Array:
    if dtype != "bf16":
        return stored
    try:
        import ml_dtypes
    except ImportError:
        raise Unsupported("a NumPy array of bf16 needs the package ml_dtypes") from None
    array: Array = stored.view(ml_dtypes.bfloat16)
    return array


def as_torch(stored: Array, dtype: str) -> Tensor:
    torch = loaded_torch()
    tensor = torch.from_numpy(stored)
    return tensor.view(torch.bfloat16) if dtype == "bf16" else tensor
