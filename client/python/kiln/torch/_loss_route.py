"""Chooses between the eager and the compiled form of a loss."""

import torch
from torch import Tensor

from kiln.torch._arguments import Lengths, as_labels, as_lengths, check_reduction, packed_lengths
from kiln.torch._loss import Batch, Settings
from kiln.torch._loss_compiled import compiled_loss
from kiln.torch._loss_eager import eager_loss


def differentiable_loss(
    logits: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    label_lengths: Lengths,
    settings: Settings,
    inplace: bool,
    starts: Tensor | None = None,
) -> Tensor:
    check_reduction(settings.reduction)
    if not settings.fastemit >= 0:
        raise ValueError(f"fastemit: found {settings.fastemit}, expected 0 or more")
    if torch.compiler.is_compiling():
        batch = Batch(as_labels(targets), as_lengths(input_lengths), as_lengths(label_lengths), starts)
        return compiled_loss(logits, batch, settings)
    batch = Batch(as_labels(targets), packed_lengths(input_lengths), packed_lengths(label_lengths), starts)
    return eager_loss(logits, batch, settings, inplace)
