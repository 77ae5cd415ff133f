"""The recipe in docs/operators/radon.md reads scikit-image's sinograms, and a measured scan agrees."""

import re

import numpy as np
import pytest

import kiln
from tests.support.radon_phantoms import Shape
from tests.support.radon_reference import Geometry
from tests.support.settings import DATA, ROOT

skimage = pytest.importorskip("skimage.transform")


@pytest.fixture
def client(daemon):
    with kiln.Client(daemon.path) as opened:
        yield opened


def documented_recipe():
    [source] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/operators/radon.md").read_text(), re.DOTALL)
    names = {"np": np}
    exec(source, names)
    return names["from_scikit_image"]


@pytest.mark.parametrize("circle", [True, False])
@pytest.mark.parametrize("n", [48, 49, 50, 51])
def test_the_recipe_gives_what_iradon_does(client, n, circle):
    """Without the circle, these sizes have 68, 70, 71 and 73 detectors."""
    geometry = Geometry(n, n, np.zeros(0), 0)
    image = Shape(4, 2.5, 5, -3, 0.5).image(geometry) * (Shape(22, 22).squared_radii(geometry) < 1)
    theta = np.arange(0.0, 180, 2)
    sinogram = skimage.radon(image, theta, circle=circle)
    got = documented_recipe()(client, sinogram, theta, n)
    inside = Shape(21, 21).squared_radii(geometry) < 1
    expected = skimage.iradon(sinogram, theta, output_size=n, circle=circle)
    np.testing.assert_allclose(got[inside], expected[inside], rtol=0, atol=1e-12)
    assert np.abs(got - image)[inside].max() < 0.04


def test_a_measured_scan_is_reconstructed_about_its_axis(client):
    """scikit-image gets the scan cut to be even about detector 296, half a step from the true axis."""
    if not (DATA / "tooth").is_dir():
        pytest.skip(f"{DATA} holds no measured scan (KILN_DATA)")
    counts, white, dark, degrees = (
        np.load(DATA / "tooth" / f"{name}.npy").astype(float)
        for name in ("counts", "white", "dark", "degrees")
    )
    sinogram = -np.log((counts - dark.mean(0)) / (white.mean(0) - dark.mean(0)))[:, 0]
    expected = skimage.iradon(sinogram[:, : 2 * 296 + 1].T, degrees, output_size=301, circle=False)

    def error(offset):
        got = client.fbp(sinogram, np.radians(degrees), 301, 301, offset=offset)
        return np.linalg.norm(got - expected) / np.linalg.norm(expected)

    assert error(-23.5) < 1e-3
    assert error(0) > 0.5
