"""The peers of the Radon rows. What the geometry decides is prepared off the clock."""

import functools
import importlib.util
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from bench.common.imaging_worker import Peer
from bench.common.stage import CPU_ONLY_THREADS
from bench.radon.cases import ASTRA, GRID_SAMPLE, SCIKIT_IMAGE
from bench.radon.problem import RadonProblem
from tests.support.radon_reference import centred

# The samples of this many angles take 1 GiB, and are work enough to keep a GPU busy.
ANGLES_AT_ONCE = 32
BILINEAR = ZERO_PADDING = 0


def _joseph_grid(problem: RadonProblem) -> tuple[Any, Any]:
    """Each ray's one sample for each row or column, and the length between two."""
    size, device = problem.case.size, problem.case.device
    phi, t = torch.tensor(problem.geometry.rays(), device=device)[..., None]
    cos, sin, along = phi.cos(), phi.sin(), torch.tensor(centred(size), device=device)
    by_rows = cos.abs() >= sin.abs()
    x = torch.where(by_rows, (t - along * sin) / cos, along)
    y = torch.where(by_rows, along, (t - along * cos) / sin)
    step = 1 / torch.maximum(cos.abs(), sin.abs())
    return (torch.stack([x, -y], -1)[None] * (2 / size)).float(), step.flatten().float()


def _grid_sample(problem: RadonProblem) -> Peer:
    """The images are channels, which share the work on a place. Always float32: f16 cannot hold the grid."""
    grid, step = _joseph_grid(problem)
    rays = ANGLES_AT_ONCE * problem.case.size
    grids = grid.split(rays, 1)

    def run(method: str) -> dict[str, Any]:
        values = problem.values.float()[None]
        if method == "radon":
            sums = [torch.grid_sampler_2d(values, g, BILINEAR, ZERO_PADDING, False).sum(-1) for g in grids]
            result = torch.cat(sums, -1) * step
        else:
            result = torch.zeros_like(values)
            for part, g in zip((values.flatten(2) * step).split(rays, -1), grids, strict=True):
                spread = part[..., None].expand(-1, -1, -1, problem.case.size)
                result += torch.ops.aten.grid_sampler_2d_backward(
                    spread, values, g, BILINEAR, ZERO_PADDING, False, [True, False]
                )[0]
        return {"result": result.view_as(problem.values).to(problem.values.dtype)}

    return Peer(run)


def _astra(problem: RadonProblem) -> Peer | None:
    """The batch as the slices of one volume in GPU memory. ASTRA has float32 only."""
    astra = importlib.import_module("astra") if importlib.util.find_spec("astra") else None
    if astra is None or not astra.use_cuda():
        return None
    batch, size = problem.case.batch, problem.case.size
    volume = astra.create_vol_geom(size, size, batch)
    views = astra.create_proj_geom("parallel3d", 1, 1, batch, size, problem.geometry.angles)
    tensors = [problem.values.float().clone() for _ in range(2)]
    links = [astra.data3d.GPULink(tensor.data_ptr(), size, size, batch, 4 * size) for tensor in tensors]
    image, sinogram = astra.data3d.link("-vol", volume, links[0]), astra.data3d.link("-sino", views, links[1])
    algorithms = {
        method: astra.algorithm.create({"type": kind, "ProjectionDataId": sinogram, role: image})
        for method, kind, role in [
            ("radon", "FP3D_CUDA", "VolumeDataId"),
            ("backproject", "BP3D_CUDA", "ReconstructionDataId"),
        ]
    }

    def run(method: str, _linked: list[Any] = tensors) -> None:
        astra.algorithm.run(algorithms[method])

    return Peer(run)


def _scikit_image(problem: RadonProblem) -> Peer | None:
    """One image for each thread, as it takes them one at a time."""
    if not importlib.util.find_spec("skimage"):
        return None
    transform = importlib.import_module("skimage.transform")
    size, degrees = problem.case.size, np.degrees(problem.geometry.angles)
    # scikit-image projects only what lies inside the inscribed circle.
    inside = np.hypot(*problem.geometry.pixels()).reshape(size, size) < size / 2 - 1
    images = problem.values[:CPU_ONLY_THREADS].numpy() * inside
    functions = {
        "radon": functools.partial(transform.radon, theta=degrees, preserve_range=True),
        "backproject": functools.partial(transform.iradon, theta=degrees, filter_name=None),
        "fbp": functools.partial(transform.iradon, theta=degrees),
    }

    def run(method: str) -> None:
        with ThreadPoolExecutor(CPU_ONLY_THREADS) as threads:
            list(threads.map(functions[method], images))

    return Peer(run, len(images) / problem.case.batch)


# Each function gives None where its peer cannot run.
PEERS = {GRID_SAMPLE: _grid_sample, ASTRA: _astra, SCIKIT_IMAGE: _scikit_image}
