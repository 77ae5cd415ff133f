"""Each loss row's tensors, its calls of kiln, and the check of their answer."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from bench.common.torch_calls import TORCH_TYPES, Call
from bench.losses import float64 as loss_float64
from bench.losses.cases import ALIGN, GRADIENT_ERROR, LOSS, LOSS_ERROR, PRUNE_WIDTH, PRUNED, Case
from bench.losses.findings import Verdict
from tests.support import loss_reference
from tests.support.tensors import Array, Result


class Problem(ABC):
    """Standard normal logits, labels of full length, and the blank at 0, drawn where they are used."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self._drawn: dict[str, Any] = {
            "device": case.device,
            "generator": torch.Generator(case.device).manual_seed(0),
        }
        shape = case.shape
        self.spelling = {
            "labels": torch.randint(1, shape.classes, (shape.batch, shape.labels), **self._drawn).int(),
            "input_lengths": self._empty([shape.batch], "i32").fill_(shape.frames),
            "label_lengths": self._empty([shape.batch], "i32").fill_(shape.labels),
        }

    @abstractmethod
    def calls(self) -> list[Call]:
        """Gives the row's calls, with new outputs."""

    @abstractmethod
    def judge(self, calls: Sequence[Call], replies: Sequence[Array]) -> Verdict: ...

    def _normal(self, shape: Sequence[int]) -> Any:
        return torch.randn(shape, **self._drawn).to(TORCH_TYPES[self.case.dtype])

    def _empty(self, shape: Sequence[int], dtype: str) -> Any:
        return torch.empty(shape, dtype=TORCH_TYPES[dtype], device=self.case.device)


class WholeLogits(Problem):
    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.logits = self._normal(case.shape.logits)


class LossProblem(WholeLogits):
    @functools.cached_property
    def exact(self) -> loss_float64.Float64Answer:
        loss = loss_float64.ctc if self.case.shape.method == "ctc_loss" else loss_float64.rnnt
        return loss_float64.Float64Answer(loss, self.logits, self.spelling["labels"])

    def calls(self) -> list[Call]:
        inputs = {"logits": self.logits, **self.spelling}
        if self.case.from_host:
            inputs = {name: tensor.cpu() for name, tensor in inputs.items()}
        return [Call(self.case.shape.method, inputs, {"grad": torch.empty_like(inputs["logits"])})]

    def judge(self, calls: Sequence[Call], replies: Sequence[Array]) -> Verdict:
        error = self.exact.error_of(calls[0].outputs["grad"])
        rounding = 0 if self.case.dtype == "f32" else self.exact.error_of_rounding(self.logits.dtype)
        return Verdict(
            error,
            _past("the gradient", error, GRADIENT_ERROR + rounding)
            or _past("the loss", _worst_error(replies[0], self.exact.loss), LOSS_ERROR),
        )


class AlignProblem(WholeLogits):
    def calls(self) -> list[Call]:
        frames = self.logits.shape[:2]
        outputs = {"path": self._empty(frames, "i32"), "frame_scores": self._empty(frames, "f32")}
        return [Call("ctc_align", {"logits": self.logits, **self.spelling}, outputs, reply="score")]

    def judge(self, calls: Sequence[Call], replies: Sequence[Array]) -> Verdict:
        """Two paths may score the same to within rounding, so any best one will do."""
        given, got = _last_item(calls[0].inputs), _last_item(calls[0].outputs)
        path = got["path"][0]
        if not np.array_equal(path[(np.diff(path, prepend=0) != 0) & (path != 0)], given["labels"][0]):
            return Verdict(complaint="the path does not spell the labels")
        best = loss_reference.ctc_align(given["logits"], given["labels"])["score"]
        log_probs = loss_reference.log_softmax(loss_reference.widened(given["logits"][0]))
        along = log_probs[np.arange(len(path)), path]
        return Verdict(
            complaint=_past("the score", _worst_error(replies[0][-1:], best), LOSS_ERROR)
            or _past("the path's score", _worst_error(along.sum(keepdims=True), best), LOSS_ERROR)
            or _past("frame_scores", _norm_error(got["frame_scores"][0], along), LOSS_ERROR)
        )


class PrunedProblem(Problem):
    """The joiner that would run between the two calls is the caller's, so random logits stand for it."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        shape = case.shape
        self._am = self._normal([shape.batch, shape.frames, shape.classes])
        self._lm = self._normal([shape.batch, shape.labels + 1, shape.classes])
        self._logits = self._normal([shape.batch, shape.frames, PRUNE_WIDTH, shape.classes])

    def calls(self) -> list[Call]:
        starts = self._empty(self._am.shape[:2], "i32")
        return [
            Call(
                "rnnt_simple_loss",
                {"am": self._am, "lm": self._lm, **self.spelling},
                {
                    "am_grad": torch.empty_like(self._am),
                    "lm_grad": torch.empty_like(self._lm),
                    "starts": starts,
                },
                settings={"prune_width": PRUNE_WIDTH},
            ),
            Call(
                "rnnt_loss",
                {"logits": self._logits, "starts": starts, **self.spelling},
                {"grad": torch.empty_like(self._logits)},
            ),
        ]

    def judge(self, calls: Sequence[Call], replies: Sequence[Array]) -> Verdict:
        gradient_errors, loss_errors = [], []
        for call, loss in zip(calls, replies, strict=True):
            exact = getattr(loss_reference, call.method)(**_last_item(call.inputs))
            got = _last_item(call.outputs)
            loss_errors.append(_worst_error(loss[-1:], exact.pop("loss")))
            gradient_errors += [_norm_error(got[name], gradient) for name, gradient in exact.items()]
        error = float(np.max(gradient_errors))
        return Verdict(
            error,
            _past("a gradient", error, GRADIENT_ERROR)
            or _past("a loss", float(np.max(loss_errors)), LOSS_ERROR),
        )


def problem_of(case: Case) -> Problem:
    kinds: dict[str, type[Problem]] = {LOSS: LossProblem, ALIGN: AlignProblem, PRUNED: PrunedProblem}
    return kinds[case.job](case)


def _last_item(tensors: Mapping[str, Any]) -> Result:
    return {name: tensor[-1:].cpu().numpy() for name, tensor in tensors.items()}


def _worst_error(got: Array, exact: Array) -> float:
    return float(np.max(np.abs(got - exact) / np.abs(exact)))


def _norm_error(got: Array, exact: Array) -> float:
    return float(np.linalg.norm(got - exact) / np.linalg.norm(exact))


def _past(what: str, error: float, limit: float) -> str:
    """Compares errors with their limits, which a NaN never meets."""
    return "" if error <= limit else f"{what} is off by {error:.2e}, where {limit:.2e} is allowed"
