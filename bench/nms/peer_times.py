"""One NMS request timed in each peer library."""

import functools
import importlib
import signal
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from bench.common.timing import Timing, measure, sampler_of
from tests.support.peer import Peer, verdict_on
from tests.support.tensors import Request, Result

BUDGET_S = 0.25
BRIEF_S = 0.02

# A call on the CPU may take this long even when it can no longer be the fastest.
PATIENCE_S = 0.6

# Each has its module in tests/support. OpenVINO is left out where it is not installed.
CPU_LIBRARIES = ({"OpenVINO": "openvino_peer"} if find_spec("openvino") else {}) | {
    "ONNX Runtime": "onnxruntime_peer",
    "torchvision CPU": "torchvision_peer",
}


@dataclass(frozen=True)
class PeerTime:
    library: str
    strategy: str
    timing: Timing | None
    verdict: str  # how its answer compares with the reference, or why it has none


class Outrun(Exception):
    """A peer's first call has already taken longer than a rival's median."""


def time_peers(request: Request, expected: Result, gpu: bool, threads: int | None) -> list[PeerTime]:
    """Every strategy of every library. With the option `cut`, those that can cut the candidates to it."""
    times: list[PeerTime] = []
    if gpu:
        _time_library(times, "torchvision GPU", "torchvision_peer", request, expected, device="cuda")
    for library, module in CPU_LIBRARIES.items():
        if "cut" not in request or module == "torchvision_peer":
            _time_library(times, library, module, request, expected, threads=threads)
    return times


def time_one_peer(request: Request, expected: Result, gpu: bool, threads: int | None) -> list[PeerTime]:
    """Times, briefly, only the library that is the fastest on most input."""
    times: list[PeerTime] = []
    if gpu:
        _time_library(times, "torchvision GPU", "torchvision_peer", request, expected, BRIEF_S, device="cuda")
    else:
        _time_library(times, "ONNX Runtime", "onnxruntime_peer", request, expected, BRIEF_S, threads=threads)
    return times


def fastest(times: list[PeerTime]) -> tuple[PeerTime, Timing] | None:
    timed = [(peer, peer.timing) for peer in times if peer.timing]
    return min(timed, key=lambda pair: pair[1].median_us, default=None)


def _time_library(
    times: list[PeerTime],
    library: str,
    module: str,
    request: Request,
    expected: Result,
    budget_s: float = BUDGET_S,
    **setup: Any,
) -> None:
    untimed = functools.partial(PeerTime, library, timing=None)
    try:
        # The peers are imported late, so that none of their threads exists while kiln is timed.
        peers = importlib.import_module(f"tests.support.{module}").peers(request, **setup)
    except Exception as error:
        times.append(untimed("", verdict=f"failed: {error!r}"))
        return
    on_gpu = setup.get("device") == "cuda"
    for peer in peers:
        best = fastest(times)
        limit_s = max(best[1].median_us / 1e6, PATIENCE_S) if best and not on_gpu else 0
        try:
            times.append(_time_peer(library, peer, expected, on_gpu, budget_s, limit_s))
        except Outrun:
            times.append(
                untimed(peer.strategy, verdict=f"stopped after {limit_s:.1f} s, as another is faster")
            )
        except Exception as error:
            times.append(untimed(peer.strategy, verdict=f"failed: {error!r}"))


def _time_peer(
    library: str, peer: Peer, expected: Result, on_gpu: bool, budget_s: float, limit_s: float
) -> PeerTime:
    latest: deque[Any] = deque(maxlen=1)
    sample = sampler_of(peer.run, latest.append)

    def limited_at_first(count: int) -> Sequence[float]:
        with _limited_to(0 if latest else limit_s):
            return sample(count)

    timing = measure(limited_at_first, budget_s, starts_lazily=on_gpu)
    return PeerTime(library, peer.strategy, timing, verdict_on(peer.kept_rows(latest[0]), expected))


@contextmanager
def _limited_to(seconds: float) -> Iterator[None]:
    """0 is no limit. A peer is stopped between two calls of its library, not inside one."""

    def give_up(*_: object) -> None:
        raise Outrun

    previous = signal.signal(signal.SIGALRM, give_up)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
