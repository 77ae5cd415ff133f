"""Compares results to the bit, so that -0 is not +0."""

import numpy as np

from tests.support.tensors import Result


def assert_same(got: Result, expected: Result) -> None:
    if got.keys() != expected.keys():
        raise AssertionError(f"the results are {sorted(got)}, expected {sorted(expected)}")
    for name, want in expected.items():
        have = got[name]
        if (have.dtype, have.shape) != (want.dtype, want.shape):
            raise AssertionError(f"{name} is {have.dtype} {have.shape}, expected {want.dtype} {want.shape}")
        if have.tobytes() != want.tobytes():
            bits = f"u{want.itemsize}"
            wrong = np.argwhere(have.view(bits) != want.view(bits))
            first = tuple(wrong[0])
            raise AssertionError(
                f"{name} differs in {len(wrong)} of {want.size} places, "
                f"first at {wrong[0].tolist()}: {have[first]}, expected {want[first]}"
            )
