"""The tensors of a convolution row, its calls of kiln, and their answers in float64."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from bench.common.imaging_worker import normal, relative_error
from bench.common.torch_calls import Call
from bench.conv.cases import ConvCase


class ConvProblem:
    ERROR = 1e-5

    def __init__(self, case: ConvCase) -> None:
        self.case = case
        self._padding = case.kernel // 2
        side = (case.size + 2 * self._padding - case.kernel) // case.stride + 1
        self.tensors = {
            "x": normal(case, case.batch, case.channels, case.size, case.size),
            "w": normal(case, case.filters, case.channels, case.kernel, case.kernel),
            "bias": normal(case, case.filters),
            "dy": normal(case, case.batch, case.filters, side, side),
        }

    def call(self, method: str) -> Call:
        third = "bias" if method == "conv2d" else "dy"
        like = {"y": "dy"} if method == "conv2d" else {"dx": "x", "dw": "w", "db": "bias"}
        inputs = {name: self.tensors[name] for name in ("x", "w", third)}
        outputs = {name: torch.empty_like(self.tensors[model]) for name, model in like.items()}
        return Call(method, inputs, outputs, None, {"stride": self.case.stride, "padding": self._padding})

    def in_torch(self, method: str, x: Any, w: Any, bias: Any, dy: Any) -> dict[str, Any]:
        stride, padding = [self.case.stride] * 2, [self._padding] * 2
        if method == "conv2d":
            return {"y": torch.conv2d(x, w, bias, stride, padding)}
        dx, dw, db = torch.ops.aten.convolution_backward.default(
            dy, x, w, [self.case.filters], stride, padding, [1, 1], False, [0, 0], 1, [True] * 3
        )
        return {"dx": dx, "dw": dw, "db": db}

    def error_of(self, method: str, results: Mapping[str, Any]) -> float:
        return float(
            np.max([relative_error(results[name], exact) for name, exact in self._exact[method].items()])
        )

    @functools.cached_property
    def _exact(self) -> dict[str, dict[str, Any]]:
        wide = {name: tensor.double() for name, tensor in self.tensors.items()}
        # cuDNN is off, since it would benchmark its algorithms for this single float64 call.
        torch.backends.cudnn.enabled = False
        try:
            return {method: self.in_torch(method, **wide) for method in self.case.methods}
        finally:
            torch.backends.cudnn.enabled = True
