"""Seeded requests for every operator, and seeded mistakes to put in them."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from tests.support.imaging_calls import CONV_METHODS, RADON_METHODS, conv_question, random_conv_shape
from tests.support.loss_batches import KINDS, REDUCTIONS, concatenated, ragged_batch, typed
from tests.support.loss_calls import Call
from tests.support.masks_reference import masks_request
from tests.support.radon_reference import WINDOWS, Geometry
from tests.support.random_requests import random_request
from tests.support.strided import reversed_axes, unaligned_rows, with_gaps
from tests.support.tensors import DTYPES, VALUE_TYPES, Array, Request, to_type
from tests.support.variant_scenes import VARIANTS, crowded_scene, with_variant

T = TypeVar("T")

# A loss goes by its kind, since pruned RNN-T shares its method.
OPERATORS = (
    "nms",
    *KINDS,
    "ctc_decode",
    "rnnt_gradient",
    "rnnt_prune_starts",
    *RADON_METHODS,
    *CONV_METHODS,
    "masks",
)

# One or more of each kind that libkiln can set. None of them asks for much work.
ANY_VALUES: list[Any] = [
    *(True, False, 0, 1, 3, -1, 40, -(2**63)),
    *(0.0, 0.5, -2.5, 1e300, float("nan"), float("inf")),
    *("", "sum", "ios", "hann", "é" * 70, b"xyxy", [2, 1], [0, -1]),
    *(
        np.array(2),
        np.full(1, 0.5, "f4"),
        np.array([1, 2], "i4"),
        np.ones((0, 4)),
        np.ones((2, 1, 2), np.float16),
    ),
]
BAD_COMMON_VALUES: list[Request] = [
    {"backend": "tpu"},
    {"backend": 1},
    {"timeout_ms": -1},
    {"timeout_ms": 0},
    {"colour": 1},
    {"a name that is far longer than any parameter's, and than a message would quote": True},
]


def pick(rng: np.random.Generator, choices: Sequence[T]) -> T:
    return choices[int(rng.integers(len(choices)))]


def random_loss(kind: str, seed: int) -> Call:
    rng = np.random.default_rng(seed)
    labels = int(rng.choice([0, 3, 17, 40, 140]))
    sizes = {
        "batch": int(rng.integers(1, 4)),
        "frames": int(rng.integers(1, 12) + (0 if kind in ("rnnt", "simple", "tdt") else 2 * labels)),
        "labels": labels,
        "classes": int(rng.choice([5, 33] if labels > 17 else [5, 33, 200, 1100])),
    }
    call = typed(ragged_batch(kind, seed, **sizes), rng.choice(["f32", "f32", *VALUE_TYPES]))
    options: Request = {} if kind == "align" else {"grad": rng.random() < 0.8}
    options |= {"prune_width": labels + 1} if kind == "simple" else {"normalized": rng.random() < 0.3}
    if kind != "align" and rng.random() < 0.5:
        options["grad_scale"] = rng.uniform(0.5, 2, pick(rng, [1, sizes["batch"]])).astype(np.float32)
    if kind in ("rnnt", "pruned", "tdt") and rng.random() < 0.5:
        options |= {"fastemit": rng.random(), "clamp": 0.05 + rng.random()}
    if kind != "align" and rng.random() < 0.4:
        options["reduction"] = pick(rng, REDUCTIONS)
    if rng.random() < 0.3:
        call = concatenated(call, spare=pick(rng, [0, 5])) | {"max_label_length": pick(rng, [None, labels])}
    if kind in ("rnnt", "pruned", "simple") and rng.random() < 0.4:
        options |= {
            "topology": pick(rng, ["regular", "modified", "constrained"]),
            "delay_penalty": pick(rng, [0, 0.01]),
        }
    if kind == "simple" and rng.random() < 0.5:
        options |= {"lm_only_scale": 0.25, "return_occupancies": rng.random() < 0.5}
    return call | options


def random_call(operator: str, seed: int) -> tuple[str, Request]:
    """Gives a method and valid parameters, in any type and layout."""
    rng = np.random.default_rng([seed, 2])
    method = operator
    if operator == "nms":
        request = _random_nms(rng, seed)
    elif operator == "masks":
        counts, channels = rng.integers(1, 4, rng.integers(1, 4)).tolist(), int(rng.integers(1, 10))
        samples, pixels = map(tuple, rng.integers(1, 20, (2, 2)).tolist())
        request = masks_request(counts, channels, samples, pixels, [pick(rng, VALUE_TYPES) for _ in range(3)])
    elif operator == "ctc_decode":
        aligned, beam = random_loss("align", seed).request, pick(rng, [None, 1, 5])
        request = {name: aligned[name] for name in ("logits", "input_lengths", "normalized")}
        request |= {"beam": beam, "nbest": min(2, beam or 1), "blank_skip": pick(rng, [None, 0.2])}
    elif operator == "rnnt_gradient":
        request = ragged_batch("rnnt", seed).request
        request["factors"] = rng.random((*request["logits"].shape[:3], pick(rng, [4, 4, 6])), np.float32)
        request["labels"] = np.minimum(request["labels"], 4)
    elif operator == "rnnt_prune_starts":
        blanks = rng.random((*rng.integers(1, 9, 2), int(rng.integers(2, 9))), np.float32)
        request = {
            "blank_occupancies": blanks,
            "label_occupancies": blanks[..., 1:] ** 2,
            "topology": "modified",
        }
        request["prune_width"] = int(rng.integers(1, 4))
    elif operator in KINDS:
        call = random_loss(operator, seed)
        method, request = call.method, call.request
    elif operator in RADON_METHODS:
        request = _random_radon(rng, method)
    else:
        dtypes = [pick(rng, VALUE_TYPES) for _ in range(3)] if seed % 3 == 0 else [pick(rng, VALUE_TYPES)] * 3
        request = conv_question(method, dtypes=dtypes, **random_conv_shape(seed, 5, 9)).request
    for name in _tensor_names(request):
        if rng.random() < 0.2:
            request[name] = pick(rng, [reversed_axes, with_gaps, unaligned_rows])(request[name])
    return method, request


def with_mistake(rng: np.random.Generator, request: Request, names: Sequence[str]) -> Request:
    """Changes one parameter, which may leave the request valid. `names` are all that the method has."""
    kind, tensors = rng.random(), [name for name in _tensor_names(request) if request[name].size > 1]
    if kind < 0.1:
        return request | pick(rng, BAD_COMMON_VALUES)
    if kind < 0.2:
        return request | {pick(rng, list(request)): None}
    if kind < 0.5 or not tensors:
        return request | {pick(rng, names): pick(rng, ANY_VALUES)}
    name = pick(rng, tensors)
    change = misshapen if kind < 0.7 else _with_odd_element
    return request | {name: change(rng, request[name])}


def misshapen(rng: np.random.Generator, tensor: Array) -> Array:
    """Gives a tensor of another type, rank or size."""
    changes = [np.ones(tensor.shape, pick(rng, list(DTYPES.values()))), tensor[None], tensor.ravel()]
    return np.array(pick(rng, [*changes, tensor[1:], tensor[..., 1:], np.concatenate([tensor] * 2)]))


def _with_odd_element(rng: np.random.Generator, tensor: Array) -> Array:
    changed = np.array(tensor)
    odd = [-1, 0, 2000, 2**31 - 1] if tensor.dtype.kind == "i" else [np.nan, np.inf, -np.inf, 180.0]
    name = next(name for name, dtype in DTYPES.items() if dtype == tensor.dtype)
    # Padding is at the end, where a mistake would go unseen.
    changed.flat[int(rng.random() ** 2 * tensor.size)] = to_type(np.array([pick(rng, odd)]), name)[0]
    return changed


def _tensor_names(request: Request) -> list[str]:
    return [name for name, value in request.items() if isinstance(value, np.ndarray)]


def _random_nms(rng: np.random.Generator, seed: int) -> Request:
    if rng.random() < 0.6:
        request = random_request(seed)
    else:
        request = with_variant(crowded_scene(seed), pick(rng, list(VARIANTS)))
    return request | pick(rng, [{}, {"padded": True, "max_total": pick(rng, [3, 100, 1024, 1025])}])


def _random_radon(rng: np.random.Generator, method: str) -> Request:
    height, width, angles, detectors = rng.integers(1, 20, 4).tolist()
    fan = pick(rng, [None, (np.hypot(height, width) * rng.uniform(0.6, 3), rng.uniform(0, 60))])
    spacing, offset = rng.uniform(0.5, 2.5), pick(rng, [0, rng.uniform(-3, 3)])
    geometry = Geometry(height, width, rng.uniform(-7, 7, angles), detectors, spacing, fan, offset)
    values = rng.normal(size=(*pick(rng, [(), (1,), (3,)]), *geometry.input_shape(method)))
    settings = {"filter": pick(rng, [*WINDOWS, "none"])} if method.startswith("fbp") else {}
    return geometry.request(method, to_type(values, pick(rng, VALUE_TYPES))) | settings
