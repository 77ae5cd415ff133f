"""Tells whether PyTorch is tracing a tensor, which it cannot follow into the daemon.

PyTorch has no public way to ask most of this. Nothing here may be called before the program has imported it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from kiln._dtypes import Tensor, loaded_torch
from kiln.errors import BadArgument


@functools.cache
def tracer_test(with_forward_ad: bool = False) -> Callable[[], bool]:
    """Gives a quick test for torch.jit.trace, torch.func and dispatch modes, as make_fx and export use."""
    torch = loaded_torch()
    core, forward_ad = torch._C, torch.autograd.forward_ad
    has_jit_trace, has_transform = core._is_tracing, core._are_functorch_transforms_active
    count_modes, has_function_mode = core._len_torch_dispatch_stack, core._is_torch_function_mode_enabled
    # Modes above autograd have a stack of their own, and always come with a function mode.
    has_early_mode = functools.partial(
        core._dispatch_tls_is_dispatch_key_included, core.DispatchKey.PreDispatch
    )

    def test() -> bool:
        if count_modes() or has_jit_trace() or has_transform() or (has_function_mode() and has_early_mode()):
            return True
        return with_forward_ad and forward_ad._current_level >= 0

    return test


def is_wrapper(tensor: Tensor) -> bool:
    """Whether the tensor's class handles its operations, as a fake or a distributed tensor's does."""
    return type(tensor).__torch_dispatch__ is not loaded_torch().Tensor.__torch_dispatch__


def refuse_tangent(name: str, tensor: Tensor) -> None:
    forward_ad: Any = loaded_torch().autograd.forward_ad
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        raise BadArgument(
            f"{name}: found a tensor with a tangent, expected one without: this call has no forward-mode "
            "derivative. To treat the tensor as a constant, detach it."
        )


def refuse_traced(name: str, tensor: Tensor) -> None:
    """A tracer would take whatever is computed from the tensor's memory for a constant."""
    if tracer_test()() or is_wrapper(tensor):
        raise BadArgument(
            f"{name}: found a {type(tensor).__name__} that PyTorch is tracing or transforming, expected a "
            "plain tensor: the trace would store this call's answer. Use the functions of kiln.torch."
        )
    refuse_tangent(name, tensor)
