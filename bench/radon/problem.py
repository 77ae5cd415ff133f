"""The tensors of a Radon row, its calls of kiln, and their answers in float64."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from bench.common.imaging_worker import normal, relative_error
from bench.common.torch_calls import Call
from bench.radon.cases import RadonCase
from tests.support.radon_reference import Geometry

# Rays or pixels of every image that are compared with float64. The rest only have to be finite.
PLACES_CHECKED = 32


class RadonProblem:
    # A float32 coordinate is off by about 1e-5 of a pixel, and the input is noise, so its values err as much.
    ERROR = 1e-4

    def __init__(self, case: RadonCase) -> None:
        self.case = case
        size = case.size
        angles = np.linspace(0, (2 if case.fan else 1) * np.pi, size, endpoint=False, dtype=np.float32)
        self.geometry = Geometry(size, size, angles, size, *((2, (2 * size, 2 * size)) if case.fan else ()))
        # Images and sinograms have the same shape.
        self.values = normal(case, case.batch, size, size)
        self._places = np.random.default_rng(0).choice(size * size, PLACES_CHECKED)

    def call(self, method: str) -> Call:
        request = self.geometry.request(method, self.values)
        request["angles"] = torch.from_numpy(self.geometry.angles).to(self.case.device)
        inputs = {name: value for name, value in request.items() if torch.is_tensor(value)}
        settings = {name: value for name, value in request.items() if name not in inputs}
        outputs = {"sinogram" if method == "radon" else "image": torch.empty_like(self.values)}
        return Call(method, inputs, outputs, None, settings)

    def error_of(self, method: str, results: Mapping[str, Any]) -> float:
        [got] = results.values()
        exact = self.geometry.transform(method, self.values.cpu().numpy(), self._places)
        error = relative_error(got.flatten(1)[:, self._places].cpu(), torch.from_numpy(exact))
        return error if got.isfinite().all() else np.nan
