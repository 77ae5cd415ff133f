"""Converts what a caller passes to the types that the operator's schema lists."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kiln._dtypes import (
    INTEGER_TYPES,
    NUMPY_NAMES,
    PLAIN,
    STORAGE,
    Array,
    Tensor,
    loaded_torch,
    torch_dtype,
    torch_names,
)
from kiln._schema import Operator, Parameter
from kiln._tracing import refuse_traced, tracer_test
from kiln.errors import BadArgument, BadType

# Each type holds every integer up to its limit. Boxes need two more bits, for corners such as cx + w / 2.
MAX_F32_INTEGER, MAX_F32_COORDINATE, MAX_F64_INTEGER = 2**24, 2**22, 2**53
ALWAYS_F64 = frozenset(("logits", "am", "lm", "angles"))  # integers become float64 here, however small


def checked(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the parameters that are None, and refuses those with state that the daemon cannot see."""
    found, plain_tensor = {}, None
    for name, value in parameters.items():
        if value is None:
            continue
        kind = type(value)
        if kind not in PLAIN and kind is not np.ndarray and kind is not plain_tensor:
            torch = loaded_torch()
            if torch and kind is torch.Tensor and not tracer_test(True)():
                plain_tensor = kind  # one test for a tracer serves all the call's plain tensors
            else:
                refuse_hidden_state(name, value)
        found[name] = value
    return found


def refuse_hidden_state(name: str, value: Any) -> None:
    """A mask, a tangent or a tracer's record is no part of the memory that the daemon reads."""
    if isinstance(value, (list, tuple)):
        for item in () if PLAIN.issuperset(map(type, value)) else value:
            refuse_hidden_state(name, item)
    elif isinstance(value, dict):
        for key, item in value.items():
            refuse_hidden_state(f"{name}.{key}", item)
    elif (torch := loaded_torch()) and isinstance(value, torch.Tensor):
        refuse_traced(name, value)
    elif type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
        raise BadType(f"{name}: found a masked array, expected a plain one, such as its filled() gives")


def scalar_of(name: str, value: Any) -> Any:
    """The number in an array, a tensor or a list of one element. Other kinds of value come back unchanged."""
    if isinstance(value, (list, tuple)):
        if len(value) != 1:
            raise BadArgument(f"{name}: found a list of {len(value)}, expected one value")
        return scalar_of(name, value[0])
    if not (hasattr(value, "shape") and hasattr(value, "item")):
        return value
    if math.prod(value.shape) != 1:
        raise BadArgument(f"{name}: found the shape {list(value.shape)}, expected one value")
    return value.item()


def is_scalar(parameter: Parameter, value: Any) -> bool:
    """Whether `value` stands for one number. A tensor [1] is a tensor wherever that is allowed."""
    if parameter.kind != "float_or_tensor":
        return parameter.kind in ("bool", "int", "float")
    shape = getattr(value, "shape", ())
    return len(shape) > 1 and math.prod(shape) == 1


def _type_for_floats(parameter: Parameter) -> str:
    return "f32" if "f32" in parameter.dtypes else "f64"


def _type_for_integers(parameter: Parameter, largest: float) -> str:
    """The type for integers or bools whose greatest magnitude is `largest`."""
    if parameter.dtypes & INTEGER_TYPES:
        return "i64"
    limit = MAX_F32_COORDINATE if parameter.name == "boxes" else MAX_F32_INTEGER
    return "f64" if largest > limit or parameter.name in ALWAYS_F64 else _type_for_floats(parameter)


def _refuse_rounded(name: str, numbers: Iterable[Any]) -> None:
    for number in numbers:
        if isinstance(number, (int, np.integer)) and float(number) != int(number):
            raise BadArgument(
                f"{name}: found {number}, which float64 would round; to allow that, convert it to floats"
            )


def _converted_integers(parameter: Parameter, array: Array) -> tuple[Array, str]:
    name = parameter.name
    is_small = array.dtype.itemsize <= 2 or array.size == 0
    largest = 0 if is_small else max(int(array.max()), -int(array.min()))
    wanted = _type_for_integers(parameter, largest)
    if wanted == "i64" and array.dtype.kind == "u" and largest >= 2**63:
        raise BadArgument(f"{name}: found {largest}, expected integers that int64 holds")
    if wanted == "f64" and largest > MAX_F64_INTEGER:
        _refuse_rounded(name, array.flat)
    return array.astype(STORAGE[wanted]), wanted


def _no_such_type(name: str, found: object) -> BadType:
    return BadType(f"{name}: found the type {found}, expected f16, bf16, f32, f64, integers or bools")


def stored_numpy(array: Array) -> tuple[Array, str | None]:
    """Returns a view of the array, and the protocol's name for its type in any byte order, or None."""
    if array.dtype.name == "bfloat16":
        return array.view(STORAGE["bf16"]), "bf16"
    return array, NUMPY_NAMES.get(array.dtype.newbyteorder("<"))


def numpy_input(parameter: Parameter, array: Array) -> tuple[Array, str]:
    dtype = NUMPY_NAMES.get(array.dtype)
    if dtype and dtype in parameter.dtypes:
        return array, dtype
    if array.dtype.kind in "biu":
        return _converted_integers(parameter, array)
    stored, dtype = stored_numpy(array)
    if dtype is None:
        raise _no_such_type(parameter.name, array.dtype)
    wanted = dtype if dtype in parameter.dtypes else _type_for_floats(parameter)
    return (stored if wanted == "bf16" else array.astype(STORAGE[wanted])), wanted


def refuse_freed(name: str, tensor: Tensor) -> None:
    """Sharding and offloading free a tensor's storage, and keep its shape."""
    try:
        is_freed = tensor.untyped_storage().nbytes() == 0 and tensor.numel() > 0
    except RuntimeError:  # it is not dense, which a later check reports
        return
    if is_freed and not tensor._is_zerotensor():
        raise BadArgument(f"{name}: found a tensor whose storage was freed, expected one that has its memory")


def torch_input(parameter: Parameter, tensor: Tensor) -> tuple[Tensor, str]:
    refuse_freed(parameter.name, tensor)
    dtype = torch_names().get(tensor.dtype)
    if dtype and dtype in parameter.dtypes:
        return tensor, dtype
    if tensor.is_quantized or tensor.is_complex() or (tensor.is_floating_point() and dtype is None):
        raise _no_such_type(parameter.name, tensor.dtype)
    is_float = tensor.is_floating_point()
    wanted = _type_for_floats(parameter) if is_float else _type_for_torch_integers(parameter, tensor)
    return tensor.detach().to(torch_dtype(wanted)), wanted


def _type_for_torch_integers(parameter: Parameter, tensor: Tensor) -> str:
    if tensor.element_size() <= 2 or tensor.numel() == 0 or tensor.is_meta:
        return _type_for_integers(parameter, 0)
    largest = tensor.double().abs_().max().item()  # torch has no maximum of its wide unsigned types
    if largest < MAX_F64_INTEGER:
        return _type_for_integers(parameter, largest)
    return _converted_integers(parameter, tensor.numpy(force=True))[1]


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


def list_input(parameter: Parameter, values: Sequence[Any]) -> Array:
    """Python's floats become float64, and so keep their digits."""
    name = parameter.name
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as failure:
        raise BadArgument(f"{name}: found a list that is no array ({failure})") from None
    if array.size == 0:
        return array.astype(STORAGE[_type_for_integers(parameter, 0)])
    if array.dtype == np.float64 and (np.abs(array) >= MAX_F64_INTEGER).any():  # integers among floats
        _refuse_rounded(name, np.asarray(values, object).flat)
    return array


def _converted(parameter: Parameter, value: Any) -> tuple[Tensor, str]:
    """Returns a tensor parameter as a request would send it, and its type."""
    torch = loaded_torch()
    if torch and isinstance(value, torch.Tensor):
        return torch_input(parameter, value)
    return numpy_input(parameter, value if isinstance(value, np.ndarray) else list_input(parameter, value))


def has_integers(value: Any) -> bool:
    """Whether the value is an array or a tensor of integers or bools."""
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype.kind in "biu"
    return not getattr(dtype, "is_floating_point", True)


def whole_input(name: str, value: Any) -> Any:
    """Converts floats with whole values to integers. A list stays one, as its rows may differ in length."""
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


def conv_input(schema: Operator, parameters: Mapping[str, Any]) -> Any:
    """Returns a convolution's x. Results have its type, so integers become float64 if another tensor is."""
    x, own = parameters["x"], schema.parameters["x"]
    if isinstance(x, (list, tuple)):
        x = list_input(own, x)
    if not has_integers(x) or "x" in schema.takes_integers:
        return x
    others = [each for each in schema.parameters.values() if each.kind == "tensor" and each is not own]
    given = [(each, parameters[each.name]) for each in others if parameters.get(each.name) is not None]
    if all(_converted(*each)[1] != "f64" for each in given):
        return x
    x = _converted(own, x)[0]
    return x.astype(np.float64) if isinstance(x, np.ndarray) else x.double()


def pair_input(name: str, value: Any) -> int | tuple[int, ...]:
    """Converts a pair to plain integers, since an array would travel as a tensor."""
    plain = value.tolist() if hasattr(value, "tolist") else value
    try:
        if not isinstance(plain, Sequence):
            return operator.index(plain)
        return operator.index(plain[0]) if len(plain) == 1 else (*map(operator.index, plain),)
    except TypeError:
        raise BadArgument(f"{name}: found {value!r}, expected an integer or two") from None


def is_flat(labels: Sequence[Any]) -> bool:
    """Whether a list holds numbers, as concatenated labels do, and not transcripts."""
    return all(isinstance(each, (int, float)) or getattr(each, "ndim", None) == 0 for each in labels)


def padded_labels(transcripts: Sequence[Any]) -> tuple[list[list[Any]], list[int]]:
    """Pads transcripts to one length, and returns their own lengths too."""
    try:
        rows = [row.tolist() if hasattr(row, "tolist") else list(row) for row in transcripts]
        lengths = [len(row) for row in rows]
    except TypeError:
        raise BadArgument(
            "labels: found a flat list, expected a list of labels for each item, or label_lengths beside it"
        ) from None
    longest = max(lengths, default=0)
    return [row + [0] * (longest - len(row)) for row in rows], lengths
