"""A whole training step with each side's loss: forward under autocast, backward, and the optimiser."""

import functools
import itertools
import time
from collections.abc import Sequence
from typing import Any

import torch

from bench.common.drop_in_cases import FROM_LOGITS, KILN, NO_LOSS
from bench.common.drop_in_sides import Makers
from bench.losses import cases as loss_cases
from bench.losses import float64 as loss_float64
from bench.losses.cases import CUDNN, CUDNN_GPU_LABELS, GRADIENT_ERROR
from bench.losses.drop_ins import shape_of
from bench.losses.training_models import Batch, Model, loss_of
from tests.support.loss_workloads import Shape

BATCHES = 4

# One turn of a side times this many steps.
SHORT_STEPS, LONG_STEPS = 6, 2
SHORT_STEP_US = 15_000

# The loss scale is so low that no gradient overflows f16, so that no side skips the optimiser.
LOSS_SCALE = {"ctc_loss": 1024.0, "rnnt_loss": 16.0}


class Training:
    def __init__(self, side: str, shape: Shape, batches: Sequence[Batch], device: str) -> None:
        self._shape, self._batches, self._device = shape, batches, device
        self._is_ctc = shape.method == "ctc_loss"
        self._losses = [loss_of(side, shape, batch) for batch in batches]
        self._model = Model(shape, device)
        # A fused optimiser spares GradScaler a wait for the GPU.
        self._optimiser = torch.optim.AdamW(self._model.layers.parameters(), lr=1e-5, fused=True)
        self._scaler = torch.amp.GradScaler(device, LOSS_SCALE[shape.method], growth_interval=1 << 30)
        self._side, self._steps_taken, self._timed_steps = side, 0, SHORT_STEPS

    def take_turn(self, brief: bool = False) -> list[float]:
        """Nothing waits between steps. The first is not timed, as it finds the GPU with nothing queued."""
        ends = [self._step() for _ in range(len(self._batches) if brief else 1 + self._timed_steps)]
        if self._device == "cuda":
            torch.cuda.synchronize()
            times = [1000 * before.elapsed_time(end) for before, end in itertools.pairwise(ends)]
        else:
            times = [1e6 * (end - before) for before, end in itertools.pairwise(ends)]
        self._timed_steps = SHORT_STEPS if min(times) < SHORT_STEP_US else LONG_STEPS
        return times

    def judge(self) -> tuple[str, bool]:
        """The scaled gradient of one ragged item's logits, padding included, against float64."""
        if self._scaler.get_scale() != LOSS_SCALE[self._shape.method]:
            return "gradients overflowed, and steps were skipped", False
        if self._side == NO_LOSS:
            return "-", True
        logits, loss = self._forward(0)
        (grad,) = torch.autograd.grad(self._scaler.scale(loss), logits)
        logits, grad = (tensor[:, -1] if self._is_ctc else tensor[-1] for tensor in (logits.detach(), grad))
        exact = self._exact_gradient(logits)
        error, rounding = (float((got - exact).norm() / exact.norm()) for got in (grad, exact.half()))
        text = f"gradient error {error:.1e}, where rounding gives {rounding:.1e}"
        return text, error <= rounding + GRADIENT_ERROR

    def takes_cudnn(self) -> bool:
        """PyTorch picks the kernel by the arguments, and falls back without a word."""
        node = self._forward(0)[1].grad_fn
        while node and "Ctc" not in node.name():
            node = node.next_functions[0][0]
        return bool(node) and "Cudnn" in node.name()

    def _step(self) -> Any:
        """Gives a mark of when it ends."""
        _, loss = self._forward(self._steps_taken % len(self._batches))
        self._steps_taken += 1
        self._optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.step(self._optimiser)
        self._scaler.update()
        if self._device != "cuda":
            return time.perf_counter()
        end = torch.cuda.Event(enable_timing=True)
        end.record()
        return end

    def _forward(self, number: int) -> tuple[Any, Any]:
        with torch.autocast(self._device, torch.float16):
            logits = self._model(self._batches[number])
            return logits, self._losses[number](logits)

    def _exact_gradient(self, last_item: Any) -> Any:
        batch = self._batches[0]
        frames, count = batch.frames[-1], batch.label_counts[-1]
        wide, labels = last_item.double().requires_grad_(), batch.labels[-1:, :count]
        if self._is_ctc:
            loss = loss_float64.ctc(wide[None, :frames], labels) / count
        else:
            loss = loss_float64.rnnt(wide[None, :frames, : count + 1], labels)
        return torch.autograd.grad(loss.sum() * self._scaler.get_scale() / self._shape.batch, wide)[0]


def step_sides(workload: str, device: str) -> Makers:
    shape = shape_of(workload, device)
    batches = [Batch(shape, number, device) for number in range(BATCHES)]

    def side(name: str) -> Training | None:
        training = Training(name, shape, batches, device)
        return None if name in (CUDNN, CUDNN_GPU_LABELS) and not training.takes_cudnn() else training

    ours = (KILN, FROM_LOGITS) if shape.method == "ctc_loss" else (KILN,)
    peers = loss_cases.Case(shape, device=device).peers
    return {name: functools.partial(side, name) for name in (*ours, *peers, NO_LOSS)}
