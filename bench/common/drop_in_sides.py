"""Times several ways of doing one thing in turns, so that a drift of the clocks meets them all."""

import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import torch

from bench.common.drop_in_cases import Finding, Row, is_peer
from bench.common.timing import is_smoke_run, summarise

ROUNDS = 6
TURN_S = 0.015

# Only the fastest peer counts, so a peer that is this many times slower drops out after MIN_ROUNDS.
MIN_ROUNDS = 2
DROP_OUT_RATIO = 1.4

# A side also drops out once it has been timed for this long.
ENOUGH_US = 450_000


class Side(Protocol):
    def take_turn(self, brief: bool = False) -> list[float]:
        """Does it a few more times, or as few as it can, and gives the microseconds of each."""

    def judge(self) -> tuple[str, bool]:
        """A few words on the latest answer, and whether it is right."""


def verdict(error: float, limit: float | None) -> tuple[str, bool]:
    """A peer has no limit, as its error is only reported."""
    return f"error {error:.1e}", limit is None or error <= limit


# A maker builds one side. It gives None for a peer that refuses the input.
Makers = Mapping[str, Callable[[], Side | None]]


def time_sides(makers: Makers) -> Row:
    row = Row()
    sides: dict[str, Side] = {}
    verdicts: dict[str, tuple[str, bool]] = {}

    @contextmanager
    def attempt(name: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            row.failures[name] = traceback.format_exc()
            sides.pop(name, None)

    for name, make in makers.items():
        with attempt(name):
            if side := make():
                side.take_turn(brief=True)
                verdicts[name] = side.judge()
                sides[name] = side
                side.take_turn(brief=True)

    samples: dict[str, list[float]] = {name: [] for name in sides}
    for number in range(1 if is_smoke_run() else ROUNDS):
        for name, side in list(sides.items()):
            if number < MIN_ROUNDS or not _drops_out(name, samples):
                with attempt(name):
                    samples[name] += side.take_turn()

    for name, side in list(sides.items()):
        with attempt(name):
            verdict = side.judge() if verdicts[name][1] else verdicts[name]
            row.sides[name] = Finding(summarise(samples[name]), *verdict)
    return row


def _drops_out(name: str, samples: Mapping[str, list[float]]) -> bool:
    peers = {peer: summarise(own).median_us for peer, own in samples.items() if own and is_peer(peer)}
    return sum(samples[name]) > ENOUGH_US or (
        name in peers and peers[name] > DROP_OUT_RATIO * min(peers.values())
    )


class CallSide:
    """A call between two kernels of the caller's, as in real use."""

    def __init__(
        self, device: str, call: Callable[[], Any], judge: Callable[[Any], tuple[str, bool]]
    ) -> None:
        self._device, self._call, self._judge = device, call, judge
        self._counter = torch.zeros(1, device=device)
        self._answer: Any = None

    def take_turn(self, brief: bool = False) -> list[float]:
        until = time.perf_counter() + (0 if brief else TURN_S)
        samples = [self._sample()]
        while time.perf_counter() < until:
            samples.append(self._sample())
        return samples

    def _sample(self) -> float:
        self._answer = None
        self._run_own_kernel()
        start = time.perf_counter_ns()
        self._answer = self._call()
        self._run_own_kernel()
        return (time.perf_counter_ns() - start) / 1000

    def judge(self) -> tuple[str, bool]:
        return self._judge(self._answer)

    def _run_own_kernel(self) -> None:
        if self._device == "cuda":
            self._counter.add_(1)
            torch.cuda.synchronize()


class KernelSide(CallSide):
    """The GPU's time for a call's kernels. The calls are enqueued while the GPU is kept busy."""

    CALLS = 3
    BUSY_CYCLES = 10_000_000

    def _sample(self) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(self.BUSY_CYCLES)
        start.record()
        for _ in range(self.CALLS):
            self._answer = self._call()
        end.record()
        end.synchronize()
        return float(1000 * start.elapsed_time(end) / self.CALLS)
