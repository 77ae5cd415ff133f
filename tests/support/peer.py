"""Another library's NMS, set up for one request."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tests.support.tensors import Result

# (image, box, class)
Rows = set[tuple[int, int, int]]


@dataclass(frozen=True)
class Peer:
    strategy: str
    run: Callable[[], Any]  # all that a caller would wait for, ending with the answer on the host
    kept_rows: Callable[[Any], Rows]


def kept_rows(result: Result) -> Rows:
    images = np.repeat(np.arange(len(result["counts"])), result["counts"])
    return set(zip(images.tolist(), result["indices"].tolist(), result["classes"].tolist(), strict=True))


def verdict_on(got: Rows, expected: Result) -> str:
    want = kept_rows(expected)
    missing, extra = len(want - got), len(got - want)
    return "same boxes" if got == want else f"differs: lacks {missing} of {len(want)} boxes, adds {extra}"
