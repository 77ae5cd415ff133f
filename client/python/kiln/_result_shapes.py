"""The shapes of the results that follow from a request alone, so that they can be given a place beforehand.

A request that makes no sense has none, and is left for the daemon to refuse in its own words.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from kiln._layout import Sizes

# The daemon's limits. Past them, allocating the result would fail before the daemon could say why.
LARGEST_RADON_SIDE = 1 << 15
MAX_CONV_PIXELS = (1 << 31) - 2

Shapes = dict[str, Sizes]
Parameters = Mapping[str, Any]


def conv_output_length(length: int, taps: int, stride: int, padding: int, dilation: int) -> int:
    return (length + 2 * padding - dilation * (taps - 1) - 1) // stride + 1


def _is_side(value: Any) -> bool:
    return isinstance(value, int) and 0 <= value <= LARGEST_RADON_SIDE


def _pair(value: Any, least: int) -> Sizes:
    pair = value if isinstance(value, (list, tuple)) else (value, value)
    is_valid = len(pair) == 2 and isinstance(pair[0], int) and isinstance(pair[1], int) and min(pair) >= least
    return tuple(pair) if is_valid else ()


def _sinogram(inputs: Shapes, parameters: Parameters) -> Shapes:
    image, angles = inputs["image"], inputs.get("angles", ())
    if len(image) not in (2, 3) or len(angles) != 1:
        return {}
    detectors = parameters.get("detectors", image[-1])
    return {"sinogram": (*image[:-2], angles[0], detectors)} if _is_side(detectors) else {}


def _image(inputs: Shapes, parameters: Parameters) -> Shapes:
    sinogram, sides = inputs["sinogram"], (parameters.get("height", -1), parameters.get("width", -1))
    is_valid = len(sinogram) in (2, 3) and all(map(_is_side, sides))
    return {"image": (*sinogram[:-2], *sides)} if is_valid else {}


def _convolved(inputs: Shapes, parameters: Parameters) -> Shapes:
    x, w = inputs["x"], inputs.get("w", ())
    stride = _pair(parameters.get("stride", 1), least=1)
    padding = _pair(parameters.get("padding", 0), least=0)
    dilation = _pair(parameters.get("dilation", 1), least=1)
    if len(x) != 4 or len(w) != 4 or not (stride and padding and dilation):
        return {}
    rows, columns = map(conv_output_length, x[2:], w[2:], stride, padding, dilation)
    fits = min(rows, columns) > 0 and x[0] * rows * columns <= MAX_CONV_PIXELS
    return {"y": (x[0], w[0], rows, columns)} if fits else {}


def _conv_gradients(inputs: Shapes, parameters: Parameters) -> Shapes:
    x, w = inputs["x"], inputs.get("w", ())
    shapes = {"dx": x} if parameters.get("dx", True) else {}
    if w and parameters.get("dw", True):
        shapes.update(dw=w, db=w[:1])
    return shapes


# For each method, the input whose type and device its results have, and their shapes.
RESULT_SHAPES: dict[str, tuple[str, Callable[[Shapes, Parameters], Shapes]]] = {
    "radon": ("image", _sinogram),
    "backproject": ("sinogram", _image),
    "fbp": ("sinogram", _image),
    "fbp_adjoint": ("image", _sinogram),
    "conv2d": ("x", _convolved),
    "conv2d_backward": ("x", _conv_gradients),
}
