"""Every path of a tiny lattice, one by one: the check on the reference."""

import itertools
from collections.abc import Sequence

import numpy as np

from tests.support.tensors import Array

# The index, in one item's logits, of each thing that a path emits.
Path = list[tuple[int, ...]]


def ctc_paths(frames: int, classes: int, labels: Sequence[int], blank: int) -> list[Path]:
    return [
        list(enumerate(emitted))
        for emitted in itertools.product(range(classes), repeat=frames)
        if [label for label, _ in itertools.groupby(emitted) if label != blank] == list(labels)
    ]


def rnnt_paths(frames: int, labels: Sequence[int], blank: int) -> list[Path]:
    paths = []
    for label_steps in itertools.combinations(range(frames + len(labels) - 1), len(labels)):
        path: Path = []
        for step in range(frames + len(labels)):
            u = sum(earlier < step for earlier in label_steps)
            path.append((step - u, u, labels[u] if step in label_steps else blank))
        paths.append(path)
    return paths


def probabilities(logits: Array, normalized: bool) -> Array:
    return np.asarray(np.exp(logits) / (1 if normalized else np.exp(logits).sum(axis=-1, keepdims=True)))


def path_weights(logits: Array, paths: list[Path], normalized: bool) -> Array:
    chances = probabilities(logits, normalized)
    return np.array([np.prod([chances[index] for index in path]) for path in paths])


def loss_and_gradient(logits: Array, paths: list[Path], normalized: bool) -> tuple[float, Array]:
    """The gradient is a complex-step derivative, which is exact and needs no formula."""
    step = 1e-30
    gradient = np.zeros(logits.shape)
    for index in np.ndindex(logits.shape):
        moved = logits.astype(complex)
        moved[index] += step * 1j
        gradient[index] = -np.log(path_weights(moved, paths, normalized).sum()).imag / step
    return float(-np.log(path_weights(logits, paths, normalized).sum())), gradient
