"""NeMo's transducer loss, for RNN-T and TDT. docs/api/speech.md maps its calls to kiln's."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from kiln.errors import BadArgument, Unsupported
from kiln.torch._rnnt import rnnt_loss
from kiln.torch._routing import has_tracer
from kiln.torch._tdt import tdt_loss

__all__ = ["RNNTLoss"]

_REDUCTIONS = (None, "mean_batch", "mean", "mean_volume", "sum")
_RNNT_OPTIONS = {"fastemit_lambda": 0.0, "clamp": -1.0}
_OPTIONS: dict[str, Mapping[str, Any]] = {
    "default": _RNNT_OPTIONS,
    "warprnnt_numba": _RNNT_OPTIONS,
    "pytorch": {},
    "tdt": {**_RNNT_OPTIONS, "durations": None, "sigma": 0.0, "omega": 0.0},
    "tdt_pytorch": {"durations": None, "sigma": 0.0},
}


class RNNTLoss(torch.nn.Module):
    """`nemo.collections.asr.losses.rnnt.RNNTLoss`. The blank is the class `num_classes`."""

    def __init__(
        self,
        num_classes: int,
        reduction: str | None = "mean_batch",
        loss_name: str = "default",
        loss_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if reduction not in _REDUCTIONS:
            raise BadArgument(f"reduction: found {reduction!r}, expected one of {_REDUCTIONS}")
        if loss_name not in _OPTIONS:
            raise BadArgument(f"loss_name: found {loss_name!r}, expected one of {tuple(_OPTIONS)}")
        defaults = _OPTIONS[loss_name]
        options = {**defaults, **(loss_kwargs or {})}
        if unknown := sorted(options.keys() - defaults.keys()):
            raise BadArgument(f"loss_kwargs: found {unknown}, and {loss_name!r} takes only {list(defaults)}")
        if options.get("durations", ()) is None:
            raise BadArgument("loss_kwargs: found no durations, expected a list such as [0, 1, 2, 3, 4]")
        self.reduction = reduction
        self.num_classes = self.blank = num_classes
        self.fastemit_lambda, self.clamp = options.get("fastemit_lambda", 0.0), options.get("clamp", -1.0)
        self.durations = list(options["durations"]) if "durations" in options else None
        self.sigma, self.omega = options.get("sigma", 0.0), options.get("omega", 0.0)
        if not 0 <= self.omega <= 1:
            raise BadArgument(f"omega: found {self.omega}, expected a probability from 0 to 1")

    @property
    def _loss(self) -> "RNNTLoss":
        """NeMo's sampled joint network moves the blank through this name."""
        return self

    def forward(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor
    ) -> Tensor:
        """Takes logits [B, T, U + 1, num_classes + 1], with one more for each of TDT's durations."""
        expected = self.num_classes + 1 + len(self.durations or ())
        if self.durations is not None and log_probs.shape[-1] != expected:
            raise BadArgument(
                f"log_probs: found {log_probs.shape[-1]} entries for each node, expected {expected}: "
                "the classes, the blank and the durations"
            )
        batch = targets, input_lengths, target_lengths
        options = {"blank": self.blank, "clamp": self.clamp, "fastemit": self.fastemit_lambda}
        if self.durations is None:
            losses = rnnt_loss(log_probs, *batch, reduction="none", **options)
        elif self._draws_plain_loss():
            losses = rnnt_loss(log_probs[..., : self.num_classes + 1], *batch, reduction="none", **options)
        else:
            losses = tdt_loss(
                log_probs, *batch, self.durations, reduction="none", sigma=self.sigma, **options
            )
        if self.fastemit_lambda:  # NeMo scales the value that it reports, and not the gradient
            losses = losses + self.fastemit_lambda * losses.detach()
        return self.reduce(losses, target_lengths)

    def _draws_plain_loss(self) -> bool:
        if self.omega in (0, 1):
            return bool(self.omega)
        if not torch.compiler.is_dynamo_compiling() and has_tracer():
            raise Unsupported(
                f"omega: found {self.omega} under a tracer, which would keep one draw; expected 0 or 1"
            )
        return bool(random.random() < self.omega)

    def reduce(self, losses: Tensor | Sequence[Tensor], target_lengths: Tensor | Sequence[Tensor]) -> Tensor:
        """Also takes a list of each, as a joint network has them that runs on parts of a batch."""
        each, lengths = (
            given if isinstance(given, Tensor) else torch.cat(list(given))
            for given in (losses, target_lengths)
        )
        if self.reduction == "mean":
            return (each / lengths.to(each.device).clamp(min=1)).mean()
        if self.reduction == "mean_volume":
            return each.sum() / lengths.sum().clamp(min=1)
        return each.mean() if self.reduction == "mean_batch" else each.sum() if self.reduction else each
