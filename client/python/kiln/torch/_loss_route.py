"""Chooses between the eager form of a loss and its operators."""

from torch import Tensor

from kiln._dtypes import PLAIN
from kiln.errors import BadArgument
from kiln.torch._arguments import Lengths, as_integers, as_lengths, as_scalar, check_reduction, packed_lengths
from kiln.torch._loss import Batch, Settings
from kiln.torch._loss_compiled import compiled_loss
from kiln.torch._loss_eager import eager_loss
from kiln.torch._routing import is_eager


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
    for value in settings:
        if type(value) not in PLAIN:
            settings = Settings(
                *[as_scalar(*field) for field in zip(Settings._fields, settings, strict=True)]
            )
            break
    if not settings.fastemit >= 0:
        raise BadArgument(f"fastemit: found {settings.fastemit}, expected 0 or more")
    eager = is_eager(logits, targets, input_lengths, label_lengths, starts)
    convert = packed_lengths if eager else as_lengths
    batch = Batch(
        as_integers("targets", targets),
        convert("input_lengths" if settings.method == "ctc_loss" else "logit_lengths", input_lengths),
        convert("target_lengths", label_lengths),
        starts,
    )
    return eager_loss(logits, batch, settings, inplace) if eager else compiled_loss(logits, batch, settings)
