"""The 2-D convolution, as torch.nn has it."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from kiln.errors import BadArgument, BadType
from kiln.torch._arguments import as_scalar, check_floats, check_tensors
from kiln.torch._host import call, call_for_tensors
from kiln.torch._layer import differentiable, is_autocast
from kiln.torch._operator import first_order, register
from kiln.torch._routing import fx_leaf, is_eager_backward

Pair: TypeAlias = int | Sequence[int]
GRADIENTS = ("dx", "dw", "db")
# A result on a GPU with more elements than this is allocated only once the daemon has accepted the call.
MAX_UNPLANNED_ELEMENTS = 1 << 30


@fx_leaf
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """`torch.nn.functional.conv2d`, for input [N, C, H, W] or [C, H, W]."""
    check_tensors(input=input, weight=weight)
    if bias is not None:
        check_tensors(bias=bias)
    x, w = input, weight
    if torch.is_autocast_enabled("cuda" if input.is_cuda else "cpu"):
        x, w, bias = _autocast(input), _autocast(weight), None if bias is None else _autocast(bias)
    _check_operands(x, w, bias)
    stride, dilation = _pair("stride", stride), _pair("dilation", dilation)
    if isinstance(padding, str):
        x, padding = _named_padding(padding, x, w, stride, dilation)
    settings = stride, _pair("padding", padding), dilation, _integer("groups", groups)
    if x.dim() == 3:
        return _conv(x.unsqueeze(0), w, bias, *settings).squeeze(0)
    return _conv(x, w, bias, *settings)


class Conv2d(torch.nn.Conv2d):
    """`torch.nn.Conv2d`, with its arguments, initial weights and state_dict."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode == "zeros":
            return conv2d(input, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        padded = torch.nn.functional.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
        return conv2d(padded, weight, bias, self.stride, 0, self.dilation, self.groups)


def _autocast(tensor: Tensor) -> Tensor:
    return tensor.to(torch.get_autocast_dtype(tensor.device.type)) if is_autocast(tensor) else tensor


def _check_operands(x: Tensor, w: Tensor, bias: Tensor | None) -> None:
    if x.dim() not in (3, 4) or w.dim() != 4:
        raise BadArgument(
            f"found input {list(x.shape)} and weight {list(w.shape)}, "
            "expected [N, C, H, W] or [C, H, W], and [K, C / groups, R, S]"
        )
    check_floats("input", x)
    for name, other in (("weight", w), ("bias", bias)):
        if other is not None and other.dtype != x.dtype:
            raise BadType(f"{name}: found {other.dtype}, expected the input's {x.dtype}")
        if other is not None and other.device != x.device:
            raise BadArgument(f"{name}: found a tensor on {other.device}, expected one on {x.device}")


def _pair(name: str, value: Any) -> list[int]:
    if type(value) is int:
        return [value, value]
    if type(value) is tuple and len(value) == 2 and type(value[0]) is int and type(value[1]) is int:
        return [*value]
    is_sequence = isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0
    values = value if is_sequence else [value]
    if len(values) not in (1, 2):
        raise BadArgument(f"{name}: found {value}, expected an integer or a pair")
    return [_integer(name, values[0]), _integer(name, values[-1])]


def _integer(name: str, value: Any) -> int:
    number: int = value if type(value) is int else as_scalar(name, value)
    if type(number) is not int and not isinstance(number, torch.SymInt):
        raise BadType(f"{name}: found {number!r}, expected an integer")
    return number


def _named_padding(
    name: str, x: Tensor, w: Tensor, stride: list[int], dilation: list[int]
) -> tuple[Tensor, list[int]]:
    if name == "valid":
        return x, [0, 0]
    if name != "same":
        raise BadArgument(f'padding: found "{name}", expected "same", "valid", an integer or a pair')
    if stride != [1, 1]:
        raise BadArgument(f'stride: found {stride}, expected 1 with padding "same"')
    rows, columns = dilation[0] * (w.shape[2] - 1), dilation[1] * (w.shape[3] - 1)
    if rows % 2 or columns % 2:  # the daemon pads both ends alike
        x = torch.nn.functional.pad(x, (0, columns % 2, 0, rows % 2))
    return x, [rows // 2, columns // 2]


def _results(
    method: str, options: dict[str, Any], inputs: dict[str, Any], shapes: dict[str, Any]
) -> dict[str, Tensor]:
    """Given `shapes`, which fake tensors need anyway, a call on a GPU needs no plan for a new size."""
    x = inputs["x"]
    if not (x.is_cuda and shapes):
        return call_for_tensors(method, **inputs, **options)
    out = {name: x.new_empty(shape) for name, shape in shapes.items()}
    call(method, options, inputs, out)
    return out


def _options(stride: list[int], padding: list[int], dilation: list[int], groups: int) -> dict[str, Any]:
    return {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}


def _output_shape(x: Tensor, w: Tensor, stride: list[int], padding: list[int], dilation: list[int]) -> Any:
    (items, _, height, width), (filters, _, filter_height, filter_width) = x.shape, w.shape
    rows = (height + 2 * padding[0] - dilation[0] * (filter_height - 1) - 1) // stride[0] + 1
    columns = (width + 2 * padding[1] - dilation[1] * (filter_width - 1) - 1) // stride[1] + 1
    return items, filters, rows, columns


def _gradient_shapes(x: Tensor, w: Tensor, dx: bool, dw: bool) -> dict[str, Any]:
    return ({"dx": x.shape} if dx else {}) | ({"dw": w.shape, "db": w.shape[:1]} if dw else {})


def _forward(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    options = _options(stride, padding, dilation, groups)
    shape = _output_shape(x, w, stride, padding, dilation) if x.is_cuda and min(stride) > 0 else (0,)
    shapes = {"y": shape} if min(shape) > 0 and math.prod(shape) <= MAX_UNPLANNED_ELEMENTS else {}
    return _results("conv2d", options, {"x": x, "w": w, "bias": bias}, shapes)["y"]


def _fake_forward(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """No daemon sees a meta or fake tensor, so the shapes are checked here."""
    stride, padding, dilation, groups = settings
    for name, values, minimum in (("stride", stride, 1), ("padding", padding, 0), ("dilation", dilation, 1)):
        if values[0] < minimum or values[1] < minimum:
            raise BadArgument(f"{name}: found {values}, expected integers of at least {minimum}")
    if groups < 1 or w.shape[0] % groups or x.shape[1] != w.shape[1] * groups:
        raise BadArgument(
            f"found input {list(x.shape)}, weight {list(w.shape)} and {groups} groups, "
            "expected [N, C, H, W] and [K, C / groups, R, S], with K a multiple of the groups"
        )
    if bias is not None and bias.shape != w.shape[:1]:
        raise BadArgument(f"bias: found the shape {list(bias.shape)}, expected [{w.shape[0]}]")
    shape = _output_shape(x, w, stride, padding, dilation)
    if shape[2] < 1 or shape[3] < 1:
        raise BadArgument(f"weight: found {list(w.shape)}, expected filters that fit the padded input")
    return x.new_empty(shape)


def _gradients(x: Tensor, w: Tensor, dy: Tensor, dx: bool, dw: bool, *settings: Any) -> dict[str, Tensor]:
    """Returns dx if `dx` is set, and dw and db if `dw` is."""
    options = _options(*settings) | {"dx": dx, "dw": dw}
    return _results("conv2d_backward", options, {"x": x, "w": w, "dy": dy}, _gradient_shapes(x, w, dx, dw))


def _all_gradients(x: Tensor, w: Tensor, dy: Tensor, *settings: Any) -> tuple[Tensor, ...]:
    """Returns empty tensors for unwanted gradients, since vmap takes no operator that returns a list."""
    found = _gradients(x, w, dy, *settings)
    return tuple(found[name] if name in found else x.new_empty(0) for name in GRADIENTS)


def _fake_gradients(x: Tensor, w: Tensor, dy: Tensor, dx: bool, dw: bool, *_: Any) -> tuple[Tensor, ...]:
    shapes = _gradient_shapes(x, w, dx, dw)
    return tuple(x.new_empty(shapes.get(name, 0)) for name in GRADIENTS)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.settings = inputs[3:]


@first_order
def _backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    needs_dx, needs_dw, needs_db = ctx.needs_input_grad[:3]
    found = {}
    if needs_dx or needs_dw:
        problem = *ctx.saved_tensors, dy, needs_dx, needs_dw, *ctx.settings
        if is_eager_backward(dy):
            found = _gradients(*problem)
        else:
            found = dict(zip(GRADIENTS, _gradients_operator(*problem), strict=True))
    if needs_db and not needs_dw:  # the daemon gives db only with dw, which costs far more
        found["db"] = dy.sum((0, 2, 3))
    dx = found["dx"] if needs_dx else None
    dw = found["dw"] if needs_dw else None
    db = found["db"] if needs_db else None
    return dx, dw, db, *[None] * len(ctx.settings)


_gradients_operator = register(
    "conv2d_backward",
    _all_gradients,
    _fake_gradients,
    schema="(Tensor x, Tensor w, Tensor dy, bool dx, bool dw, SymInt[] stride, SymInt[] padding, "
    "SymInt[] dilation, SymInt groups) -> (Tensor, Tensor, Tensor)",
)
_conv = differentiable("conv2d", _forward, _fake_forward, _save, _backward)
