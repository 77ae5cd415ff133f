"""The Radon transforms equal their matrices in float64, for every shape and type."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.imaging_calls import ANGLES, FAN, PARALLEL, RADON_METHODS, radon_question, transform
from tests.support.radon_reference import FROM_IMAGES, WINDOWS, Geometry
from tests.support.settings import FULL
from tests.support.tensors import VALUE_TYPES
from tests.support.transports import each_transport

pytestmark = each_transport

each_method = pytest.mark.parametrize("method", RADON_METHODS)

GEOMETRIES = {
    "one pixel": Geometry(1, 1, ANGLES, 1),
    "one row": Geometry(1, 19, ANGLES, 20),
    "one column": Geometry(19, 1, ANGLES, 4),
    "one angle": replace(FAN, angles=ANGLES[:1]),
    "fine bins": replace(PARALLEL, detectors=37, spacing=0.3),
    "coarse bins": replace(PARALLEL, spacing=3.5),
    "many turns": replace(PARALLEL, angles=ANGLES.astype(np.float64) + 2000 * np.pi),
    "f16 angles": replace(PARALLEL, angles=ANGLES.astype(np.float16)),
    "off centre": replace(PARALLEL, offset=2.3),
    "off centre in a fan": replace(FAN, offset=-3),
    "axis off the detector": replace(PARALLEL, detectors=4, offset=-3.5),
    "bins wider than the image": replace(FAN, detectors=3, spacing=60, offset=0.25),
    "near source": replace(FAN, fan=(8, 8), detectors=33),
    "far source": replace(FAN, fan=(1e7, 1e7)),
    "detector at the centre": replace(FAN, fan=(20, 0)),
}


def check(connection, *arguments, **settings):
    question = radon_question(*arguments, **settings)
    question.assert_right(question.ask(connection))


@pytest.mark.parametrize("name", GEOMETRIES)
def test_geometries(connection, name):
    for method in RADON_METHODS:
        check(connection, method, GEOMETRIES[name])


@pytest.mark.parametrize("few", [1, 2, 3])
@pytest.mark.parametrize("spacing", [1, 4, 1e3, 1e6])
def test_a_few_images_are_as_exact_as_those_of_a_batch(connection, spacing, few):
    geometry = Geometry(17, 33, ANGLES, 9, spacing=spacing)
    sinograms = np.random.default_rng(0).standard_normal((4, len(ANGLES), 9), np.float32)
    among, alone = (
        transform(connection, "backproject", geometry, sinograms[:count])[:few] for count in (4, few)
    )
    assert np.abs(alone - among).max() <= 4e-6 * np.abs(among).max()


@each_method
def test_every_type(connection, method):
    for dtype in VALUE_TYPES:
        for geometry in (PARALLEL, FAN):
            check(connection, method, geometry, dtype=dtype)


@pytest.mark.parametrize("window", [*WINDOWS, "none"])
def test_every_filter(connection, window):
    for geometry in (PARALLEL, FAN):
        for method in ("fbp", "fbp_adjoint"):
            check(connection, method, replace(geometry, offset=-1.25), dtype="f64", window=window)
        check(connection, "fbp", geometry, window=window)


@each_method
def test_any_batch_in_f16(emulated, connection, method):
    for batch in (1, 2, 5, 17) if emulated else (*range(1, 20), 31, 33, 67, 130):
        check(connection, method, batch=batch, dtype="f16")


@each_method
def test_random_geometries(emulated, connection, method):
    for seed in range(2 if emulated else 60 if FULL else 8):
        random = np.random.default_rng(seed)
        height, width, angles, detectors = random.integers(1, 20 if emulated else 50, 4).tolist()
        fan = (np.hypot(height, width) * random.uniform(0.6, 3), random.uniform(0, 60)) if seed % 2 else None
        spacing = random.uniform(0.5, 2.5)
        geometry = Geometry(height, width, random.uniform(-7, 7, angles), detectors, spacing, fan)
        check(connection, method, geometry, batch=int(random.integers(1, 12)))
        geometry = replace(geometry, offset=random.uniform(-0.6, 0.6) * detectors)
        check(connection, method, geometry, batch=int(random.integers(1, 12)), dtype="f64")


@each_method
def test_one_input_without_b_gives_a_result_without_it(connection, method):
    values = np.random.default_rng(0).random(PARALLEL.input_shape(method)[::-1], np.float32).T
    expected = transform(connection, method, PARALLEL, values[None])[0]
    np.testing.assert_array_equal(transform(connection, method, PARALLEL, values), expected, strict=True)


def test_by_default_there_is_a_detector_for_each_column(connection):
    question = radon_question("radon", replace(PARALLEL, detectors=PARALLEL.width))
    question.assert_right(question.ask(connection, {"detectors": None, "spacing": None}))


@each_method
def test_a_dimension_may_be_0(connection, method):
    for batch, empty in [(0, {}), (2, {"height": 0}), (2, {"detectors": 0}), (2, {"angles": ANGLES[:0]})]:
        geometry = replace(PARALLEL, **empty)
        values = np.ones((batch, *geometry.input_shape(method)), np.float32)
        [result] = connection.call(method, geometry.request(method, values)).unwrap().values()
        assert result.shape == (batch, *geometry.result_shape(method))
        assert not result.any()


@each_method
def test_a_nan_stays_in_its_own_image(connection, method):
    question = radon_question(method)
    question.request["image" if method in FROM_IMAGES else "sinogram"][1] = np.nan
    [(name, got)] = question.ask(connection).items()
    assert np.isnan(got[1]).any()
    replace(question, exact={name: question.exact[name][::2]}).assert_right({name: got[::2]})


def impulses_for(geometry, method, dtype):
    shape = geometry.input_shape(method)
    return np.eye(np.prod(shape), dtype=dtype).reshape(-1, *shape)


@each_method
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_inf_reaches_only_what_has_a_weight(connection, method, dtype):
    """Each image holds one impulse, which shows the weights. A filter would reach its whole line."""
    settings = {"filter": "none"} if method.startswith("fbp") else {}
    geometries = [Geometry(3, 5, ANGLES[:4], 5), Geometry(4, 3, ANGLES[:4], 5, 1.5, (6, 3), 1)]
    geometries += [Geometry(2, 21, np.array([0, 0.4]), 9, spacing) for spacing in (1.25, 1.3, 3, 7)]
    for geometry in geometries:
        impulses = impulses_for(geometry, method, dtype)
        weights = transform(connection, method, geometry, impulses, **settings)
        if method == "backproject":  # its weights are by definition the projection's
            of_pixels = transform(connection, "radon", geometry, impulses_for(geometry, "radon", dtype))
            weights = of_pixels.reshape(len(of_pixels), -1).T.reshape(weights.shape)
        impulses[impulses == 1] = np.inf
        got = transform(connection, method, geometry, impulses, **settings)
        np.testing.assert_array_equal(got, np.where(weights == 0, 0, np.inf))


@each_method
def test_a_sum_past_f16_is_refused(connection, method):
    geometry = replace(PARALLEL, spacing=0.1)
    values = np.zeros((3, *geometry.input_shape(method)), np.float16)
    values[2, :, 6:8] = 60_000
    reply = connection.call(method, geometry.request(method, values))
    assert reply.code == "bad_argument"
    assert "65504" in reply.message
    check(connection, method, dtype="f16")


def test_only_the_whole_sum_has_to_fit_f16(connection):
    column = np.array([60_000, 60_000, -60_000, 5504], np.float16).reshape(1, 4, 1)
    result = connection.call("radon", {"image": column, "angles": np.zeros(1)}).unwrap()
    assert result["sinogram"].item() == 65504
