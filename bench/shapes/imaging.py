"""The tasks of the Radon transforms and of convolution."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import kiln
import kiln.torch
from bench.common.drop_in_cases import KILN
from bench.common.drop_in_sides import verdict
from bench.common.imaging_worker import ROUNDING, relative_error
from bench.common.torch_calls import TORCH_TYPES, Call
from bench.conv.cases import CUDNN
from bench.conv.problem import ConvProblem
from bench.radon.problem import PLACES_CHECKED, RadonProblem
from bench.shapes.shapes import Layer, Scan
from bench.shapes.task import Setting, Task
from tests.support.radon_reference import Geometry

TF32_ROUNDING = 2**-10  # a whole step, since cuDNN cuts the operands


def scan_task(shape: Scan, setting: Setting) -> Task:
    device, method, side = setting.device, shape.method, shape.side
    geometry = Geometry(side, side, np.linspace(0, np.pi, shape.angles, endpoint=False), side)
    angles = torch.from_numpy(geometry.angles).to(device)

    def call_of(name: str) -> Call:
        values = torch.randn(shape.batch, *geometry.input_shape(name), device=device).to(
            TORCH_TYPES[shape.dtype]
        )
        request = geometry.request(name, values) | {"angles": angles}
        inputs: dict[str, Any] = {
            key: request.pop(key) for key in ("image", "sinogram", "angles") if key in request
        }
        return Call(name, inputs, {}, settings=request)

    def run(made: Call) -> Any:
        return kiln.default_client().call(made.method, **made.inputs, **made.settings).popitem()[1]

    call = call_of(method)
    values = next(iter(call.inputs.values()))
    if method == "fbp_adjoint":
        return Task(_adjoint_sides(call, call_of("fbp"), run, setting), lambda: [call])
    places = np.random.default_rng(0).choice(np.prod(geometry.result_shape(method)), PLACES_CHECKED)
    exact = torch.from_numpy(geometry.transform(method, values[-1:].cpu().numpy(), places))

    def judge(limit: float | None, found: Tensor) -> tuple[str, bool]:
        return verdict(relative_error(found[-1:].flatten(1)[:, places].cpu(), exact), limit)

    def peer_side(peer: Any) -> Any:
        projector = peer.radon(side, geometry.angles, side)
        transform = projector.forward if method == "radon" else projector.backward
        transform = partial(_with_ramp_filter(transform, values) if method == "fbp" else transform, values)
        return None if transform() is None else setting.side(device, transform, partial(judge, None))

    ours = partial(kiln.torch.radon, values, angles)
    if method != "radon":
        ours = partial(getattr(kiln.torch, method), values, angles, side, side)
    limit = RadonProblem.ERROR + ROUNDING[shape.dtype]
    makers = {
        peer.NAME: partial(peer_side, peer)
        for peer in setting.outside_peers
        if hasattr(peer, "radon") and values.is_cuda
    }
    return Task({KILN: partial(setting.side, device, ours, partial(judge, limit)), **makers}, lambda: [call])


def _with_ramp_filter(backproject: Callable[[Tensor], Any], like: Tensor) -> Callable[[Tensor], Any]:
    """The peers filter by PyTorch's FFT, in float32. The filter's spectrum is found off the clock."""
    angles, detectors = like.shape[1:]
    length = 1 << (2 * detectors - 1).bit_length()
    distances = torch.fft.fftfreq(length, 1 / length, device=like.device).round()
    taps = torch.where(distances % 2 == 1, -1 / (torch.pi * distances) ** 2, (distances == 0) / 4)
    spectrum = torch.fft.rfft(taps).real * (torch.pi / angles)

    def run(sinograms: Tensor) -> Any:
        filtered = torch.fft.irfft(torch.fft.rfft(sinograms.float(), length) * spectrum, length)
        return backproject(filtered[..., :detectors].to(sinograms.dtype).contiguous())

    return run


def _adjoint_sides(adjoint: Call, fbp: Call, run: Any, setting: Setting) -> dict[str, Any]:
    """The adjoint is right if <fbp(s), x> = <s, fbp_adjoint(x)>."""
    image = adjoint.inputs["image"].copy_(run(fbp)).double()

    def judge(found: Tensor) -> tuple[str, bool]:
        product = (found.double() * fbp.inputs["sinogram"]).sum()
        return verdict(abs(float(product / image.square().sum()) - 1), RadonProblem.ERROR)

    return {
        KILN: partial(setting.side, setting.device, partial(run, adjoint), judge),
        "fbp": partial(setting.side, setting.device, partial(run, fbp), lambda _: ("-", True)),
    }


def layer_task(shape: Layer, setting: Setting) -> Task:
    device, padding = setting.device, shape.kernel // 2
    memory_format = torch.channels_last if shape.channels_last else torch.contiguous_format
    settings: Any = {"stride": shape.stride, "padding": padding, "groups": shape.groups}

    def normal(*sizes: int) -> Tensor:
        drawn = torch.randn(sizes, device=device).to(TORCH_TYPES[shape.dtype])
        return drawn.contiguous(memory_format=memory_format) if len(sizes) == 4 else drawn

    side = (shape.side + 2 * padding - shape.kernel) // shape.stride + 1
    x, dy = (
        normal(shape.batch, shape.channels, shape.side, shape.side),
        normal(shape.batch, shape.filters, side, side),
    )
    w = normal(shape.filters, shape.channels // shape.groups, shape.kernel, shape.kernel)
    bias = {"bias": normal(shape.filters)} if shape.bias else {}
    leaves = [each.detach().requires_grad_() for each in (x, w, *bias.values())]

    def step(conv: Any, tensors: list[Tensor], with_cudnn: bool = True) -> tuple[Tensor, ...]:
        torch.backends.cudnn.enabled = with_cudnn
        y = conv(*tensors, **settings)
        return y, *torch.autograd.grad(y, tensors, dy.to(y.dtype))

    exact = step(torch.conv2d, [each.detach().double().requires_grad_() for each in leaves])

    def judge(limit: float | None, found: tuple[Tensor, ...]) -> tuple[str, bool]:
        errors = [relative_error(got.detach(), due.detach()) for got, due in zip(found, exact, strict=True)]
        return verdict(float(np.max(errors)), limit)

    limit = ConvProblem.ERROR + (ROUNDING[shape.dtype] or TF32_ROUNDING * x.is_cuda)
    ours = partial(step, kiln.torch.conv2d, leaves, not shape.without_cudnn)
    makers = {
        KILN: partial(setting.side, device, ours, partial(judge, limit)),
        CUDNN if x.is_cuda else "PyTorch": partial(
            setting.side, device, partial(step, torch.conv2d, leaves), partial(judge, None)
        ),
    }
    settings_of_call = settings | {"tf32": True}
    calls = [
        Call("conv2d", {"x": x, "w": w, **bias}, {}, settings=settings_of_call),
        Call(
            "conv2d_backward", {"x": x, "w": w, "dy": dy}, {}, settings=settings_of_call | {"db": shape.bias}
        ),
    ]
    return Task(makers, lambda: calls)
