"""Each method's signature, written once for both clients. None leaves a parameter to the daemon's default."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Literal, TypeVar

from kiln._arguments import checked, has_integers, scalar_of
from kiln._dtypes import Tensor
from kiln.errors import BadType
from kiln.results import Alignment, ConvGradients, Detections, Hypotheses, Loss, SimpleLoss

T = TypeVar("T")

Results = dict[str, Any]
Outputs = Mapping[str, Tensor] | None
Backend = Literal["cpu", "cuda"] | None
Reduction = Literal["none", "sum", "mean", "mean_by_length"] | None
Topology = Literal["regular", "modified", "constrained"] | None
BoxFormat = Literal["xyxy", "xywh", "cxcywh", "cxcywha"] | None
Pair = int | Sequence[int] | None

# A call's method, parameters and outputs, and the function that makes its return value from its results.
Invocation = tuple[str, Mapping[str, Any], Outputs, Callable[[Results], T]]


@functools.cache
def _maker(kind: type[T]) -> Callable[[Results], T]:
    known = frozenset(kind.__annotations__)

    def make(results: Results) -> T:
        if not known.issuperset(results):  # a later daemon may add some
            results = {name: value for name, value in results.items() if name in known}
        return kind(**results)

    return make


def _invocation(method: str, given: Mapping[str, Any], make: Callable[[Results], T]) -> Invocation[T]:
    """`given` has the parameters and `out`."""
    parameters = checked(given)
    out = parameters.pop("out", None)
    is_normalized = "normalized" in parameters and scalar_of("normalized", parameters["normalized"])
    if is_normalized and has_integers(parameters.get("logits")):
        found = parameters["logits"].dtype
        raise BadType(
            f"logits: found the type {found} beside normalized, expected log-probabilities as floats"
        )
    return method, parameters, out, make


def call(method: str, /, *, out: Outputs = None, **parameters: Any) -> Invocation[Results]:
    """Calls any method. Arrays and tensors may be among the parameters, and None is absent.

    With `as_numpy=True`, results that come in the reply are NumPy arrays, and so stay on the host.
    """
    return _invocation(method, {**parameters, "out": out}, dict)


def info() -> Invocation[Results]:
    """The daemon's version, backends, devices, methods and limits."""
    return "info", {}, None, dict


def stats() -> Invocation[Results]:
    """The daemon's counters and gauges."""
    return "stats", {}, None, dict


def metrics() -> Invocation[str]:
    """The daemon's metrics, in Prometheus's text format."""
    return "metrics", {}, None, lambda results: str(results["text"])


def health() -> Invocation[Results]:
    """Has each device answer. Raises DeviceError if one has hung or failed."""
    return "health", {}, None, dict


def tuning() -> Invocation[Results]:
    """The launch parameters that the daemon has timed, and those that it chose."""
    return "tuning", {}, None, dict


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float | None = None,
    *,
    score_threshold: float | Tensor | None = None,
    classes: Tensor | None = None,
    objectness: Tensor | None = None,
    max_per_class: int | None = None,
    max_total: int | None = None,
    box_format: BoxFormat = None,
    best_class: bool | None = None,
    class_agnostic: bool | None = None,
    return_boxes: bool | None = None,
    padded: bool | None = None,
    overlap: Literal["iou", "ios", "diou", "probiou"] | None = None,
    soft: Literal["linear", "gaussian"] | None = None,
    sigma: float | None = None,
    return_parents: bool | None = None,
    wide_indices: bool | None = None,
    sigmoid: bool | None = None,
    top_k: int | None = None,
    levels: Tensor | None = None,
    top_k_per_class: int | None = None,
    anchors: Tensor | None = None,
    delta_weights: Tensor | None = None,
    clip: Tensor | None = None,
    min_size: float | None = None,
    rule: Literal["greedy", "fast"] | None = None,
    result_format: BoxFormat = None,
    transform: Tensor | None = None,
    extras: Tensor | None = None,
    backend: Backend = None,
    timeout_ms: int | None = None,
    out: Outputs = None,
) -> Invocation[Detections]:
    """Non-maximum suppression of one image's boxes, or of a batch's."""
    return _invocation("nms", locals(), _maker(Detections))


def masks(
    prototypes: Tensor,
    coefficients: Tensor,
    boxes: Tensor,
    counts: Tensor,
    height: int,
    width: int,
    *,
    backend: Backend = None,
    timeout_ms: int | None = None,
    out: Outputs = None,
) -> Invocation[Tensor]:
    """The uint8 masks [K,height,width] inside boxes, from prototypes [B,M,h,w] and coefficients [K,M]."""
    return _invocation("masks", locals(), itemgetter("masks"))


def ctc_loss(
    logits: Tensor,
    labels: Tensor,
    input_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    *,
    max_label_length: int | None = None,
    blank: int | None = None,
    normalized: bool | None = None,
    grad: bool | None = None,
    grad_scale: Tensor | None = None,
    reduction: Reduction = None,
    zero_infinity: bool | None = None,
    backend: Backend = None,
    timeout_ms: int | None = None,
    out: Outputs = None,
) -> Invocation[Loss]:
    """The CTC loss of logits [B,T,V], and its gradient."""
    return _invocation("ctc_loss", locals(), _maker(Loss))


def rnnt_loss(
    logits: Tensor,
    labels: Tensor,
    input_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    *,
    max_label_length: int | None = None,
    blank: int | None = None,
    normalized: bool | None = None,
    grad: bool | None = None,
    grad_scale: Tensor | None = None,
    reduction: Reduction = None,
    zero_infinity: bool | None = None,
    fastemit: float | None = None,
    clamp: float | None = None,
    starts: Tensor | None = None,
    topology: Topology = None,
    delay_penalty: float | None = None,
    return_factors: bool | None = None,
    backend: Backend = None,
    timeout_ms: int | None = None,
    out: Outputs = None,
) -> Invocation[Loss]:
    """The RNN-T loss of logits [B,T,U+1,V], or [B,T,R,V] with `starts`, and its gradient."""
    return _invocation("rnnt_loss", locals(), _maker(Loss))


def rnnt_gradient(
    logits: Tensor,
    labels: Tensor,
    input_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    *,
    factors: Tensor,
    max_label_length: int | None = None,
    blank: int | None = None,
    grad_scale: Tensor | None = None,
    reduction: Reduction = None,
    clamp: float | None = None,
    starts: Tensor | None = None,
    backend: Backend = None,
    timeout_ms: int | None = None,
    out: Outputs = None,
) -> Invocation[Tensor]:
    """The gradient of an earlier `rnnt_loss` or `tdt_loss` of the same input, from its factors."""
    return _invocation("rnnt_gradient", locals(), itemgetter("grad"))


def ctc_align(
    logits: Tensor,
    labels: Tensor,
    input_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    *,
    max_label_length: int | None = None,
    blank: int | None = None,
    normalized: bool | None = None,
    zero_infinity: bool | None = None,
    backend: Backend = None,
    timeout_ms: int | None = None,
    out: Outputs = None,
) -> Invocation[Alignment]:
    """The most probable alignment of the labels to logits [B,T,V]."""
    return _invocation("ctc_align", locals(), _maker(Alignment))


def ctc_decode(
    logits: Tensor,
    input_lengths: Tensor | None = None,
    *,
    blank: int | None = None,
    normalized: bool | None = None,
    beam: int | None = None,
    nbest: int | None = None,
    blank_skip: float | None = None,
    backend: Backend = None,
    timeout_ms: int | None = None,
    out: Outputs = None,
) -> Invocation[Hypotheses]:
    """Decodes logits [B,T,V] greedily, or with a `beam` by prefix beam search."""
    return _invocation("ctc_decode", locals(), _maker(Hypotheses))


def rnnt_simple_loss(
    am: Tensor,
    lm: Tensor,
    labels: Tensor,
    input_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    *,
    max_label_length: int | None = None,
    blank: int | None = None,
    grad: bool | None = None,
    grad_scale: Tensor | None = None,
    reduction: Reduction = None,
    prune_width: int | None = None,
    topology: Topology = None,
    delay_penalty: float | None = None,
    lm_only_scale: float | None = None,
    am_only_scale: float | None = None,
    return_occupancies: bool | None = None,
    backend: Backend = None,
    timeout_ms: int | None = None,
    out: Outputs = None,
) -> Invocation[SimpleLoss]:
    """The RNN-T loss of am [B,T,V] + lm [B,U+1,V], and with `prune_width` the starts for pruning."""
    return _invocation("rnnt_simple_loss", locals(), _maker(SimpleLoss))


def rnnt_prune_starts(
    blank_occupancies: Tensor,
    label_occupancies: Tensor,
    input_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    *,
    prune_width: int,
    topology: Topology = None,
    backend: Backend = None,
    timeout_ms: int | None = None,
    out: Outputs = None,
) -> Invocation[Tensor]:
    """The starts [B,T] for pruning, from the simple loss's occupancies [B,T,U+1] and [B,T,U]."""
    return _invocation("rnnt_prune_starts", locals(), itemgetter("starts"))


def tdt_loss(
    logits: Tensor,
    labels: Tensor,
    input_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    *,
    durations: Tensor,
    sigma: float | None = None,
    return_factors: bool | None = None,
    max_label_length: int | None = None,
    blank: int | None = None,
    normalized: bool | None = None,
    grad: bool | None = None,
    grad_scale: Tensor | None = None,
    reduction: Reduction = None,
    zero_infinity: bool | None = None,
    fastemit: float | None = None,
    clamp: float | None = None,
    backend: Backend = None,
    timeout_ms: int | None = None,
    out: Outputs = None,
) -> Invocation[Loss]:
    """The TDT loss of logits [B,T,U+1,V+K], whose last K entries are for the durations, and its gradient."""
    return _invocation("tdt_loss", locals(), _maker(Loss))


def radon(
    image: Tensor,
    angles: Tensor,
    detectors: int | None = None,
    *,
    spacing: float | None = None,
    offset: float | None = None,
    source_distance: float | None = None,
    detector_distance: float | None = None,
    backend: Backend = None,
    timeout_ms: int | None = None,
    out: Outputs = None,
) -> Invocation[Tensor]:
    """The sinograms [B,A,D] of images [B,H,W], at angles [A] in radians."""
    return _invocation("radon", locals(), itemgetter("sinogram"))


def backproject(
    sinogram: Tensor,
    angles: Tensor,
    height: int,
    width: int,
    *,
    spacing: float | None = None,
    offset: float | None = None,
    source_distance: float | None = None,
    detector_distance: float | None = None,
    backend: Backend = None,
    timeout_ms: int | None = None,
    out: Outputs = None,
) -> Invocation[Tensor]:
    """The exact adjoint of `radon`: images [B,H,W] from sinograms [B,A,D]."""
    return _invocation("backproject", locals(), itemgetter("image"))


def fbp(
    sinogram: Tensor,
    angles: Tensor,
    height: int,
    width: int,
    *,
    filter: Literal["ramp", "shepp-logan", "cosine", "hamming", "hann", "none"] | None = None,
    spacing: float | None = None,
    offset: float | None = None,
    source_distance: float | None = None,
    detector_distance: float | None = None,
    backend: Backend = None,
    timeout_ms: int | None = None,
    out: Outputs = None,
) -> Invocation[Tensor]:
    """Images [B,H,W] reconstructed from sinograms [B,A,D] by filtered backprojection."""
    return _invocation("fbp", locals(), itemgetter("image"))


def fbp_adjoint(
    image: Tensor,
    angles: Tensor,
    detectors: int | None = None,
    *,
    filter: Literal["ramp", "shepp-logan", "cosine", "hamming", "hann", "none"] | None = None,
    spacing: float | None = None,
    offset: float | None = None,
    source_distance: float | None = None,
    detector_distance: float | None = None,
    backend: Backend = None,
    timeout_ms: int | None = None,
    out: Outputs = None,
) -> Invocation[Tensor]:
    """The exact adjoint of `fbp`: sinograms [B,A,D] from images [B,H,W]."""
    return _invocation("fbp_adjoint", locals(), itemgetter("sinogram"))


def conv2d(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Pair = None,
    padding: Pair = None,
    dilation: Pair = None,
    groups: int | None = None,
    tf32: bool | None = None,
    cudnn: bool | None = None,
    backend: Backend = None,
    timeout_ms: int | None = None,
    out: Outputs = None,
) -> Invocation[Tensor]:
    """PyTorch's convolution of x [N,C,H,W] with w [K,C/groups,R,S]."""
    return _invocation("conv2d", locals(), itemgetter("y"))


def conv2d_backward(
    x: Tensor,
    w: Tensor,
    dy: Tensor,
    *,
    stride: Pair = None,
    padding: Pair = None,
    dilation: Pair = None,
    groups: int | None = None,
    tf32: bool | None = None,
    cudnn: bool | None = None,
    dx: bool | None = None,
    dw: bool | None = None,
    db: bool | None = None,
    backend: Backend = None,
    timeout_ms: int | None = None,
    out: Outputs = None,
) -> Invocation[ConvGradients]:
    """The gradients of `conv2d`. `dx=False` leaves out dx, `db=False` db, and `dw=False` dw and db."""
    return _invocation("conv2d_backward", locals(), _maker(ConvGradients))
