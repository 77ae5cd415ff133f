"""The 2-D convolution, as torch.nn has it."""

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from kiln.errors import BadArgument, BadType
from kiln.torch._arguments import as_scalar, check_floats, check_tensors
from kiln.torch._host import call
from kiln.torch._layer import differentiable, is_autocast
from kiln.torch._routing import fx_leaf

Pair: TypeAlias = int | Sequence[int]
GRADIENTS = ("dx", "dw", "db")
CHANNELS_LAST_ORDERS = dict.fromkeys(("y", "dx", "dw"), (4, 1, 3, 2))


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
    if rows % 2 or columns % 2:  # the engine pads both ends alike
        x = torch.nn.functional.pad(x, (0, columns % 2, 0, rows % 2))
    return x, [rows // 2, columns // 2]


def _memory_format(x: Tensor, w: Tensor) -> torch.memory_format:
    """As in PyTorch, the results are channels_last if the input or the weight is."""
    if x.is_contiguous() and w.is_contiguous() and x.shape[1] > 1 and w.shape[1] > 1 and w.stride(1) > 1:
        return torch.contiguous_format
    is_last = torch.channels_last in (suggest_memory_format(x), suggest_memory_format(w))
    return torch.channels_last if is_last else torch.contiguous_format


@functools.lru_cache(maxsize=1024)
def _has_channels_last(x_shape: Any, x_strides: Any, w_shape: Any, w_strides: Any) -> bool:
    """PyTorch's rule is slow to ask from Python. The benchmark rows `drawn-conv-*` gain from the cache."""
    x, w = (
        torch.empty_strided(*each, device="meta") for each in ((x_shape, x_strides), (w_shape, w_strides))
    )
    return _memory_format(x, w) is torch.channels_last


def _empty(like: Tensor, shape: Any, memory_format: torch.memory_format) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=memory_format)


def _results(method: str, parameters: dict[str, Any]) -> dict[str, Tensor]:
    x, w = parameters["x"], parameters["w"]
    is_last = _has_channels_last(x.shape, x.stride(), w.shape, w.stride())
    return call(method, parameters, CHANNELS_LAST_ORDERS if is_last else {})


def _options(
    x: Tensor, stride: list[int], padding: list[int], dilation: list[int], groups: int
) -> dict[str, Any]:
    options = {"stride": (*stride,), "padding": (*padding,), "dilation": (*dilation,), "groups": groups}
    if x.is_cuda:
        options.update(tf32=x.dtype == torch.float32 and _allows_tf32(), cudnn=torch.backends.cudnn.enabled)
    return options


def _allows_tf32() -> bool:
    """From PyTorch 2.9 on, the older setting cannot be read once the newer one has been used."""
    cudnn: Any = torch.backends.cudnn
    return bool(cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32)


def _output_shape(x: Tensor, w: Tensor, stride: list[int], padding: list[int], dilation: list[int]) -> Any:
    (items, _, height, width), (filters, _, filter_height, filter_width) = x.shape, w.shape
    rows = (height + 2 * padding[0] - dilation[0] * (filter_height - 1) - 1) // stride[0] + 1
    columns = (width + 2 * padding[1] - dilation[1] * (filter_width - 1) - 1) // stride[1] + 1
    return items, filters, rows, columns


def _forward(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    parameters = {"x": x, "w": w, "bias": bias, **_options(x, stride, padding, dilation, groups)}
    return _results("conv2d", parameters)["y"]


def _fake_forward(x: Tensor, w: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """The engine sees no meta or fake tensor, so the shapes are checked here."""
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
    return _empty(x, shape, _memory_format(x, w))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.settings = inputs[3:]


def _backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    needs_dx, needs_dw, needs_db = ctx.needs_input_grad[:3]
    dx = dw = db = None
    if needs_dx or needs_dw:
        dx, dw, db = _conv_gradients(
            *ctx.saved_tensors, dy, needs_dx, needs_dw, needs_dw and needs_db, *ctx.settings
        )
    if needs_db and not needs_dw:  # the engine gives db only with dw, which costs far more
        db = dy.sum((0, 2, 3))
    return (
        dx if needs_dx else None,
        dw if needs_dw else None,
        db if needs_db else None,
        *[None] * len(ctx.settings),
    )


def _gradients(
    x: Tensor,
    w: Tensor,
    dy: Tensor,
    dx: bool,
    dw: bool,
    db: bool,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives those that are set, and db only with dw. The others are empty, since vmap takes no None."""
    parameters = {"x": x, "w": w, "dy": dy, "dx": dx, "dw": dw, "db": db}
    parameters |= _options(x, stride, padding, dilation, groups)
    found = _results("conv2d_backward", parameters)
    first, second, third = [found[name] if name in found else x.new_empty(0) for name in GRADIENTS]
    return first, second, third


def _fake_gradients(
    x: Tensor, w: Tensor, dy: Tensor, dx: bool, dw: bool, db: bool, *_: Any
) -> tuple[Tensor, ...]:
    memory_format = _memory_format(x, w)
    return (
        _empty(x, x.shape, memory_format) if dx else x.new_empty(0),
        _empty(x, w.shape, memory_format) if dw else x.new_empty(0),
        x.new_empty(w.shape[0] if db else 0),
    )


def _save_gradients(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.has_dx, ctx.has_dw, ctx.has_db, *ctx.settings = inputs[3:]
    ctx.set_materialize_grads(False)


def _second_backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
    """dx is linear in w and dy, and dw in x and dy, so their gradients are the same two operators again."""
    (x, w, dy), settings = ctx.saved_tensors, ctx.settings
    needs_x, needs_w, needs_dy = ctx.needs_input_grad[:3]
    given = ctx.has_dx, ctx.has_dw, ctx.has_db
    of_dx, of_dw, of_db = (grad if has else None for grad, has in zip(grads, given, strict=True))
    for_x = for_w = None
    terms = []
    if of_dx is not None:
        for_w = _conv_gradients(of_dx, w, dy, False, True, False, *settings)[1] if needs_w else None
        terms += [_conv(of_dx, w, None, *settings)] if needs_dy else []
    if of_dw is not None:
        for_x = _conv_gradients(x, of_dw, dy, True, False, False, *settings)[0] if needs_x else None
        terms += [_conv(x, of_dw, None, *settings)] if needs_dy else []
    if of_db is not None and needs_dy:
        terms.append(of_db[:, None, None].expand_as(dy))
    return for_x, for_w, sum(terms[1:], terms[0]) if terms else None, *[None] * (3 + len(settings))


_conv = differentiable("conv2d", _forward, _fake_forward, _save, _backward)
_conv_gradients: Any = differentiable(
    "conv2d_backward", _gradients, _fake_gradients, _save_gradients, _second_backward
)
