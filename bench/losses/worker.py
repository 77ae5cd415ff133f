"""The worker process that owns the tensors of the loss rows."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from bench.common.timing import Timing, measure, sampler_of, summarise
from bench.common.torch_calls import Caller, CallerInC, CallerInPython, poison_outputs
from bench.common.worker import BaseWorker
from bench.losses.cases import LOSS, Case
from bench.losses.findings import KilnFinding, PeerFinding, Verdict
from bench.losses.peers import peer_step
from bench.losses.problems import LossProblem, Problem, WholeLogits, problem_of
from tests.support import wire

C_BUDGET_S = 0.15
OTHER_BUDGET_S = 0.06
PEER_BUDGET_S = 0.15

# On the CPU a call takes long enough for the budgets above to leave only the fewest repeats.
CPU_BUDGET_FACTOR = 5

# The copy is far larger than any cache.
COPY_BYTES = 1 << 30
COPIES_IN_A_ROW = 20
COPY_TRIALS = 3

LOOPED_AT_ONCE = 20


class Worker(BaseWorker):
    def __init__(self, clean_up: ExitStack) -> None:
        super().__init__(clean_up)
        self._problem: Problem | None = None
        self._stop = threading.Event()
        self._looping: tuple[Problem, Caller, Future[list[float]]] | None = None

    def copy_speed(self, device: str) -> float:
        """Bytes a second, read and written together. The best trial, as a slow one would flatter kiln."""
        source = torch.randint(256, (COPY_BYTES,), dtype=torch.uint8, device=device).view(torch.int32)
        target = torch.empty_like(source)

        def copy() -> None:
            for _ in range(COPIES_IN_A_ROW):
                target.copy_(source)
            self.check_device()

        best_us = min(sampler_of(copy, lambda _: None)(1 + COPY_TRIALS))
        return 2e6 * COPY_BYTES * COPIES_IN_A_ROW / best_us

    def time_kiln(self, socket_path: Path, case: Case) -> KilnFinding:
        problem = self._problem_of(case)
        calls = problem.calls()
        with ExitStack() as regions:
            caller = CallerInC(regions, socket_path, calls)
            self._prepare(caller)
            from_c = measure(caller.sample, _budget(case, C_BUDGET_S), starts_lazily=case.device == "cuda")
            split = caller.split(from_c)
            after_kernel = self._time_after_kernel(caller) if case.device == "cuda" else None
            gpu_bytes = _gpu_bytes(socket_path, case)
            self._prepare(caller)
            caller.sample(1)
            verdict = problem.judge(caller.calls, caller.replies)
            replies = caller.replies
        with ExitStack() as regions:
            package = CallerInPython(regions, socket_path, calls)
            package.replies = replies
            self._prepare(package)
            from_python = measure(package.sample, _budget(case, OTHER_BUDGET_S), case.device == "cuda")
        return KilnFinding(from_c, after_kernel, from_python, verdict, gpu_bytes, split)

    def time_peer(self, case: Case, name: str) -> PeerFinding | None:
        problem = self._problem_of(case)
        assert isinstance(problem, WholeLogits)
        step = peer_step(name, problem)
        if step is None:
            return None
        on_gpu = case.device == "cuda"
        wait: Callable[[], None] = torch.cuda.synchronize if on_gpu else lambda: None

        def call() -> Any:
            answer = step()
            wait()
            return answer

        # The first call loads libraries, and must not become the only sample of a slow peer.
        call()
        latest: deque[Any] = deque(maxlen=1)
        timing = measure(sampler_of(call, latest.append), _budget(case, PEER_BUDGET_S), starts_lazily=False)
        if not isinstance(problem, LossProblem):
            return PeerFinding(timing, None, None)
        return PeerFinding(timing, problem.exact.error_of(latest.pop()), _peak_of(call) if on_gpu else None)

    def call_kiln(self, socket_path: Path, case: Case, count: int) -> tuple[Sequence[float], Verdict]:
        problem = self._problem_of(case)
        with ExitStack() as regions:
            caller = CallerInC(regions, socket_path, problem.calls())
            self._prepare(caller)
            return caller.sample(count), problem.judge(caller.calls, caller.replies)

    def start_looping(self, socket_path: Path, case: Case) -> None:
        problem = self._problem_of(case)
        caller = CallerInC(self.clean_up, socket_path, problem.calls())
        caller.sample(1)
        self._prepare(caller)

        def loop() -> list[float]:
            times = [*caller.sample(LOOPED_AT_ONCE)]
            while not self._stop.is_set():
                times += caller.sample(LOOPED_AT_ONCE)
            return times

        thread = self.clean_up.enter_context(ThreadPoolExecutor(1))
        self.clean_up.callback(self._stop.set)
        self._looping = problem, caller, thread.submit(loop)

    def stop_looping(self) -> Timing:
        """Raises unless every call succeeded, and the answer is right."""
        assert self._looping
        problem, caller, times = self._looping
        self._stop.set()
        timing = summarise(times.result())
        if complaint := problem.judge(caller.calls, caller.replies).complaint:
            raise AssertionError(complaint)
        return timing

    def _problem_of(self, case: Case) -> Problem:
        if not self._problem or self._problem.case != case:
            self._problem = None
            torch.cuda.empty_cache()
            self._problem = problem_of(case)
        return self._problem

    def _prepare(self, caller: Caller) -> None:
        """The protocol has the caller finish its own GPU work first."""
        poison_outputs(caller.calls)
        self.check_device()

    def _time_after_kernel(self, caller: Caller) -> Timing:
        """As in training, where the GPU has to switch from the caller's process to the daemon's."""
        counter = torch.zeros(1, device="cuda")

        def sample(count: int) -> list[float]:
            times: list[float] = []
            for _ in range(count):
                counter.add_(1)
                torch.cuda.synchronize()
                times += caller.sample(1)
            return times

        return measure(sample, OTHER_BUDGET_S)


def _budget(case: Case, seconds: float) -> float:
    return seconds if case.device == "cuda" else seconds * CPU_BUDGET_FACTOR


def _gpu_bytes(socket_path: Path, case: Case) -> int | None:
    """The gradient, and the workspace of the daemon's latest batch."""
    if case.device != "cuda" or case.job != LOSS or case.from_host:
        return None
    with wire.Connection(socket_path) as connection:
        used = connection.stats().get("device_bytes_last")
    return None if used is None else used + case.logits_bytes


def _peak_of(call: Callable[[], Any]) -> int:
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    call()
    return int(torch.cuda.max_memory_allocated() - before)
