"""Small inputs, and the answers that the daemon gives to a client that shares no code with the package."""

import asyncio
from typing import Any

import numpy as np

from tests.support.daemon import Daemon
from tests.support.tensors import Array, Request

BOXES = np.array([[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]], np.float32)
SCORES = np.array([0.9, 0.8, 0.7], np.float32)
KEPT = [0, 2]
LABELS = np.array([[1, 2, 3], [3, 3, 1]], np.int32)

SMALL, LARGE = 12, 600  # frames: inline, and past inline_bytes


def normal(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def logits_of(frames: int, seed: int = 0) -> Array:
    return normal(2, frames, 16, seed=seed)


def answer(daemon: Daemon, method: str, request: Request) -> dict[str, Any]:
    with daemon.connect() as connection:
        return connection.call(method, request).unwrap()


def gradient(daemon: Daemon, logits: Array) -> Array:
    return answer(daemon, "ctc_loss", {"logits": np.ascontiguousarray(logits), "labels": LABELS})["grad"]


def finish(result: Any) -> Any:
    """The result of either client's call."""
    return asyncio.run(result) if asyncio.iscoroutine(result) else result


def placed(client: Any, values: Array) -> Array:
    array = client.empty(values.shape, values.dtype)
    array[...] = values
    return array
