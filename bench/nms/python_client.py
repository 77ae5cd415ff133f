"""kiln's time through its Python package."""

from typing import Any

import kiln
from bench.common.timing import Sampler, sampler_of
from tests.support.compare import assert_same
from tests.support.tensors import Request, Result


def python_sampler(client: kiln.Client, request: Request, expected: Result, inline: bool) -> Sampler:
    placed = dict(request)
    for name in () if inline else ("boxes", "scores"):
        placed[name] = client.empty(request[name].shape, request[name].dtype)
        placed[name][...] = request[name]

    def check(found: Any) -> None:
        assert_same({name: getattr(found, name) for name in expected}, expected)

    return sampler_of(lambda: client.nms(**placed), check)
