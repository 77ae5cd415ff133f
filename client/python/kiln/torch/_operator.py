"""Makes a function an operator for torch.compile, while eager calls go round the dispatcher."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch

P = ParamSpec("P")
R = TypeVar("R")


def operator(name: str, fake: Callable[..., Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """For a function with no gradient. `fake` gives its results' shapes."""

    def register(function: Callable[P, R]) -> Callable[P, R]:
        registered: Any = torch.library.custom_op(f"kiln::{name}", function, mutates_args=())
        registered.register_fake(fake)

        @wraps(function)
        def route(*arguments: P.args, **options: P.kwargs) -> R:
            if not torch.compiler.is_compiling():
                return function(*arguments, **options)
            with torch.no_grad():
                results: R = registered(*arguments, **options)
            return results

        return route

    return register


def refuse_double_backward() -> None:
    """Called in a backward pass, where gradients are enabled only by create_graph."""
    if torch.is_grad_enabled():
        raise RuntimeError("kiln's losses have no second derivative: call backward without create_graph=True")
