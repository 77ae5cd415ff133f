"""The process that owns the tensors of the convolution rows, and runs cuDNN beside kiln."""

import functools

import torch

from bench.common.imaging_worker import ImagingWorker, Peer
from bench.common.timing import sampler_of
from bench.common.torch_calls import TORCH_TYPES
from bench.conv.cases import ConvCase
from bench.conv.problem import ConvProblem

MATRIX_SIDE, MATRIX_TRIALS = 8192, 3


class Worker(ImagingWorker):
    def make_problem(self, case: ConvCase) -> ConvProblem:
        return ConvProblem(case)

    def peer_of(self, name: str, problem: ConvProblem) -> Peer:
        torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
        return Peer(functools.partial(problem.in_torch, **problem.tensors))

    def matrix_rate(self, case: ConvCase) -> float:
        """Multiply-adds a second in a large product. cuBLAS reaches tensor cores as no small probe does."""
        # Zeros draw the least power, and so let the clock run fastest.
        square = torch.zeros(MATRIX_SIDE, MATRIX_SIDE, dtype=TORCH_TYPES[case.dtype], device=case.device)

        def multiply() -> None:
            torch.mm(square, square)
            self.check_device()

        return 1e6 * MATRIX_SIDE**3 / min(sampler_of(multiply, lambda _: None)(MATRIX_TRIALS))
