"""Tells eager calls, which bypass PyTorch's dispatcher, from traced ones, which have to go through it."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx import Proxy

from kiln._dtypes import PLAIN
from kiln._tracing import is_wrapper, refuse_tangent, tracer_test

P = ParamSpec("P")
R = TypeVar("R")

is_compiling = torch.compiler.is_compiling  # also under torch.export
has_tracer, _has_tracer_or_forward_ad = tracer_test(), tracer_test(True)
_is_legacy_batched = torch._C._functorch.is_legacy_batchedtensor
_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)


def is_eager(*arguments: Any) -> bool:
    """Whether the tensors among them have values to read, and nothing records what is done with those."""
    if is_compiling() or _has_tracer_or_forward_ad():
        return False
    for value in arguments:
        kind = type(value)
        if kind in _PLAIN_TENSORS:
            if value.is_meta:
                return False
        elif kind not in PLAIN and isinstance(value, Tensor) and (value.is_meta or is_wrapper(value)):
            return False
    return True


def is_eager_backward(*tensors: Tensor | None) -> bool:
    """`is_grads_batched`, which gradcheck uses, shows only in a tensor, so this checks that too."""
    if not is_eager(*tensors):
        return False
    for each in tensors:  # noqa: SIM110 (a generator costs a call for each)
        if each is not None and _is_legacy_batched(each):
            return False
    return True


def may_be_under_func_grad() -> bool:
    """Whether torch.func is at work. Its forward mode does not count, which an operator itself refuses."""
    return (
        not is_compiling() and torch._C._are_functorch_transforms_active() and forward_ad._current_level < 0
    )


def refuse_tangents(named: Iterable[tuple[str, object]]) -> None:
    if forward_ad._current_level < 0:
        return
    # Below autograd, torch.func would unwrap a tensor before its tangent was seen.
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False):
        for name, value in named:
            if isinstance(value, Tensor):
                refuse_tangent(name, value)


def fx_leaf(function: Callable[P, R]) -> Callable[P, R]:
    """Has torch.fx record a call as one node, under whatever name the function was imported."""

    @wraps(function)
    def leaf(*arguments: P.args, **options: P.kwargs) -> R:
        for value in (*arguments, *options.values()) if options else arguments:
            if type(value) is not Tensor and isinstance(value, Proxy):
                node: Any = value.tracer.create_proxy("call_function", leaf, arguments, options)
                result: R = node
                return result
        return function(*arguments, **options)

    return leaf
