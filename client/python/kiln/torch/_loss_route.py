"""Chooses between the eager and the compiled form of a loss."""

import torch
from torch import Tensor

from kiln.torch._arguments import check_reduction
from kiln.torch._loss import Batch, Settings
from kiln.torch._loss_compiled import compiled_loss
from kiln.torch._loss_eager import eager_loss


def differentiable_loss(logits: Tensor, batch: Batch, settings: Settings, inplace: bool) -> Tensor:
    check_reduction(settings.reduction)
    if not settings.fastemit >= 0:
        raise ValueError(f"fastemit: found {settings.fastemit}, expected 0 or more")
    if torch.compiler.is_compiling():
        return compiled_loss(logits, batch, settings)
    return eager_loss(logits, batch, settings, inplace)
