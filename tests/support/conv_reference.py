"""Convolution in float64, one tap of the kernel at a time. Settings are the protocol's."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tests.support.tensors import Array, Result

Index = tuple[Any, ...]


def _pairs(settings: dict[str, Any]) -> list[Array]:
    defaults = {"stride": 1, "padding": 0, "dilation": 1}
    return [np.broadcast_to(settings.get(name, default), 2) for name, default in defaults.items()]


def output_shape(x: Sequence[int], w: Sequence[int], **settings: Any) -> tuple[int, ...]:
    stride, padding, dilation = _pairs(settings)
    sides = (np.array(x[2:]) + 2 * padding - dilation * (np.array(w[2:]) - 1) - 1) // stride + 1
    return (x[0], w[0], *sides.tolist())


def _padded(x: Array, settings: dict[str, Any]) -> Array:
    return np.pad(x, [(0, 0), (0, 0), *((size, size) for size in _pairs(settings)[1])])


def _taps(x: Array, w: Array, settings: dict[str, Any]) -> Iterator[tuple[Index, Index, Index]]:
    """For each group and tap, its part of the padded x, of w and of y."""
    stride, _, dilation = _pairs(settings)
    sides, groups = output_shape(x.shape, w.shape, **settings)[2:], settings.get("groups", 1)
    for group, *tap in np.ndindex(groups, *w.shape[2:]):
        channels, filters = (slice(group * n, (group + 1) * n) for n in (w.shape[1], len(w) // groups))
        window = map(slice, dilation * tap, dilation * tap + stride * sides, stride)
        yield (slice(None), channels, *window), (filters, slice(None), *tap), (slice(None), filters)


def conv2d(x: Array, w: Array, bias: Array, **settings: Any) -> Result:
    padded, y = _padded(x, settings), np.zeros(output_shape(x.shape, w.shape, **settings))
    for in_x, in_w, in_y in _taps(x, w, settings):
        y[in_y] += np.einsum("nchw,kc->nkhw", padded[in_x], w[in_w])
    return {"y": y + bias[:, None, None]}


def conv2d_backward(x: Array, w: Array, dy: Array, **settings: Any) -> Result:
    padded = _padded(x, settings)
    dx, dw = np.zeros_like(padded), np.zeros_like(w)
    for in_x, in_w, in_y in _taps(x, w, settings):
        dx[in_x] += np.einsum("nkhw,kc->nchw", dy[in_y], w[in_w])
        dw[in_w] = np.einsum("nkhw,nchw->kc", dy[in_y], padded[in_x])
    top, left = _pairs(settings)[1]
    return {
        "dx": dx[..., top : top + x.shape[2], left : left + x.shape[3]],
        "dw": dw,
        "db": dy.sum((0, 2, 3)),
    }


METHODS: dict[str, Any] = {"conv2d": conv2d, "conv2d_backward": conv2d_backward}
