"""A call's parameters, rid of what a request would misread. `_arguments` converts each tensor's type."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from kiln._dtypes import loaded_torch
from kiln._tracing import refuse_traced, tracer_test
from kiln.errors import BadArgument, BadType

PLAIN = frozenset((bool, int, float, str, bytes))
# The parameters that take one value, which may come in an array. `score_threshold` may also be a tensor [C].
SCALAR_PARAMETERS = frozenset(
    {"iou_threshold", "max_per_class", "max_total", "sigma", "timeout_ms"}
    | {"best_class", "class_agnostic", "return_boxes", "padded", "return_parents"}
    | {"blank", "normalized", "grad", "zero_infinity", "fastemit", "clamp", "prune_width"}
    | {"detectors", "height", "width", "spacing", "offset", "source_distance", "detector_distance"}
    | {"groups", "dx", "dw"}
)


def checked(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that are None. Plain tensors, which every call has, share one look for a tracer."""
    found, plain_tensor = {}, None
    for name, value in parameters.items():
        if value is None:
            continue
        kind = type(value)
        if kind not in PLAIN:
            if kind is not np.ndarray and kind is not plain_tensor:
                torch = loaded_torch()
                if torch and kind is torch.Tensor and not tracer_test(True)():
                    plain_tensor = kind
                else:
                    refuse_hidden_state(name, value)
            if name in SCALAR_PARAMETERS or (name == "score_threshold" and _is_nested_number(value)):
                value = scalar_of(name, value)
        found[name] = value
    return found


def _is_nested_number(value: Any) -> bool:
    shape = getattr(value, "shape", ())
    return len(shape) > 1 and math.prod(shape) == 1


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
