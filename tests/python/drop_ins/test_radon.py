"""The Radon layers: their gradients, shapes and types."""

import numpy as np
import pytest
import torch

import kiln.torch
from kiln.torch import Radon
from tests.python.drop_ins.batches import raises_by_the_next_wait

ANGLES = [0.0, 0.7, 2.0, 4.1]
BEAMS = {
    "parallel": {"spacing": 0.8},
    "fan": {"spacing": 1.5, "source_distance": 30, "detector_distance": 11},
    "off centre": {"offset": 0.3},
    "fan off centre": {"offset": -0.25, "source_distance": 30, "detector_distance": 11},
}


@pytest.mark.parametrize("beam", BEAMS)
@pytest.mark.parametrize("method", ["forward", "backproject", "fbp"])
def test_first_and_second_derivatives(device, beam, method):
    function = getattr(Radon(ANGLES, 2, 3, 2, **BEAMS[beam]), method)
    values = torch.randn((2, 3) if method == "forward" else (4, 2)).to(device, torch.float64).requires_grad_()
    assert torch.autograd.gradcheck(function, values)
    assert torch.autograd.gradgradcheck(function, values)


@pytest.mark.parametrize("beam", BEAMS)
@pytest.mark.parametrize("filter", ["ramp", "shepp-logan", "cosine", "hamming", "hann", "none"])
def test_the_gradient_of_fbp_is_its_transpose(device, beam, filter):
    scanner = Radon(ANGLES, 12, 17, 9, **BEAMS[beam])
    matrix = scanner.fbp(torch.eye(36, device=device).view(36, 4, 9), filter).flatten(1).double()
    sinogram = torch.zeros(3, 4, 9, device=device, requires_grad=True)
    upstream = torch.randn(3, 12, 17, device=device)
    scanner.fbp(sinogram, filter).backward(upstream)
    expected = upstream.flatten(1).double() @ matrix.T
    assert (sinogram.grad.flatten(1) - expected).norm() < 1e-5 * expected.norm()


def test_the_functions_take_the_filter_by_position_and_an_offset(device):
    image, scanner = torch.rand(6, 6, device=device), Radon(ANGLES, 6, 6, 8, offset=1)
    sinogram = kiln.torch.radon(image, ANGLES, 8, offset=1)
    torch.testing.assert_close(sinogram[:, 2:], kiln.torch.radon(image, ANGLES))
    assert torch.equal(sinogram, scanner(image))
    assert torch.equal(
        kiln.torch.backproject(sinogram, ANGLES, 6, 6, offset=1), scanner.backproject(sinogram)
    )
    restored = kiln.torch.fbp(sinogram, ANGLES, 6, 6, "hann", offset=1)
    assert torch.equal(restored, scanner.fbp(sinogram, "hann"))
    assert not torch.allclose(restored, scanner.fbp(sinogram))


@pytest.mark.parametrize("batch", [(), (3,), (2, 3), (0, 2)], ids=str)
def test_any_leading_dimensions(device, batch):
    image = torch.rand(*batch, 5, 7, device=device, requires_grad=True)
    angles = torch.zeros(1, device=device)
    sinogram = kiln.torch.radon(image, angles)
    torch.testing.assert_close(sinogram, image.sum(-2, keepdim=True))
    torch.testing.assert_close(kiln.torch.backproject(sinogram, angles, 5, 7), sinogram.expand_as(image))
    kiln.torch.fbp(sinogram, angles, 5, 7).sum().backward()
    assert image.grad.count_nonzero() == image.numel()


def test_half_keeps_its_type_and_the_angles(device):
    scanner, image = Radon(np.array(ANGLES)[::-1], 40, 40), torch.rand(2, 40, 40, device=device).half()
    expected = scanner(image.float())
    torch.testing.assert_close(scanner.to(device).half()(image), expected.half())
    assert scanner.angles.tolist() == ANGLES[::-1] and not scanner.state_dict()


def test_autocast_widens_so_that_grad_scaler_sees_an_overflow(device):
    image = torch.full((8, 8), 2.0**14, dtype=torch.float16, device=device, requires_grad=True)
    with raises_by_the_next_wait(kiln.BadArgument, match="65504"):
        kiln.torch.radon(image, [0.0])
    with torch.autocast(device, torch.float16):
        sinogram = kiln.torch.radon(image, [0.0])
    assert sinogram.tolist() == [[2.0**17] * 8]
    (2.0**16 * sinogram).sum().backward()
    assert image.grad.isinf().all()


def test_a_layer_made_for_inference_trains(device):
    with torch.inference_mode():
        scanner = Radon([0.0], 2, 3)
    image = torch.ones(2, 3, device=device, requires_grad=True)
    scanner(image).sum().backward()
    assert image.grad.tolist() == [[1] * 3] * 2


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64], ids=str)
def test_integers_and_bools_become_float32(device, dtype):
    values = torch.tensor([[1, 0, 1], [1, 0, 0]], device=device).to(dtype)
    sinogram = kiln.torch.radon(values, [0.0])
    assert sinogram.dtype == torch.float32 and sinogram.tolist() == [[2, 0, 1]]
    scanner = Radon(ANGLES[:2], 2, 3)
    for function in (scanner, scanner.backproject, scanner.fbp):
        torch.testing.assert_close(function(values), function(values.float()), rtol=0, atol=0)


def test_refusals(device):
    image, scanner = torch.ones(4, 5, device=device), Radon(ANGLES, 5, 4)
    for error, message, function, arguments in [
        (ValueError, "image: ", kiln.torch.radon, (image[0], ANGLES)),
        (TypeError, "image: ", kiln.torch.radon, (image.cfloat(), ANGLES)),
        (ValueError, "angles: ", kiln.torch.radon, (image, [ANGLES])),
        (ValueError, "no gradient", kiln.torch.radon, (image, torch.ones(2, requires_grad=True))),
        (ValueError, r"image: .* \[\.\.\., 5, 4\]", scanner, (image,)),
        (ValueError, "sinogram: ", scanner.backproject, (image,)),
        (kiln.BadArgument, "filter: ", scanner.fbp, (image[:, :4], "box")),
    ]:
        with pytest.raises(error, match=message):
            function(*arguments)


def test_bad_angles_are_refused_by_the_next_wait(device):
    image = torch.ones(4, 5, device=device)
    for message, angles in [(r"angles\[1\]", [0, torch.nan]), ("degrees", torch.arange(180.0))]:
        with raises_by_the_next_wait(kiln.BadArgument, match=message):
            kiln.torch.radon(image, angles)
