"""The tensors of a Radon or convolution row, its calls of kiln, and their answers in float64."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from bench.imaging_cases import ConvCase, RadonCase
from bench.torch_calls import TORCH_TYPES, Call
from tests.support.radon_reference import Geometry

# Rays or pixels of every image that are compared with float64. The rest only have to be finite.
PLACES_CHECKED = 32


def _normal(case: RadonCase | ConvCase, *shape: int) -> Any:
    return torch.randn(shape, device=case.device).to(TORCH_TYPES[case.dtype])


def _error(got: Any, exact: Any) -> float:
    return float((got.double() - exact).norm() / exact.norm())


class RadonProblem:
    # A place in float32 is off by about 1e-5 of a pixel, and noise changes by its whole size in one pixel.
    ERROR = 1e-4

    def __init__(self, case: RadonCase) -> None:
        self.case = case
        size = case.size
        angles = np.linspace(0, (2 if case.fan else 1) * np.pi, size, endpoint=False, dtype=np.float32)
        self.geometry = Geometry(size, size, angles, size, *((2, (2 * size, 2 * size)) if case.fan else ()))
        # Images and sinograms have the same shape.
        self.values = _normal(case, case.batch, size, size)
        self._places = np.random.default_rng(0).choice(size * size, PLACES_CHECKED)

    def call(self, method: str) -> Call:
        request = self.geometry.request(method, self.values)
        request["angles"] = torch.from_numpy(self.geometry.angles).to(self.case.device)
        inputs = {name: value for name, value in request.items() if torch.is_tensor(value)}
        integers = {name: value for name, value in request.items() if name not in inputs}
        outputs = {"sinogram" if method == "radon" else "image": torch.empty_like(self.values)}
        return Call(method, inputs, outputs, None, integers)

    def error_of(self, method: str, results: Mapping[str, Any]) -> float:
        [got] = results.values()
        exact = self.geometry.transform(method, self.values.cpu().numpy(), self._places)
        error = _error(got.flatten(1)[:, self._places].cpu(), torch.from_numpy(exact))
        return error if got.isfinite().all() else np.nan


class ConvProblem:
    ERROR = 1e-5

    def __init__(self, case: ConvCase) -> None:
        self.case = case
        self._padding = case.kernel // 2
        side = (case.size + 2 * self._padding - case.kernel) // case.stride + 1
        self.tensors = {
            "x": _normal(case, case.batch, case.channels, case.size, case.size),
            "w": _normal(case, case.filters, case.channels, case.kernel, case.kernel),
            "bias": _normal(case, case.filters),
            "dy": _normal(case, case.batch, case.filters, side, side),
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
        return float(np.max([_error(results[name], exact) for name, exact in self._exact[method].items()]))

    @functools.cached_property
    def _exact(self) -> dict[str, dict[str, Any]]:
        wide = {name: tensor.double() for name, tensor in self.tensors.items()}
        # Or cuDNN would search for the best way to do this once.
        torch.backends.cudnn.enabled = False
        try:
            return {method: self.in_torch(method, **wide) for method in self.case.methods}
        finally:
            torch.backends.cudnn.enabled = True


Problem = RadonProblem | ConvProblem
