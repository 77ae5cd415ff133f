"""Makes the drop-ins' calls on the default client, which then skips the checks that they have made."""

from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from kiln._default import default_client

Array = NDArray[Any]


def fill(method: str, parameters: dict[str, Any], out: dict[str, Tensor]) -> dict[str, Array]:
    """Writes the tensors of `out`, which autograd has not saved, and gives the other results on the host."""
    found: dict[str, Array] = default_client()._session.fill(method, parameters, out)
    return found


def call(method: str, parameters: dict[str, Any], orders: Mapping[str, Any] = {}) -> dict[str, Tensor]:
    """Gives new tensors on the first one's device. Those in `orders` get that order, unless empty."""
    found: dict[str, Tensor] = default_client()._session.call(method, parameters, None, orders)
    return found


def to_host(tensor: Tensor) -> Array:
    values: Array = tensor.numpy(force=True)
    return values


def to_device(values: Array, device: torch.device) -> Tensor:
    # The driver stages pageable memory before it returns, so the copy need not be waited for.
    return torch.from_numpy(values).to(device, non_blocking=True)
