"""One NMS request timed in each peer library."""

import functools
import importlib
from collections import deque
from dataclasses import dataclass
from typing import Any

from tests.bench.timing import Timing, measure, sampler_of
from tests.support.peer import Peer, kept_rows
from tests.support.tensors import Request, Result

BUDGET_S = 0.25


@dataclass(frozen=True)
class PeerTime:
    library: str
    strategy: str
    timing: Timing | None
    verdict: str  # how its answer compares with the reference, or why it has none


def time_peers(request: Request, expected: Result, gpu: bool, threads: int | None) -> list[PeerTime]:
    """Every strategy of every library. With the option `cut`, those that can cut the candidates to it."""
    times = (
        _time_library("torchvision GPU", "torchvision_peer", request, expected, device="cuda") if gpu else []
    )
    times += _time_library("torchvision CPU", "torchvision_peer", request, expected, threads=threads)
    if "cut" not in request:
        times += _time_library("ONNX Runtime", "onnxruntime_peer", request, expected, threads=threads)
    return times


def fastest(times: list[PeerTime]) -> tuple[PeerTime, Timing] | None:
    timed = [(peer, peer.timing) for peer in times if peer.timing]
    return min(timed, key=lambda pair: pair[1].median_us, default=None)


def _time_library(
    library: str, module: str, request: Request, expected: Result, **setup: Any
) -> list[PeerTime]:
    failure = functools.partial(PeerTime, library, timing=None)
    try:
        # Imported only now, so that no thread of theirs exists while kiln is timed.
        peers = importlib.import_module(f"tests.support.{module}").peers(request, **setup)
    except Exception as error:
        return [failure("", verdict=f"failed: {error!r}")]
    times = []
    for peer in peers:
        try:
            times.append(_time_peer(library, peer, expected, on_gpu=setup.get("device") == "cuda"))
        except Exception as error:
            times.append(failure(peer.strategy, verdict=f"failed: {error!r}"))
    return times


def _time_peer(library: str, peer: Peer, expected: Result, on_gpu: bool) -> PeerTime:
    latest: deque[Any] = deque(maxlen=1)
    timing = measure(sampler_of(peer.run, latest.append), BUDGET_S, starts_lazily=on_gpu)
    got, want = peer.kept_rows(latest[0]), kept_rows(expected)
    missing, extra = len(want - got), len(got - want)
    verdict = "same boxes" if got == want else f"differs: lacks {missing} of {len(want)} boxes, adds {extra}"
    return PeerTime(library, peer.strategy, timing, verdict)
