"""Turns what a caller passes into types that the protocol has."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kiln._dtypes import NUMPY_NAMES, STORAGE, Array, Tensor, loaded_torch, torch_names
from kiln.errors import BadArgument, BadType

LOSS_INTEGERS = ("labels", "input_lengths", "label_lengths", "starts")
INTEGERS = frozenset({*LOSS_INTEGERS, "classes"})
# The tensor parameters, and the type that integers and bools are given if it holds them.
FALLBACKS = {
    **dict.fromkeys(INTEGERS, "i64"),
    **dict.fromkeys(("boxes", "scores", "objectness", "score_threshold", "grad_scale"), "f32"),
    **dict.fromkeys(("logits", "am", "lm", "angles"), "f64"),
    **dict.fromkeys(("image", "sinogram", "x", "w", "bias", "dy"), "f32"),
}
PAIRS = frozenset({"stride", "padding", "dilation"})

# Each type holds every integer up to these. Boxes need two more bits, for corners such as cx + w / 2.
MAX_F32_INTEGER, MAX_F32_COORDINATE, MAX_F64_INTEGER = 2**24, 2**22, 2**53


def _type_for_integers(name: str, largest: float) -> str:
    """`largest` is their greatest magnitude."""
    wanted = FALLBACKS.get(name, "i64")
    limit = MAX_F32_COORDINATE if name == "boxes" else MAX_F32_INTEGER
    return "f64" if wanted == "f32" and largest > limit else wanted


def _refuse_rounded(name: str, numbers: Iterable[Any]) -> None:
    for number in numbers:
        if isinstance(number, (int, np.integer)) and float(number) != int(number):
            raise BadArgument(
                f"{name}: found {number}, which float64 would round; to allow that, convert it to floats"
            )


def _integers_as_needed(name: str, array: Array) -> tuple[Array, str]:
    if array.dtype.itemsize <= 2 or array.size == 0 or (name in INTEGERS and array.dtype.kind == "i"):
        largest = 0
    else:
        largest = max(int(array.max()), -int(array.min()))
    wanted = _type_for_integers(name, largest)
    if wanted == "i64" and array.dtype.kind == "u" and largest >= 2**63:
        raise BadArgument(f"{name}: found {largest}, expected integers that int64 holds")
    if wanted == "f64" and largest > MAX_F64_INTEGER:
        _refuse_rounded(name, array.flat)
    return array.astype(STORAGE[wanted]), wanted


def _no_such_type(name: str, found: object) -> BadType:
    return BadType(f"{name}: found the type {found}, expected f16, bf16, f32, f64, integers or bools")


def stored_numpy(array: Array) -> tuple[Array, str | None]:
    """The same memory, and its type's name if the protocol has one, in whatever byte order."""
    if array.dtype.name == "bfloat16":
        return array.view(STORAGE["bf16"]), "bf16"
    return array, NUMPY_NAMES.get(array.dtype.newbyteorder("<"))


def _is_taken(name: str, dtype: str) -> bool:
    """Floats that `whole_input` has not made integers are the daemon's to take or refuse."""
    if dtype[0] == "i":
        return FALLBACKS.get(name, "i64") == "i64"
    return name != "grad_scale" or dtype in ("f32", "f64")


def numpy_input(name: str, array: Array) -> tuple[Array, str]:
    dtype = NUMPY_NAMES.get(array.dtype)
    if dtype == "f32" or (dtype and _is_taken(name, dtype)):
        return array, dtype
    if array.dtype.kind in "biu":
        return _integers_as_needed(name, array)
    stored, dtype = stored_numpy(array)
    if dtype is None:
        raise _no_such_type(name, array.dtype)
    wanted = dtype if _is_taken(name, dtype) else "f32"
    return (stored if wanted == "bf16" else array.astype(STORAGE[wanted])), wanted


def torch_input(name: str, tensor: Tensor) -> tuple[Tensor, str]:
    names = torch_names()
    dtype = names.get(tensor.dtype)
    if dtype == "f32" or (dtype and _is_taken(name, dtype)):
        return tensor, dtype
    if tensor.is_quantized or tensor.is_complex() or (tensor.is_floating_point() and dtype is None):
        raise _no_such_type(name, tensor.dtype)
    wanted = "f32" if tensor.is_floating_point() else _type_for_torch_integers(name, tensor)
    return tensor.detach().to(next(kind for kind in names if names[kind] == wanted)), wanted


def _type_for_torch_integers(name: str, tensor: Tensor) -> str:
    if tensor.element_size() <= 2 or tensor.numel() == 0 or tensor.is_meta:
        return _type_for_integers(name, 0)
    largest = tensor.double().abs_().max().item()  # torch has no maximum of its wide unsigned types
    if largest < MAX_F64_INTEGER:
        return _type_for_integers(name, largest)
    return _integers_as_needed(name, tensor.numpy(force=True))[1]


def stored_torch(name: str, tensor: Tensor, dtype: str) -> Array:
    if not tensor.is_cpu:
        raise BadArgument(f"{name}: found a tensor on {tensor.device}, expected one on the CPU or a CUDA GPU")
    try:
        if dtype == "bf16":
            tensor = tensor.detach().resolve_neg().view(loaded_torch().int16)
        array: Array = tensor.numpy(force=True)
    except (TypeError, RuntimeError) as failure:
        raise BadType(f"{name}: found a tensor that is not dense, expected one that is ({failure})") from None
    return array


def list_input(name: str, values: Sequence[Any]) -> Array:
    """Python's floats become float64, and so keep their digits."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as failure:
        raise BadArgument(f"{name}: found a list that is no array ({failure})") from None
    if array.size == 0:
        return array.astype(STORAGE[FALLBACKS[name]])
    if array.dtype == np.float64 and (np.abs(array) >= MAX_F64_INTEGER).any():  # integers among floats
        _refuse_rounded(name, np.asarray(values, object).flat)
    return array


def _converted(name: str, value: Any) -> tuple[Tensor, str]:
    """A tensor parameter of any kind as a request would send it, and its type."""
    torch = loaded_torch()
    if torch and isinstance(value, torch.Tensor):
        return torch_input(name, value)
    return numpy_input(name, value if isinstance(value, np.ndarray) else list_input(name, value))


def has_integers(value: Any) -> bool:
    """Whether it is an array or a tensor of integers or bools."""
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype.kind in "biu"
    return not getattr(dtype, "is_floating_point", True)


def whole_input(name: str, value: Any) -> Any:
    """Floats with whole values as integers. A list stays one, since its rows may differ in length."""
    if isinstance(value, (list, tuple)):
        return value if {int}.issuperset(map(type, value)) else [whole_input(name, each) for each in value]
    if (torch := loaded_torch()) and isinstance(value, torch.Tensor):
        if not value.is_floating_point():
            return value
        _refuse_fractions(name, stored_torch(name, (value.cpu() if value.is_cuda else value).double(), "f64"))
        return value.long()
    if not (isinstance(value, float) or hasattr(value, "__array__")):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "biu" or not (array.dtype.kind == "f" or array.dtype.name == "bfloat16"):
        return value
    _refuse_fractions(name, array.astype(np.promote_types(array.dtype, np.float64)))
    return array.astype(np.int64)


def _refuse_fractions(name: str, floats: Array) -> None:
    is_whole = (floats == np.trunc(floats)) & (floats >= -(2.0**63)) & (floats < 2.0**63)
    if not is_whole.all():
        raise BadArgument(f"{name}: found {floats[~is_whole][0]}, expected whole numbers that int64 holds")


def conv_input(parameters: Mapping[str, Any]) -> Any:
    """A convolution's x. Results have its type, so integers there become float64 if another operand is."""
    x = parameters["x"]
    if isinstance(x, (list, tuple)):
        x = list_input("x", x)
    if not has_integers(x):
        return x
    if all(
        _converted(name, parameters[name])[1] != "f64" for name in parameters.keys() & ("w", "bias", "dy")
    ):
        return x
    x = _converted("x", x)[0]
    return x.astype(np.float64) if isinstance(x, np.ndarray) else x.double()


def pair_input(name: str, value: Any) -> int | list[int]:
    """Plain integers, since an array would otherwise travel as a tensor."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    try:
        if not isinstance(plain, Sequence):
            return operator.index(plain)
        return operator.index(plain[0]) if len(plain) == 1 else [*map(operator.index, plain)]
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
