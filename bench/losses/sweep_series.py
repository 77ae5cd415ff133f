"""The sweep's loss rows: loss and gradient, from standard normal logits of full length."""

import functools
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from bench.common.sweep_findings import Point, Series
from tests.support.loss_workloads import Shape
from tests.support.tensors import DTYPES, Array, Request

# Each odd vocabulary follows its even neighbour, so that a slower path shows as a jump.
VOCABULARIES = (28, 29, 1024, 1025, 5000, 5001)
BATCHES = (1, 4, 16, 64, 256)
LABEL_COUNTS = (4, 12, 40, 120, 400)

# Repeating this many values is quicker than drawing more. A prime, so that no two rows are the same.
DISTINCT_VALUES = 1_000_003


@functools.cache
def _normal_values(dtype: str) -> Array:
    return np.random.default_rng(0).standard_normal(DISTINCT_VALUES, np.float32).astype(DTYPES[dtype])


def _request(shape: Shape, dtype: str = "f32") -> Request:
    labels = np.random.default_rng(0).integers(1, shape.classes, (shape.batch, shape.labels), np.int32)
    values = _normal_values(dtype)[: math.prod(shape.logits)]
    return {"logits": np.resize(values, shape.logits), "labels": labels}


def _vocabularies(method: str, sizes: tuple[int, int, int], dtype: str) -> Iterator[Point]:
    for classes in VOCABULARIES:
        yield Point(f"{classes:,}", _request(Shape(method, *sizes, classes), dtype), classes)


def _batches(method: str, sizes: tuple[int, int, int]) -> Iterator[Point]:
    for batch in BATCHES:
        yield Point(str(batch), _request(Shape(method, batch, *sizes)), batch)


def _lattices(method: str) -> Iterator[Point]:
    for labels in LABEL_COUNTS:
        request = _request(Shape(method, 2, 2 * labels, labels, 8))
        yield Point(f"{2 * labels} x {labels}", request, 2 * labels * labels)


def _layouts(shape: Shape) -> Iterator[Point]:
    request = _request(shape)
    logits = request["logits"]
    stored = {
        "batch first": logits,
        "time first": logits.swapaxes(0, 1).copy().swapaxes(0, 1),
        "padded rows": np.concatenate([logits, logits[..., :1]], axis=-1)[..., :-1],
        "classes before time": np.moveaxis(np.moveaxis(logits, -1, 1).copy(), 1, -1),
    }
    for label, view in stored.items():
        yield Point(label, request | {"logits": view})


def _series(
    name: str, wide: tuple[int, int, int], item: tuple[int, int, int], laid_out: tuple[int, int, int, int]
) -> dict[str, Series]:
    method = f"{name}_loss"
    return {
        **{
            f"{name}-vocabulary-{dtype}": Series(
                "V", f"B, T, U = {wide}, {dtype}", partial(_vocabularies, method, wide, dtype), method
            )
            for dtype in ("f32", "f16")
        },
        f"{name}-batch": Series("B", f"T, U, V = {item}", partial(_batches, method, item), method),
        f"{name}-lattice": Series("T x U", "B = 2, V = 8", partial(_lattices, method), method),
        f"{name}-layout": Series(
            "layout", f"B, T, U, V = {laid_out}", partial(_layouts, Shape(method, *laid_out)), method
        ),
    }


SERIES = _series("ctc", (64, 50, 10), (150, 40, 28), (32, 100, 20, 1024)) | _series(
    "rnnt", (32, 20, 4), (50, 20, 28), (16, 40, 9, 512)
)
