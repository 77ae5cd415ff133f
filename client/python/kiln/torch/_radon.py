"""The Radon transforms. Each is linear, so its gradient is its transpose, to any order."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from kiln.errors import BadArgument, BadType
from kiln.torch._arguments import beside, check_plain, check_tensors
from kiln.torch._host import Array, call
from kiln.torch._layer import differentiable, is_autocast

Angles: TypeAlias = Tensor | Array | Sequence[float]

TRANSPOSES = {"radon": "backproject", "backproject": "radon", "fbp": "fbp_adjoint", "fbp_adjoint": "fbp"}


def radon(
    image: Tensor,
    angles: Angles,
    detectors: int | None = None,
    *,
    spacing: float = 1.0,
    offset: float = 0.0,
    source_distance: float | None = None,
    detector_distance: float | None = None,
) -> Tensor:
    """The sinograms [..., A, D] of images [..., H, W], at angles [A] in radians. D is W by default.

    `spacing` is a detector's width in pixels, and the rotation axis falls on detector (D - 1) / 2 + `offset`.
    The two distances, from the centre, select a fan beam.
    """
    _check_values("image", image)
    angles = _as_angles(angles)
    sides = angles.shape[0], image.shape[-1] if detectors is None else detectors
    geometry = spacing, source_distance, detector_distance, offset
    return _over_batch(image, angles, "radon", *sides, None, *geometry)


def backproject(
    sinogram: Tensor,
    angles: Angles,
    height: int,
    width: int,
    *,
    spacing: float = 1.0,
    offset: float = 0.0,
    source_distance: float | None = None,
    detector_distance: float | None = None,
) -> Tensor:
    """The exact adjoint of `radon`: images [..., H, W] from sinograms [..., A, D]."""
    _check_values("sinogram", sinogram)
    geometry = spacing, source_distance, detector_distance, offset
    return _over_batch(sinogram, _as_angles(angles), "backproject", height, width, None, *geometry)


def fbp(
    sinogram: Tensor,
    angles: Angles,
    height: int,
    width: int,
    filter: str = "ramp",
    *,
    spacing: float = 1.0,
    offset: float = 0.0,
    source_distance: float | None = None,
    detector_distance: float | None = None,
) -> Tensor:
    """Filtered backprojection. It weights each ray by its share of the angles, which need not be even."""
    _check_values("sinogram", sinogram)
    geometry = spacing, source_distance, detector_distance, offset
    return _over_batch(sinogram, _as_angles(angles), "fbp", height, width, filter, *geometry)


class Radon(torch.nn.Module):
    """One scanner's geometry, for images [..., height, width]. Calling it projects."""

    def __init__(
        self,
        angles: Angles,
        height: int,
        width: int,
        detectors: int | None = None,
        *,
        spacing: float = 1.0,
        offset: float = 0.0,
        source_distance: float | None = None,
        detector_distance: float | None = None,
    ) -> None:
        super().__init__()
        # The angles are not a buffer, which half() would round, nor an inference tensor, which cannot train.
        tensor = _as_angles(angles).detach()
        with torch.inference_mode(False):
            self.angles = tensor.to("cpu", torch.float64, copy=True)
        self.height = height
        self.width = width
        self.detectors = width if detectors is None else detectors
        self.beam: dict[str, Any] = {
            "spacing": spacing,
            "offset": offset,
            "source_distance": source_distance,
            "detector_distance": detector_distance,
        }

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """The angles keep their type, and follow the module to a GPU, where a CUDA graph can read them."""
        device = fn(self.angles.new_empty(0)).device
        if device.type != "meta":
            with torch.inference_mode(False):
                self.angles = self.angles.to(device)
        return super()._apply(fn, recurse)

    def forward(self, image: Tensor) -> Tensor:
        _check_sides("image", image, self.height, self.width)
        return radon(image, self.angles, self.detectors, **self.beam)

    def backproject(self, sinogram: Tensor) -> Tensor:
        _check_sides("sinogram", sinogram, self.angles.shape[0], self.detectors)
        return backproject(sinogram, self.angles, self.height, self.width, **self.beam)

    def fbp(self, sinogram: Tensor, filter: str = "ramp") -> Tensor:
        _check_sides("sinogram", sinogram, self.angles.shape[0], self.detectors)
        return fbp(sinogram, self.angles, self.height, self.width, filter=filter, **self.beam)

    def extra_repr(self) -> str:
        beam = "".join(f", {name}={value}" for name, value in self.beam.items() if value is not None)
        return f"{len(self.angles)} angles, {self.height}x{self.width}, detectors={self.detectors}{beam}"


def _check_values(name: str, values: Tensor) -> None:
    check_tensors(**{name: values})
    if values.dim() < 2:
        raise BadArgument(f"{name}: found the shape {list(values.shape)}, expected two dimensions or more")
    if values.is_complex() or values.is_quantized:
        raise BadType(f"{name}: found {values.dtype}, expected floats, integers or bools")


def _check_sides(name: str, values: Tensor, rows: int, columns: int) -> None:
    check_tensors(**{name: values})
    if values.shape[-2:] != (rows, columns):
        raise BadArgument(f"{name}: found the shape {list(values.shape)}, expected [..., {rows}, {columns}]")


def _as_angles(angles: Angles) -> Tensor:
    if not isinstance(angles, Tensor):
        check_plain("angles", angles)
    if isinstance(angles, np.ndarray):
        angles = angles.copy()  # torch takes no negative strides
    tensor = angles if isinstance(angles, Tensor) else torch.tensor(angles, dtype=torch.float64, device="cpu")
    if tensor.dim() != 1:
        raise BadArgument(f"angles: found the shape {list(tensor.shape)}, expected [A]")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise BadArgument("angles: found a tensor that requires grad, but they have no gradient; detach it")
    return tensor


def _over_batch(values: Tensor, angles: Tensor, *settings: Any) -> Tensor:
    problem = beside(values, angles), *settings
    # Autocast gets float32 since the engine refuses a float16 overflow, which GradScaler provokes on purpose.
    if is_autocast(values) or not values.is_floating_point():
        values = values.float()
    if values.dim() == 3:
        return _transform(values, *problem)
    result = _transform(values.unsqueeze(0).flatten(0, -3), *problem)
    return result.view(*values.shape[:-2], *result.shape[1:])


def _forward(
    values: Tensor,
    angles: Tensor,
    method: str,
    rows: int,
    columns: int,
    filter: str | None,
    spacing: float,
    source_distance: float | None,
    detector_distance: float | None,
    offset: float = 0.0,
) -> Tensor:
    """Gives [B, rows, columns]."""
    settings = {
        "filter": filter,
        "spacing": spacing,
        "offset": offset,
        "source_distance": source_distance,
        "detector_distance": detector_distance,
    }
    if angles.is_cuda and values.is_cuda:  # DataParallel's replicas share the first GPU's angles
        angles = angles.to(values.device)
    if method in ("radon", "fbp_adjoint"):
        return call(method, {"image": values, "angles": angles, "detectors": columns, **settings})["sinogram"]
    return call(method, {"sinogram": values, "angles": angles, "height": rows, "width": columns, **settings})[
        "image"
    ]


def _fake_forward(values: Tensor, angles: Tensor, method: str, rows: int, columns: int, *_: Any) -> Tensor:
    return values.new_empty((values.shape[0], rows, columns))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, angles, method, _, _, *settings = inputs
    ctx.save_for_backward(angles)
    ctx.transpose = TRANSPOSES[method], *values.shape[1:], *settings


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _transform(grad, *ctx.saved_tensors, *ctx.transpose), None, *[None] * len(ctx.transpose)


_transform = differentiable("radon_transform", _forward, _fake_forward, _save, _backward)
