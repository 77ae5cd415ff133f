"""Turns what a caller passes into types that the protocol has."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from kiln._dtypes import NUMPY_NAMES, STORAGE, Array, Tensor, loaded_torch, torch_names
from kiln.errors import BadArgument

INTEGERS = frozenset({"labels", "input_lengths", "label_lengths", "classes", "starts"})
# The tensor parameters, and the type that a list, or an array of a type that they refuse, is given.
FALLBACKS = {
    **dict.fromkeys(INTEGERS, "i64"),
    **dict.fromkeys(("boxes", "scores", "objectness", "score_threshold", "grad_scale"), "f32"),
    **dict.fromkeys(("logits", "am", "lm", "angles"), "f64"),
    **dict.fromkeys(("image", "sinogram", "x", "w", "bias", "dy"), "f32"),
}
PAIRS = frozenset({"stride", "padding", "dilation"})


def _wanted_type(name: str, dtype: str | None, is_integer: bool) -> str | None:
    """Floats never become labels: the daemon refuses them by name."""
    if name == "grad_scale":
        return "f32"
    return FALLBACKS.get(name, dtype or "i64") if is_integer and dtype is None else dtype


def _no_such_type(name: str, found: object) -> BadArgument:
    return BadArgument(f"{name}: found the type {found}, expected f16, bf16, f32, f64, i32 or i64")


def stored_numpy(array: Array) -> tuple[Array, str | None]:
    """The same memory, and its type's name if the protocol has one, in whatever byte order."""
    if array.dtype.name == "bfloat16":
        return array.view(STORAGE["bf16"]), "bf16"
    return array, NUMPY_NAMES.get(array.dtype.newbyteorder("<"))


def numpy_input(name: str, array: Array) -> tuple[Array, str]:
    dtype = NUMPY_NAMES.get(array.dtype)
    if dtype == "f32" or (dtype and dtype[0] == FALLBACKS.get(name, dtype)[0] and name != "grad_scale"):
        return array, dtype
    stored, dtype = stored_numpy(array)
    is_integer = array.dtype.kind in "iu"
    wanted = _wanted_type(name, None if is_integer else dtype, is_integer)
    if wanted is None or (dtype is None and not is_integer):
        raise _no_such_type(name, array.dtype)
    return (stored if wanted == "bf16" else array.astype(STORAGE[wanted])), wanted


def torch_input(name: str, tensor: Tensor) -> tuple[Tensor, str]:
    names = torch_names()
    dtype = names.get(tensor.dtype)
    if dtype == "f32" or (dtype and (dtype[0] == "i") == (name in INTEGERS) and name != "grad_scale"):
        return tensor, dtype
    is_integer = not (
        tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == loaded_torch().bool
    )
    wanted = _wanted_type(name, None if is_integer else dtype, is_integer)
    if wanted is None or (dtype is None and not is_integer):
        raise _no_such_type(name, tensor.dtype)
    return tensor.detach().to(next(kind for kind in names if names[kind] == wanted)), wanted


def stored_torch(name: str, tensor: Tensor, dtype: str) -> Array:
    if not tensor.is_cpu:
        raise BadArgument(f"{name}: found a tensor on {tensor.device}, expected one on the CPU or a CUDA GPU")
    if dtype == "bf16":
        tensor = tensor.detach().resolve_neg().view(loaded_torch().int16)
    array: Array = tensor.numpy(force=True)
    return array


def list_input(name: str, values: Sequence[Any]) -> Array:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as failure:
        raise BadArgument(f"{name}: found a list that is no array ({failure})") from None
    fallback = FALLBACKS[name]
    if array.size == 0 or (array.dtype.kind == "f" and fallback != "i64"):
        return array.astype(STORAGE[fallback])
    return array


def pair_input(name: str, value: Any) -> int | list[int]:
    """Plain integers, since an array would otherwise travel as a tensor."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    try:
        return [*map(operator.index, plain)] if isinstance(plain, Sequence) else operator.index(plain)
    except TypeError:
        raise BadArgument(f"{name}: found {value!r}, expected an integer or two") from None


def padded_labels(transcripts: Sequence[Any]) -> tuple[list[list[Any]], list[int]]:
    """Transcripts of any lengths as rows of one length, and their own lengths."""
    try:
        rows = [row.tolist() if hasattr(row, "tolist") else list(row) for row in transcripts]
        lengths = [len(row) for row in rows]
    except TypeError:
        raise BadArgument("labels: found a flat list, expected a list of labels for each item") from None
    longest = max(lengths, default=0)
    return [row + [0] * (longest - len(row)) for row in rows], lengths
