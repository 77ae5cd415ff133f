"""Small results are finished on the host, where a step costs less than a kernel's launch."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import kiln

Array = NDArray[Any]


def call(method: str, out: dict[str, Tensor] | None = None, **parameters: Any) -> dict[str, Array]:
    """The results that `out` does not name, as NumPy arrays."""
    results = kiln.default_client().call(method, out=out, **parameters)
    return {name: to_host(value) for name, value in results.items() if not out or name not in out}


def to_host(tensor: Tensor) -> Array:
    return tensor.numpy(force=True)


def to_device(array: Array, device: torch.device, dtype: type[np.generic] | None = None) -> Tensor:
    # The driver stages pageable memory before it returns, so the copy need not be waited for.
    return torch.from_numpy(np.array(array, dtype, order="C")).to(device, non_blocking=True)
