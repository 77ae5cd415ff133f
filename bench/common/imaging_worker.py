"""The base of the Radon and convolution workers: times kiln and its peers on one row's tensors."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch

from bench.common.imaging_rows import Case, Finding
from bench.common.timing import Timing, measure, sampler_of
from bench.common.torch_calls import TORCH_TYPES, Call, CallerInC, CallerInPython, poison_outputs
from bench.common.worker import BaseWorker

BUDGET_S = {"cuda": 0.1, "cpu": 1.0}

# The daemon's first requests for a shape each profile one tactic, and must not be timed.
TUNING_CALLS = 20

ROUNDING = {"f32": 0, "f16": 2**-11, "bf16": 2**-8}


class Problem(Protocol):
    """A row's tensors. `ERROR` is the largest relative error that kiln may have, before rounding."""

    ERROR: float

    @property
    def case(self) -> Case: ...
    def call(self, method: str) -> Call: ...
    def error_of(self, method: str, results: Mapping[str, Any]) -> float: ...


@dataclass(frozen=True)
class Peer:
    """`run` does a method on `share` of the batch. It gives results only if its maths is the protocol's."""

    run: Callable[[str], dict[str, Any] | None]
    share: float = 1


def normal(case: Case, *shape: int) -> Any:
    return torch.randn(shape, device=case.device).to(TORCH_TYPES[case.dtype])


def relative_error(got: Any, exact: Any) -> float:
    return float((got.double() - exact).norm() / exact.norm())


class ImagingWorker(BaseWorker, ABC):
    def __init__(self, clean_up: ExitStack) -> None:
        super().__init__(clean_up)
        self._problem: Problem | None = None

    @abstractmethod
    def make_problem(self, case: Any) -> Problem: ...

    @abstractmethod
    def peer_of(self, name: str, problem: Any) -> Peer | None:
        """Gives None where the peer cannot run."""

    def time_kiln(self, socket_path: Path, case: Case, method: str) -> Finding:
        problem = self._problem_of(case)
        calls, budget_s = [problem.call(method)], BUDGET_S[case.device]
        self.check_device()
        with ExitStack() as regions:
            from_python = CallerInPython(regions, socket_path, calls)
            from_python.sample(TUNING_CALLS if case.device == "cuda" else 1)
            python_timing = measure(from_python.sample, budget_s / 2)
        with ExitStack() as regions:
            from_c = CallerInC(regions, socket_path, calls)
            timing = measure(from_c.sample, budget_s)
            split = from_c.split(timing)
            poison_outputs(from_c.calls)
            self.check_device()
            from_c.sample(1)
            error = self._checked(problem, method, from_c.calls[0].outputs)
            return Finding(timing, error, python_timing, split)

    def time_peer(self, case: Case, name: str) -> dict[str, Finding]:
        """Empty where the peer cannot run. Its error is reported, and not judged."""
        problem = self._problem_of(case)
        if not (peer := self.peer_of(name, problem)):
            return {}

        def finding(method: str) -> Finding:
            def call() -> Any:
                results = peer.run(method)
                self.check_device()
                return results

            # The first call loads libraries and searches, and must not use up the warm-up.
            call()
            latest: deque[Any] = deque(maxlen=1)
            part = measure(sampler_of(call, latest.append), BUDGET_S[case.device])
            whole = Timing(part.median_us / peer.share, part.p99_us / peer.share, part.calls)
            return Finding(whole, problem.error_of(method, latest[0]) if latest[0] else None)

        return {method: finding(method) for method in case.methods}

    def _problem_of(self, case: Case) -> Problem:
        if not self._problem or self._problem.case != case:
            self._problem = None
            torch.cuda.empty_cache()
            torch.manual_seed(0)
            self._problem = self.make_problem(case)
        return self._problem

    @staticmethod
    def _checked(problem: Problem, method: str, results: Any) -> float:
        error, limit = problem.error_of(method, results), problem.ERROR + ROUNDING[problem.case.dtype]
        if not error <= limit:
            raise AssertionError(f"{method} is off by {error:.2e}, where {limit:.2e} is allowed")
        return error
