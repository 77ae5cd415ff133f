"""The process that owns the tensors of the Radon and convolution rows. A Crew asks for Worker's methods."""

from collections import deque
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from bench.imaging_cases import Case, Finding, RadonCase
from bench.imaging_peers import peer_of
from bench.imaging_problems import ConvProblem, Problem, RadonProblem
from bench.loss_problems import spoil_outputs
from bench.timing import Timing, measure, sampler_of
from bench.torch_calls import TORCH_TYPES, CallerInC, CallerInPython
from bench.worker import BaseWorker

BUDGET_S = {"cuda": 0.1, "cpu": 1.0}

# The first requests for a shape each try one tile.
TUNING_CALLS = 20

MATRIX_SIDE, MATRIX_TRIALS = 8192, 3

ROUNDING = {"f32": 0, "f16": 2**-11}


class Worker(BaseWorker):
    def __init__(self, clean_up: ExitStack) -> None:
        super().__init__(clean_up)
        self._problem: Problem | None = None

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
            spoil_outputs(from_c.calls)
            self.check_device()
            from_c.sample(1)
            error = self._checked(problem, method, from_c.calls[0].outputs)
            return Finding(timing, error, python_timing, split)

    def time_peer(self, case: Case, name: str) -> dict[str, Finding]:
        """Empty where the peer cannot run. Its error is reported, and not judged."""
        problem = self._problem_of(case)
        if not (peer := peer_of(name, problem)):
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

    def matrix_rate(self, case: Case) -> float:
        """Multiply-adds a second in a large product. cuBLAS reaches tensor cores as no small probe does."""
        # Zeros draw the least power, and so let the clock run fastest.
        square = torch.zeros(MATRIX_SIDE, MATRIX_SIDE, dtype=TORCH_TYPES[case.dtype], device=case.device)

        def multiply() -> None:
            torch.mm(square, square)
            self.check_device()

        return 1e6 * MATRIX_SIDE**3 / min(sampler_of(multiply, lambda _: None)(MATRIX_TRIALS))

    def _problem_of(self, case: Case) -> Problem:
        if not self._problem or self._problem.case != case:
            self._problem = None
            torch.cuda.empty_cache()
            torch.manual_seed(0)
            self._problem = RadonProblem(case) if isinstance(case, RadonCase) else ConvProblem(case)
        return self._problem

    @staticmethod
    def _checked(problem: Problem, method: str, results: Any) -> float:
        error, limit = problem.error_of(method, results), problem.ERROR + ROUNDING[problem.case.dtype]
        if not error <= limit:
            raise AssertionError(f"{method} is off by {error:.2e}, where {limit:.2e} is allowed")
        return error
