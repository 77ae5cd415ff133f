"""Sends the drop-ins' requests. Small results are finished on the host, which costs less than a launch."""

from array import array
from collections.abc import Callable, Container, Mapping
from time import monotonic
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kiln._default import default_client
from kiln._direct_request import DirectRequest
from kiln._request import Request
from kiln._waiting import run_blocking

Array = NDArray[Any]


def call(
    method: str,
    options: dict[str, Any],
    inputs: Mapping[str, Any],
    out: Mapping[str, Tensor] = {},
    *,
    transposed: Container[str] = (),
    overwrites: bool = False,
    on_sent: Callable[[], None] | None = None,
) -> dict[str, Array]:
    """Gives the results that are not in `out`, whose tensors are new unless the call `overwrites` some.

    The `transposed` tensors go with their first two axes swapped. `on_sent` may be called, once at most,
    while the daemon works.
    """
    session, request = default_client()._session, DirectRequest(method, on_sent)
    operator = session.operators.get(method) or run_blocking(session.describe(method, monotonic()))
    if not overwrites and request.takes(options, inputs, out, transposed, operator, session.inline_bytes):
        return run_blocking(session.call(request, monotonic()))

    def general(name: str, value: Any) -> Any:
        if name in transposed:
            return value.transpose(0, 1)
        return np.frombuffer(value, value.typecode) if type(value) is array else value

    tensors = {name: general(name, value) for name, value in inputs.items()}
    outputs = {name: general(name, value) for name, value in out.items()}
    return _send(method, {**tensors, **options, "as_numpy": True}, outputs)


def call_for_tensors(method: str, **parameters: Any) -> dict[str, Tensor]:
    """Returns the results on the device of the first tensor."""
    return _send(method, parameters, None)


def _send(method: str, parameters: dict[str, Any], out: Mapping[str, Tensor] | None) -> dict[str, Any]:
    """`Client.call`, less its checks of the parameters, which the drop-ins have made."""
    return run_blocking(default_client()._session.call(Request(method, parameters, out), monotonic()))


def fetch(tensors: Mapping[str, Tensor | None], gpu: int) -> dict[str, Tensor]:
    """Copies tensors to the host. A capturing stream or a forked child is refused, as in a GPU call."""
    default_client()._session.exporter().wait(gpu)
    return {name: own.cpu() if own.is_cuda else own for name, own in tensors.items() if own is not None}


def to_host(tensor: Tensor) -> Array:
    values: Array = tensor.numpy(force=True)
    return values


def to_device(values: Array, device: torch.device) -> Tensor:
    # The driver stages pageable memory before it returns, so the copy need not be waited for.
    return torch.from_numpy(values).to(device, non_blocking=True)
