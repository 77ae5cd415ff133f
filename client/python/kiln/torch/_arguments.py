"""Checks and conversions that the drop-ins share. The daemon checks the rest."""

from array import array
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

Lengths: TypeAlias = Tensor | Sequence[int] | int


def check_tensors(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"{name}: found {type(value).__name__}, expected a torch.Tensor")


def check_reduction(reduction: str) -> None:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f'reduction: found "{reduction}", expected "none", "mean" or "sum"')


def as_labels(labels: Tensor) -> Tensor:
    return labels if labels.dtype in (torch.int32, torch.int64) else labels.long()


def as_lengths(lengths: Lengths) -> Tensor:
    if not isinstance(lengths, Tensor):
        lengths = torch.tensor(lengths, device="cpu")
    if lengths.is_floating_point() and lengths.numel():
        raise TypeError(f"lengths: found {lengths.dtype}, expected integers")
    return as_labels(lengths if lengths.dim() == 1 else lengths.reshape(-1))


def packed_lengths(lengths: Lengths) -> Any:
    """A plain sequence of integers as an array("q"), which takes a tenth of a tensor's time to send."""
    if isinstance(lengths, (list, tuple)):
        try:
            return array("q", lengths)
        except (TypeError, OverflowError):
            pass
    return as_lengths(lengths)


def loss_dtype(logits: Tensor) -> torch.dtype:
    return torch.float64 if logits.dtype == torch.float64 else torch.float32
