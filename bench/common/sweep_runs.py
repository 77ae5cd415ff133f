"""Times one point of the sweep on each backend, briefly, and finds its working memory."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from bench.common.stage import Stage
from bench.common.sweep_findings import AUTO, AUTO_SLOW_DOWN, CPU, CUDA, Run
from bench.common.timing import Sampler, summarise
from tests.support import libkiln
from tests.support.arena import Arena, bytes_for
from tests.support.daemon import Daemon
from tests.support.errors import KilnError
from tests.support.tensors import Request
from tests.support.waiting import eventually

BUDGET_US = 10_000
MAX_CALLS = 200

# A first call that takes this long is the only one. On a GPU it may have had to pin and allocate.
SLOW_US = 120_000
SLOW_ON_A_GPU_US = 400_000

# A call is given up after this long.
LIMIT_S = 1.5

# The router has converged when this many calls in a row go to the better backend, or has had its chance.
CONVERGED_CALLS = 4
CONVERGE_S = 0.25

# Pages that no point touches cost nothing.
REGION_BYTES = 1 << 30

# A request takes its CPU memory when it starts, so this brief time-out is enough to measure it.
MEMORY_PROBE_MS = 10

# A Start makes a first call on the named backend, and gives its microseconds and a sampler for more.
Start = Callable[[str | None], tuple[float, Sampler]]


class Runner:
    """All points share one region, so that few of them wait for pages to be made or pinned."""

    def __init__(self, stage: Stage, clean_up: ExitStack) -> None:
        self._arguments = stage.arguments
        self._connection = clean_up.enter_context(stage.daemon.connect())
        self.client = clean_up.enter_context(libkiln.Client(stage.daemon.path, LIMIT_S))
        self._memory = self.client.region(REGION_BYTES).memory
        backends = self._connection.call("info").unwrap()["backends"]
        self.backends = [backend for backend in (CPU, CUDA) if backend in backends]

    def arena(self) -> Arena:
        """Gives an arena over the shared region, which makes the previous arena invalid."""
        return Arena(self._memory)

    def run_each_route(self, start: Start, adapts: bool) -> dict[str, Run]:
        runs = {backend: self.run(start, backend) for backend in self.backends}
        if len(runs) > 1:
            runs[AUTO] = self._run_routed(start, runs if adapts else {})
        return runs

    def run(self, start: Start, backend: str) -> Run:
        peak = self._stats()["device_bytes_peak"]
        slow_us = SLOW_ON_A_GPU_US if backend == CUDA else SLOW_US
        run = self._unless_given_up(lambda: _time(*start(backend), slow_us))
        if backend == CUDA:
            now = self._stats()
            run.working_bytes = now[
                "device_bytes_peak" if now["device_bytes_peak"] > peak else "device_bytes_last"
            ]
        return run

    def cpu_bytes(self, method: str, request: Request, outputs: Request) -> int | None:
        """Measures working memory on a new daemon, as a pool keeps what earlier requests took."""
        with Daemon(*self._arguments, "--backend", "cpu") as daemon, daemon.connect() as connection:
            region = connection.region(bytes_for(request, outputs))
            placed = region.place(request) | ({"out": region.outputs_like(outputs)} if outputs else {})
            reply = connection.call(method, placed | {"timeout_ms": MEMORY_PROBE_MS})
            if reply.code != "deadline":
                reply.unwrap()
            return connection.stats()["host_bytes"] or None

    def _run_routed(self, start: Start, runs: dict[str, Run]) -> Run:
        def converge_and_time() -> Run:
            give_up = time.perf_counter() + CONVERGE_S
            with self._counting() as sent:
                latest_us, sample = start(None)
            calls, in_a_row, better = 1, 0, _clearly_better(runs)
            while better and in_a_row < CONVERGED_CALLS and time.perf_counter() + latest_us / 1e6 < give_up:
                with self._counting() as sent:
                    (latest_us,) = sample(1)
                calls, in_a_row = calls + 1, in_a_row + 1 if sent[better] else 0
            with self._counting() as timed:
                run = _time(latest_us, sample)
            sent = timed if sum(timed.values()) else sent
            run.share_on_gpu, run.settling_calls = sent[CUDA] / sum(sent.values()), calls
            return run

        return self._unless_given_up(converge_and_time)

    def _unless_given_up(self, measure: Callable[[], Run]) -> Run:
        try:
            return measure()
        except KilnError as error:
            if error.code != "deadline":
                raise
        if not eventually(lambda: self._stats()["in_flight"] == 0):
            raise RuntimeError("a cancelled request never ended")
        return Run(LIMIT_S * 1e6, 0)

    @contextmanager
    def _counting(self) -> Iterator[dict[str, int]]:
        """Gives a dict that is filled, on exit, with the number of requests that each backend ran."""
        sent: dict[str, int] = {}
        before = self._stats()
        yield sent
        after = self._stats()
        sent |= {route: after[f"{route}_requests"] - before[f"{route}_requests"] for route in (CPU, CUDA)}

    def _stats(self) -> dict[str, Any]:
        return self._connection.stats()


def _time(first_us: float, sample: Sampler, slow_us: float = SLOW_US) -> Run:
    if first_us > slow_us:
        return Run(first_us, 1)
    samples: Sequence[float] = sample(1)
    if (affordable := int(BUDGET_US / samples[0])) or samples[0] < SLOW_US / 4:
        samples = [*samples, *sample(min(max(affordable, 2), MAX_CALLS))]
    return Run(summarise(samples).median_us, len(samples))


def _clearly_better(runs: dict[str, Run]) -> str | None:
    ranked = sorted(runs, key=lambda route: runs[route].median_us)
    return (
        ranked[0]
        if ranked and runs[ranked[1]].median_us > AUTO_SLOW_DOWN * runs[ranked[0]].median_us
        else None
    )
