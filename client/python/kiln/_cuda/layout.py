"""How a tensor lies in a pooled buffer."""

from collections.abc import Sequence
from typing import NamedTuple


class Layout(NamedTuple):
    strides: tuple[int, ...]
    elements: int
    is_dense: bool
    """The strides are the tensor's own, and one copy of bytes moves it."""


def layout_for(shape: Sequence[int], strides: Sequence[int]) -> Layout:
    """Closes a view's gaps, but keeps the order of its strides, which decides the daemon's speed."""
    packed, elements, span = [0] * len(shape), 1, 1
    for axis in sorted(range(len(shape)), key=strides.__getitem__):
        if strides[axis]:
            packed[axis] = elements
            elements *= shape[axis]
            span += (shape[axis] - 1) * strides[axis]
    if elements == 0 or 0 in shape:
        return Layout(tuple(strides), 0, True)
    if span <= elements:
        return Layout(tuple(strides), span, True)
    return Layout(tuple(packed), elements, False)
