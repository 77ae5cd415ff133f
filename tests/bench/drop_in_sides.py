"""Times several ways of doing one thing in turns, so that a drift of the clocks meets them all."""

import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import torch

from tests.bench.drop_in_cases import Finding, Row
from tests.bench.timing import summarise

ROUNDS = 4
TURN_S = 0.03


class Side(Protocol):
    def sample(self) -> float:
        """Does it once more, and gives the microseconds."""

    def judge(self) -> tuple[str, bool]:
        """A few words on the latest answer, and whether it is right."""


# Each gives None for a peer that refuses the input.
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
                side.sample()
                verdicts[name] = side.judge()
                sides[name] = side
                side.sample()

    samples: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, side in list(sides.items()):
            with attempt(name):
                until = time.perf_counter() + TURN_S
                samples[name].append(side.sample())
                while time.perf_counter() < until:
                    samples[name].append(side.sample())

    for name, side in list(sides.items()):
        with attempt(name):
            verdict = side.judge() if verdicts[name][1] else verdicts[name]
            row.sides[name] = Finding(summarise(samples[name]), *verdict)
    return row


class CallSide:
    """A call between two kernels of the caller's, as in real use."""

    def __init__(
        self, device: str, call: Callable[[], Any], judge: Callable[[Any], tuple[str, bool]]
    ) -> None:
        self._device, self._call, self._judge = device, call, judge
        self._counter = torch.zeros(1, device=device)
        self._answer: Any = None

    def sample(self) -> float:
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
