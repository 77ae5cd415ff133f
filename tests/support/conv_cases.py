"""Convolutions of values that float32 cannot hold, or that are not finite, and the check on their results."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tests.support.imaging_calls import FLOAT32_ERROR, ROUNDING, Question, conv_question, widened
from tests.support.tensors import DTYPE_NAMES, Request, Result, to_type

References = Mapping[str, Callable[..., Result]]

FLOAT64_ERROR = 1e-13

# Each case is named for the kernel that a GPU uses for its dx.
ROUTES: dict[str, Request] = {
    "thin": {"x": (2, 3, 7, 6), "w": (6, 1, 3, 3), "groups": 3, "padding": 1},
    "joined": {"x": (1, 3, 9, 10), "w": (18, 3, 5, 3), "stride": 2, "padding": [2, 1]},
    "joined and flat": {"x": (1, 2, 1, 30), "w": (34, 2, 1, 5), "stride": [1, 2], "padding": [0, 2]},
    "packed": {"x": (7, 15, 4, 5), "w": (15, 15, 3, 3), "padding": 1},
    "gathered": {"x": (2, 10, 9, 8), "w": (10, 5, 3, 2), "groups": 2, "stride": [2, 3], "dilation": [2, 1]},
}


def _tensors(question: Question) -> Result:
    return {name: each for name, each in question.request.items() if isinstance(each, np.ndarray)}


def with_tensors(question: Question, tensors: Result, references: References) -> Question:
    """The same question about other values."""
    changed = replace(question, request=question.request | tensors)
    wide = {name: widened(each) for name, each in _tensors(changed).items()}
    with np.errstate(invalid="ignore"):
        return replace(changed, exact=references[question.method](**changed.request | wide))


def far_from_one(method: str, shape: Request, seed: int, references: References) -> Question:
    """f64 values that differ only past float32's digits, or lie past its range."""
    random, question = np.random.default_rng(seed), conv_question(method, dtypes=["f64"] * 3, **shape)
    scales = dict(zip(("x", "w", "dy"), 10.0 ** random.uniform(-100, 100, 3), strict=True))
    scales["bias"] = scales["x"] * scales["w"]
    tensors = {
        name: scales[name] * (random.choice([0, 1e8]) + random.normal(size=each.shape))
        for name, each in _tensors(question).items()
    }
    return with_tensors(question, tensors, references)


def not_finite(
    method: str, shape: Request, dtype: str, name: str, seed: int, references: References
) -> Question:
    """The tensor `name` has an inf in its first place, and two more infs or NaNs."""
    random, question = np.random.default_rng(seed), conv_question(method, dtypes=[dtype] * 3, **shape)
    values = widened(question.request[name]).copy()
    values.flat[random.integers(values.size, size=2)] = random.choice([np.inf, -np.inf, np.nan], 2)
    values.flat[0] = np.inf
    return with_tensors(question, {name: to_type(values, dtype)}, references)


def assert_exact_to_its_type(question: Question, got: Result) -> None:
    """Each inf and NaN is where it is due, and the rest is as near as the type's sums allow."""
    dtype = DTYPE_NAMES[question.dtype]
    assert got.keys() == question.exact.keys()
    for name, exact in question.exact.items():
        largest = np.abs(exact[np.isfinite(exact)]).max(initial=0)
        error = (FLOAT64_ERROR if dtype == "f64" else FLOAT32_ERROR) * largest
        np.testing.assert_allclose(widened(got[name]), exact, ROUNDING[dtype], error, err_msg=name)
