"""Small results are finished on the host, where a step costs less than a kernel's launch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import kiln

Array = NDArray[Any]


def call(method: str, out: Mapping[str, Tensor | Array], **parameters: Any) -> dict[str, Any]:
    """The client would copy each result to the first tensor's device. An array in `out` keeps it here."""
    results: dict[str, Any] = kiln.default_client().call(method, out=out, **parameters)
    return results


def empty_scores(shape: int | tuple[int, ...], logits: Tensor) -> Array:
    """For losses and log-probabilities."""
    return np.empty(shape, np.float64 if logits.dtype == torch.float64 else np.float32)


def empty_nms_results(images: int, capacity: int) -> dict[str, Array]:
    return {
        "counts": np.empty(images, np.int32),
        "indices": np.empty(capacity, np.int32),
        "classes": np.empty(capacity, np.int32),
        "scores": np.empty(capacity, np.float32),
    }


def to_host(tensor: Tensor) -> Array:
    array: Array = tensor.numpy(force=True)
    return array


def to_device(array: Array, device: torch.device, dtype: type[np.generic] | None = None) -> Tensor:
    # The driver stages pageable memory before it returns, so the copy need not be waited for.
    return torch.from_numpy(np.array(array, dtype, order="C")).to(device, non_blocking=True)
