"""Medians after warm-up, within a budget of time."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

Answer = TypeVar("Answer")

# A sampler makes that many calls, and gives the microseconds of each.
Sampler = Callable[[int], Sequence[float]]

WARM_UP_SHARE = 0.25
MIN_CALLS = 3
MAX_CALLS = 5000

# Beside a call this long, warming up changes nothing and repeats cost too much.
SLOW_US = 500_000

# --smoke sets this variable, which the worker processes inherit.
SMOKE_VARIABLE = "KILN_BENCH_SMOKE"


@dataclass(frozen=True)
class Timing:
    median_us: float
    p99_us: float
    calls: int


def is_smoke_run() -> bool:
    return SMOKE_VARIABLE in os.environ


def summarise(samples: Sequence[float]) -> Timing:
    return Timing(float(np.median(samples)), float(np.percentile(samples, 99)), len(samples))


def measure(sample: Sampler, budget_s: float, starts_lazily: bool = True) -> Timing:
    """A slow first call is the only sample, unless `starts_lazily` says that it may include set-up."""
    if is_smoke_run():
        return summarise(sample(1))
    warm_until = time.perf_counter() + budget_s * WARM_UP_SHARE
    warm_up = [*sample(1)]
    if warm_up[0] > SLOW_US and not starts_lazily:
        return summarise(warm_up)
    while time.perf_counter() < warm_until or (starts_lazily and len(warm_up) < 2):
        warm_up += sample(1)
    affordable = int(budget_s * 1e6 / float(np.median(warm_up[1:] or warm_up)))
    return summarise(sample(min(max(affordable, MIN_CALLS), MAX_CALLS)))


def sampler_of(call: Callable[[], Answer], check: Callable[[Answer], None]) -> Sampler:
    """Each answer is checked while the clock is stopped."""

    def sample(count: int) -> list[float]:
        samples = []
        for _ in range(count):
            start = time.perf_counter_ns()
            answer = call()
            samples.append((time.perf_counter_ns() - start) / 1000)
            check(answer)
        return samples

    return sample
