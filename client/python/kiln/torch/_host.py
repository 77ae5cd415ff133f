"""Small results are finished on the host, where a step costs less than a kernel's launch."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

import kiln

Array = NDArray[Any]


def call(method: str, **parameters: Any) -> dict[str, Any]:
    """Results that are not in `out` are NumPy arrays."""
    results: dict[str, Any] = kiln.default_client().call(method, as_numpy=True, **parameters)
    return results


def call_for_tensors(method: str, **parameters: Any) -> dict[str, Tensor]:
    """Results lie where the first tensor does."""
    results: dict[str, Tensor] = kiln.default_client().call(method, **parameters)
    return results


def to_host(tensor: Tensor) -> Array:
    array: Array = tensor.numpy(force=True)
    return array


def to_device(array: Array, device: torch.device) -> Tensor:
    # The driver stages pageable memory before it returns, so the copy need not be waited for.
    return torch.from_numpy(array).to(device, non_blocking=True)
