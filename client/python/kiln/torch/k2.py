"""k2's transducer losses and pruning. docs/api/speech.md maps its calls to kiln's.

Any other name comes from k2 itself, so a model needs only `from kiln.torch import k2`.
"""

import importlib
import warnings
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from kiln.errors import BadArgument, Unsupported
from kiln.torch import _pruned, _rnnt
from kiln.torch._arguments import as_integers, as_scalar, check_floats, check_tensors
from kiln.torch._host import fill
from kiln.torch._operator import operator
from kiln.torch._routing import fx_leaf, is_eager
from kiln.torch._simple import SimpleSettings, simple_loss

__all__ = [
    "do_rnnt_pruning",
    "get_rnnt_prune_ranges",
    "rnnt_loss",
    "rnnt_loss_pruned",
    "rnnt_loss_simple",
    "rnnt_loss_smoothed",
]

_SimpleResult: TypeAlias = Tensor | tuple[Tensor, tuple[Tensor, Tensor]]
_TOPOLOGIES = ("regular", "modified", "constrained")


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    try:
        return getattr(importlib.import_module("k2"), name)
    except ImportError as failure:
        raise AttributeError(
            f"kiln.torch.k2 has no {name}, and k2 itself cannot be imported to supply it: {failure}"
        ) from None


@fx_leaf
def rnnt_loss(
    logits: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "mean",
) -> Tensor:
    """`k2.rnnt_loss`, for logits [B, T, S + 1, C]."""
    check_tensors(logits=logits, symbols=symbols)
    batch = symbols, *_batch_lengths(boundary, logits, symbols, rnnt_type)
    options = _lattice(rnnt_type, delay_penalty)
    return _rnnt.rnnt_loss(logits, *batch, termination_symbol, reduction=reduction, **options)


@fx_leaf
def rnnt_loss_simple(
    lm: Tensor,
    am: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "mean",
    return_grad: bool = False,
) -> _SimpleResult:
    """`k2.rnnt_loss_simple`, for `lm` [B, S + 1, C] and `am` [B, T, C]."""
    rest = boundary, rnnt_type, delay_penalty, reduction, return_grad
    return rnnt_loss_smoothed(lm, am, symbols, termination_symbol, 0.0, 0.0, *rest)


@fx_leaf
def rnnt_loss_smoothed(
    lm: Tensor,
    am: Tensor,
    symbols: Tensor,
    termination_symbol: int,
    lm_only_scale: float = 0.1,
    am_only_scale: float = 0.1,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "mean",
    return_grad: bool = False,
) -> _SimpleResult:
    """`k2.rnnt_loss_smoothed`. With `return_grad` it also gives the labels' and the blanks' occupancies."""
    check_tensors(lm=lm, am=am, symbols=symbols)
    scales = {"lm_only_scale": lm_only_scale, "am_only_scale": am_only_scale}
    options: dict[str, Any] = {**_lattice(rnnt_type, delay_penalty), **scales}
    settings = SimpleSettings(termination_symbol, None, return_occupancies=return_grad, **options)
    loss, _, blanks, labels = simple_loss(
        am, lm, symbols, *_batch_lengths(boundary, am, symbols, rnnt_type), reduction, settings
    )
    if not return_grad:
        return loss
    # The extra frame of a regular lattice is how get_rnnt_prune_ranges tells the topologies apart.
    labels = functional.pad(labels, (0, 0, 0, 1)) if rnnt_type == "regular" else labels
    return loss, (labels.mT, blanks.mT)


def get_rnnt_prune_ranges(px_grad: Tensor, py_grad: Tensor, boundary: Tensor, s_range: int) -> Tensor:
    """`k2.get_rnnt_prune_ranges`: the nodes [B, T, s_range] that each frame keeps.

    The width is raised with a warning if an item needs more, and is at most S + 1. Since it depends on
    `boundary`, this waits for the GPU if that lies there.
    """
    check_tensors(px_grad=px_grad, py_grad=py_grad, boundary=boundary)
    check_floats("py_grad", py_grad)
    if py_grad.ndim != 3:
        raise BadArgument(f"py_grad: found the shape {list(py_grad.shape)}, expected [B, S + 1, T]")
    items, nodes, frames = py_grad.shape
    if px_grad.shape not in ((items, nodes - 1, frames), (items, nodes - 1, frames + 1)):
        raise BadArgument(
            f"px_grad: found the shape {list(px_grad.shape)}, expected [B, S, T + 1] or [B, S, T] "
            f"beside py_grad of {list(py_grad.shape)}"
        )
    width, is_regular = as_scalar("s_range", s_range), px_grad.shape[2] != frames
    if not (isinstance(width, int) and width >= 1):
        raise BadArgument(f"s_range: found {width}, expected a whole number from 1 up")
    if is_regular and torch.compiler.is_exporting():
        raise Unsupported(
            "torch.export cannot follow get_rnnt_prune_ranges for the regular type, whose width depends on "
            "boundary's values; call kiln.torch.rnnt_simple_loss with prune_width"
        )
    on_host = boundary.cpu()
    lengths = _lengths(on_host, items, nodes - 1, frames, is_regular)
    least = max((-(-s // max(t, 1)) + 1 for _, _, s, t in on_host.tolist()), default=1) if is_regular else 1
    if width < least:
        warnings.warn(f"s_range: found {width}, and raised it to {least}, as an item needs", stacklevel=2)
    width = min(max(width, least), nodes)
    topology = "regular" if is_regular else "modified"
    starts = _starts(py_grad.detach().mT, px_grad.detach().mT[:, :frames], *lengths, width, topology)
    return starts.unsqueeze(2) + torch.arange(width, device=starts.device)


@fx_leaf
def do_rnnt_pruning(am: Tensor, lm: Tensor, ranges: Tensor) -> tuple[Tensor, Tensor]:
    """`k2.do_rnnt_pruning`: the joiner's inputs at the nodes kept, [B, T, s_range, D] each."""
    check_tensors(am=am, lm=lm, ranges=ranges)
    if not (
        am.ndim == lm.ndim == ranges.ndim == 3 and am.shape[:2] == ranges.shape[:2] and len(lm) == len(am)
    ):
        raise BadArgument(
            f"am, lm and ranges: found the shapes {list(am.shape)}, {list(lm.shape)} and "
            f"{list(ranges.shape)}, expected [B, T, D], [B, S + 1, D] and [B, T, s_range]"
        )
    rows = as_integers("ranges", ranges).long().flatten(1).unsqueeze(2).expand(-1, -1, lm.shape[2])
    return am.unsqueeze(2).expand(-1, -1, ranges.shape[2], -1), lm.gather(1, rows).unflatten(
        1, ranges.shape[1:]
    )


@fx_leaf
def rnnt_loss_pruned(
    logits: Tensor,
    symbols: Tensor,
    ranges: Tensor,
    termination_symbol: int,
    boundary: Tensor | None = None,
    rnnt_type: str = "regular",
    delay_penalty: float = 0.0,
    reduction: str = "mean",
    use_hat_loss: bool = False,
) -> Tensor:
    """`k2.rnnt_loss_pruned`, for logits [B, T, s_range, C] at the nodes in `ranges`."""
    check_tensors(logits=logits, symbols=symbols, ranges=ranges)
    if logits.ndim != 4 or ranges.shape != logits.shape[:3] or ranges.shape[2] == 0:
        raise BadArgument(
            f"logits and ranges: found the shapes {list(logits.shape)} and {list(ranges.shape)}, "
            "expected [B, T, s_range, C] and [B, T, s_range]"
        )
    if ranges.shape[2] == 1 and rnnt_type != "modified" and symbols.numel() > 0:
        raise BadArgument(
            f"ranges: found an s_range of 1, expected at least 2 for the rnnt_type {rnnt_type!r}"
        )
    return _pruned.rnnt_pruned_loss(
        _hat_log_probs(logits, termination_symbol) if use_hat_loss else logits,
        symbols,
        *_batch_lengths(boundary, logits, symbols, rnnt_type),
        ranges[:, :, 0],
        termination_symbol,
        reduction=reduction,
        fused_log_softmax=not use_hat_loss,
        **_lattice(rnnt_type, delay_penalty),
    )


def _hat_log_probs(logits: Tensor, blank: int) -> Tensor:
    """The blank has a sigmoid of its own (Variani et al., "Hybrid autoregressive transducer", 2020)."""
    if blank != 0:
        raise BadArgument(f"termination_symbol: found {blank}, expected 0 with use_hat_loss")
    check_floats("logits", logits)
    wide = logits if logits.dtype == torch.float64 else logits.float()
    gate, labels = wide[..., :1], wide[..., 1:].log_softmax(-1)
    return torch.cat([functional.logsigmoid(gate), functional.logsigmoid(-gate) + labels], -1)


def _lattice(rnnt_type: str, delay_penalty: float) -> dict[str, Any]:
    """As in k2, a penalty below 0 is none."""
    if rnnt_type not in _TOPOLOGIES:
        raise BadArgument(f"rnnt_type: found {rnnt_type!r}, expected one of {_TOPOLOGIES}")
    return {"topology": rnnt_type, "delay_penalty": max(as_scalar("delay_penalty", delay_penalty), 0.0)}


def _batch_lengths(
    boundary: Tensor | None, values: Tensor, symbols: Tensor, rnnt_type: str
) -> tuple[Tensor, Tensor]:
    if symbols.ndim != 2 or values.ndim < 2:
        raise BadArgument(
            f"symbols: found the shape {list(symbols.shape)} beside values of {list(values.shape)}, "
            "expected [B, S] beside [B, T, ...]"
        )
    return _lengths(boundary, values.shape[0], symbols.shape[1], values.shape[1], rnnt_type == "regular")


def _lengths(
    boundary: Tensor | None, items: int, symbols: int, frames: int, is_regular: bool
) -> tuple[Tensor, Tensor]:
    """Each item's frames and symbols. As in k2, only a regular lattice may have more symbols than frames."""
    if boundary is None:
        if not is_regular and symbols > frames:
            raise BadArgument(
                f"symbols: found {symbols} in {frames} frames, expected no more than the frames"
            )
        return torch.full((items,), frames), torch.full((items,), symbols)
    check_tensors(boundary=boundary)
    if boundary.shape != (items, 4):
        raise BadArgument(f"boundary: found the shape {list(boundary.shape)}, expected [B, 4]")
    begins, ends = as_integers("boundary", boundary).split(2, 1)
    if boundary.is_cuda or not is_eager(boundary):  # the loss then refuses the length -1, and nothing waits
        is_bad = begins != 0 if is_regular else (begins != 0) | (ends[:, :1] > ends[:, 1:])
        ends = ends.masked_fill(is_bad, -1)
        return ends[:, 1], ends[:, 0]
    for item, (*first, s, t) in enumerate(boundary.tolist()):
        if any(first) or not (0 <= s <= symbols and 0 <= t <= frames and (is_regular or s <= t)):
            raise BadArgument(
                f"boundary[{item}]: found {[*first, s, t]}, expected [0, 0, S, T] with S up to {symbols} "
                f"and T up to {frames}{'' if is_regular else ', and S at most T in this rnnt_type'}"
            )
    return ends[:, 1], ends[:, 0]


def _fake_starts(blanks: Tensor, *_: Any) -> Tensor:
    return blanks.new_empty(blanks.shape[:2], dtype=torch.int32)


@operator("rnnt_prune_starts", _fake_starts, ignores_tangents=True)
def _starts(
    blanks: Tensor, labels: Tensor, input_lengths: Tensor, label_lengths: Tensor, width: int, topology: str
) -> Tensor:
    starts = _fake_starts(blanks)
    parameters = {
        "blank_occupancies": blanks,
        "label_occupancies": labels,
        "input_lengths": input_lengths,
        "label_lengths": label_lengths,
        "prune_width": width,
        "topology": topology,
    }
    fill("rnnt_prune_starts", parameters, {"starts": starts})
    return starts
