"""The 2-D convolution, as torch.nn has it."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from kiln._result_shapes import RESULT_SHAPES, conv_output_length
from kiln.torch._arguments import check_tensors
from kiln.torch._host import call, call_for_tensors
from kiln.torch._layer import differentiable, is_autocast

Pair: TypeAlias = int | Sequence[int]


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
    settings = stride, _pair("padding", padding), dilation, groups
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
        raise ValueError(
            f"found input {list(x.shape)} and weight {list(w.shape)}, "
            "expected [N, C, H, W] or [C, H, W], and [K, C / groups, R, S]"
        )
    if not x.is_floating_point():
        raise TypeError(f"input: found {x.dtype}, expected a floating-point type")
    for name, other in (("weight", w), ("bias", bias)):
        if other is not None and other.dtype != x.dtype:
            raise TypeError(f"{name}: found {other.dtype}, expected the input's {x.dtype}")
        if other is not None and other.device != x.device:
            raise ValueError(f"{name}: found a tensor on {other.device}, expected one on {x.device}")


def _pair(name: str, value: Pair) -> list[int]:
    values: list[Any] = list(value) if isinstance(value, (list, tuple)) else [value]
    if len(values) not in (1, 2):
        raise ValueError(f"{name}: found {value}, expected an integer or a pair")
    return [operator.index(values[0]), operator.index(values[-1])]


def _named_padding(
    name: str, x: Tensor, w: Tensor, stride: list[int], dilation: list[int]
) -> tuple[Tensor, list[int]]:
    if name == "valid":
        return x, [0, 0]
    if name != "same":
        raise ValueError(f'padding: found "{name}", expected "same", "valid", an integer or a pair')
    if stride != [1, 1]:
        raise ValueError(f'stride: found {stride}, expected 1 with padding "same"')
    rows, columns = dilation[0] * (w.shape[2] - 1), dilation[1] * (w.shape[3] - 1)
    if rows % 2 or columns % 2:  # the daemon pads both ends alike
        x = torch.nn.functional.pad(x, (0, columns % 2, 0, rows % 2))
    return x, [rows // 2, columns // 2]


def _results(method: str, options: dict[str, Any], inputs: dict[str, Any]) -> dict[str, Tensor]:
    x, shapes_of = inputs["x"], RESULT_SHAPES[method][1]
    if not (x.is_cuda and (shapes := shapes_of({"x": x.shape, "w": inputs["w"].shape}, options))):
        return call_for_tensors(method, **inputs, **options)
    out = {name: x.new_empty(shape) for name, shape in shapes.items()}
    call(method, options, inputs, out)
    return out


def _forward(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return _results("conv2d", options, {"x": x, "w": w, "bias": bias})["y"]


def _fake_forward(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    sides = map(conv_output_length, x.shape[2:], w.shape[2:], *settings[:3])
    return x.new_empty((x.shape[0], w.shape[0], *sides))


def _gradients(
    x: Tensor,
    w: Tensor,
    dy: Tensor,
    dx: bool,
    dw: bool,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> list[Tensor]:
    """dx if it is wanted, and then dw and db if they are."""
    options = {
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "groups": groups,
        "dx": dx,
        "dw": dw,
    }
    found = _results("conv2d_backward", options, {"x": x, "w": w, "dy": dy})
    return [found[name] for name in ("dx", "dw", "db") if name in found]


def _fake_gradients(x: Tensor, w: Tensor, dy: Tensor, dx: bool, dw: bool, *_: Any) -> list[Tensor]:
    shapes = ([x.shape] if dx else []) + ([w.shape, w.shape[:1]] if dw else [])
    return [x.new_empty(shape) for shape in shapes]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.settings = inputs[3:]


def _backward(traced: bool, ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise RuntimeError("kiln's conv2d has no second derivative: call backward without create_graph=True")
    needs_dx, needs_dw, needs_db = ctx.needs_input_grad[:3]
    dx = dw = db = None
    if needs_dx or needs_dw:
        gradients: Any = _gradients_operator if traced else _gradients
        found = gradients(*ctx.saved_tensors, dy, needs_dx, needs_dw, *ctx.settings)
        dx = found[0] if needs_dx else None
        dw = found[-2] if needs_dw else None
    if needs_db:  # the daemon gives db only with dw, which costs far more
        db = found[-1] if needs_dw else dy.sum((0, 2, 3))
    return dx, dw, db, *[None] * len(ctx.settings)


_gradients_operator = torch.library.custom_op("kiln::conv2d_backward", _gradients, mutates_args=())
_gradients_operator.register_fake(_fake_gradients)
_conv = differentiable("conv2d", _forward, _fake_forward, _save, _backward)
