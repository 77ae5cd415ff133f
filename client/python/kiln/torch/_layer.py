"""What the Radon and convolution layers share: one definition serves autograd and torch.compile."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Tensor]


def differentiable(
    name: str, forward: Function, fake: Function, save: Callable[..., None], backward: Callable[..., Any]
) -> Function:
    """`forward` with a gradient. Eager calls go round the dispatcher.

    `backward(traced, ctx, grad)` may call nothing but operators if it is `traced`.
    """

    def eager_forward(ctx: Any, *inputs: Any) -> Tensor:
        output = forward(*inputs)
        save(ctx, inputs, output)
        return output

    methods = {"forward": staticmethod(eager_forward), "backward": staticmethod(partial(backward, False))}
    eager: Any = type(f"kiln_{name}", (torch.autograd.Function,), methods)
    registered: Any = torch.library.custom_op(f"kiln::{name}", forward, mutates_args=())
    registered.register_fake(fake)
    registered.register_autograd(partial(backward, True), setup_context=save)

    def route(*inputs: Any) -> Tensor:
        return registered(*inputs) if torch.compiler.is_compiling() else eager.apply(*inputs)

    return route


def is_autocast(tensor: Tensor) -> bool:
    """Whether autocast is on for the tensor's device, and would change its type."""
    eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    device = tensor.device.type
    return bool(eligible and device in ("cpu", "cuda") and torch.is_autocast_enabled(device))
