"""What the typed calls return. Tensors are NumPy's or torch's, as the call's first tensor was."""

from __future__ import annotations

from dataclasses import dataclass

from kiln._dtypes import Tensor


@dataclass(eq=False)
class Detections:
    """The kept boxes, image after image; `counts` has each image's number."""

    counts: Tensor
    indices: Tensor
    classes: Tensor
    scores: Tensor
    boxes: Tensor | None = None
    parents: Tensor | None = None
    extras: Tensor | None = None


@dataclass(eq=False)
class Loss:
    loss: Tensor
    grad: Tensor | None = None
    factors: Tensor | None = None


@dataclass(eq=False)
class SimpleLoss:
    loss: Tensor
    am_grad: Tensor | None = None
    lm_grad: Tensor | None = None
    starts: Tensor | None = None
    blank_occupancies: Tensor | None = None
    label_occupancies: Tensor | None = None


@dataclass(eq=False)
class Alignment:
    path: Tensor
    frame_scores: Tensor
    score: Tensor


@dataclass(eq=False)
class Hypotheses:
    """Each item's hypotheses, best first. `tokens` and `frames` are padded with -1."""

    tokens: Tensor
    frames: Tensor
    lengths: Tensor
    scores: Tensor


@dataclass(eq=False)
class ConvGradients:
    dx: Tensor | None = None
    dw: Tensor | None = None
    db: Tensor | None = None
