"""FBP reconstructs closed-form sinograms from the scans that scanners take."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.imaging_calls import RADON_METHODS, radon_question, transform
from tests.support.radon_phantoms import Shape
from tests.support.radon_reference import Geometry, response
from tests.support.settings import DATA
from tests.support.transports import each_transport

pytestmark = each_transport

GOLDEN = np.pi * (3 - np.sqrt(5))
FAN_DEGREES = 2 * np.degrees(np.arctan(48 / 120))
# Neither round nor central, so that a wrong weight for any angle or side shows.
BLOB = Shape(4.5, 3, 5, -3, 0.5)


def even(count, degrees, start=0, endpoint=False):
    return np.radians(np.linspace(start, start + degrees, count, endpoint=endpoint))


def shuffled(angles):
    return np.random.default_rng(0).permutation(angles)


def jittered(angles):
    return angles + np.random.default_rng(0).uniform(-0.3, 0.3, len(angles)) * (angles[1] - angles[0])


def parallel(angles, detectors=61, offset=0):
    return Geometry(40, 40, angles, detectors, offset=offset)


def fan(angles, detectors=97, offset=0):
    return Geometry(40, 40, angles, detectors, fan=(60, 60), offset=offset)


UNEVEN = np.r_[even(75, 90), even(20, 90, 90)]
SCANS = {
    "uneven": parallel(UNEVEN),
    "unordered": parallel(shuffled(UNEVEN)),
    "descending and negative": parallel(-UNEVEN),
    "partly repeated": parallel(np.r_[even(60, 180), even(20, 60), even(10, 30)]),
    "sparse in one half": parallel(np.r_[even(85, 90), even(8, 90, 90)]),
    "random": parallel(np.random.default_rng(0).uniform(0, np.pi, 150)),
    "with its endpoint": parallel(even(31, 180, endpoint=True)),
    "past a half turn": parallel(even(80, 250, 17)),
    "past a turn": parallel(even(111, 410)),
    "several turns in float32": parallel(even(153, 1020).astype(np.float32)),
    "golden angles": parallel(np.arange(75) * GOLDEN),
    "dropped frames": parallel(np.delete(even(90, 180), [7, 8, 40])),
    "off centre": parallel(even(60, 180), offset=-4.3),
    "off centre and uneven": parallel(UNEVEN, offset=4.3),
    "off centre and past a half turn": parallel(even(80, 250), offset=2.5),
    "half acquisition": parallel(even(120, 360), 40, 12.25),
    "half acquisition to the left": parallel(even(121, 360, endpoint=True), 40, -12),
    "half acquisition by golden angles": parallel(np.arange(233) * GOLDEN, 40, -12.4),
    "fan, uneven": fan(shuffled(2 * UNEVEN)),
    "fan with its endpoint": fan(even(61, 360, endpoint=True)),
    "fan past a turn": fan(even(111, 500)),
    "fan, golden angles": fan(np.arange(150) * GOLDEN),
    "shortest scan": fan(even(90, 180 + FAN_DEGREES)),
    "short scan backwards": fan(even(90, -250, 100, endpoint=True)),
    "short scan, jittered": fan(jittered(even(90, 180 + FAN_DEGREES, -300))),
    "short scan, repeated": fan(np.tile(even(70, 240, 200), 2)),
    "nearly a turn": fan(even(90, 350, 45)),
    "fan with two wedges": fan(np.r_[even(30, 60), even(100, 220, 100)]),
    "short scan off centre": fan(even(90, 250), offset=3.5),
    "fan, half acquisition": fan(even(120, 360), 64, 20.3),
    "fan, half acquisition less a frame": fan(np.delete(even(120, 360), 17), 64, 20.3),
    "fan with opposite gaps": fan(np.delete(even(240, 360), np.r_[17:21, 137:141])),
}


def error_of(connection, geometry, shape, dtype=np.float32):
    image = transform(connection, "fbp", geometry, shape.sinogram(geometry).astype(dtype))
    return np.abs(image - shape.image(geometry))[np.hypot(*geometry.pixels()).reshape(image.shape) < 20].max()


@pytest.mark.parametrize("name", SCANS)
def test_a_scan_is_reconstructed(connection, name):
    """Linear interpolation alone takes 0.013 off the peak for a parallel beam."""
    assert error_of(connection, SCANS[name], BLOB) < 0.02


@pytest.mark.parametrize("name", SCANS)
def test_a_scan_has_the_documented_weights(connection, name):
    geometry = replace(SCANS[name], height=3, width=44)
    for method in ("fbp", "fbp_adjoint"):
        question = radon_question(method, geometry, batch=1, dtype="f64")
        question.assert_right(question.ask(connection))


@pytest.mark.parametrize(
    ("geometry", "bound"),
    [
        (Geometry(64, 64, np.r_[even(150, 90), even(30, 90, 90)], 91), 0.03),
        (Geometry(64, 64, even(260, 260), 195, fan=(60, 60)), 0.05),
    ],
    ids=["150 and 30 angles", "a fan over 260 degrees"],
)
def test_a_gaussian_is_reconstructed(connection, geometry, bound):
    for shape in (Shape(4, 4), Shape(4, 4, 10, -7)):
        image = transform(connection, "fbp", geometry, shape.sinogram(geometry).astype(np.float32))
        assert np.abs(image - shape.image(geometry)).max() < bound


def without(*frames):
    return np.delete(even(360, 360), np.r_[frames])


# Angles, detectors, distances, offset and the allowed error, which grows with the lines that are missing.
HARD_FANS = {
    "245 degrees, wide": (even(245, 245), 195, (60, 60), 0, 0.01),
    "257 degrees, wide": (even(257, 257), 195, (60, 60), 0, 0.01),
    "199 degrees": (even(199, 199), 140, (200, 100), 0, 0.01),
    "205 degrees, shuffled": (shuffled(even(205, 205)), 140, (200, 100), 0, 0.01),
    "half acquisition less 1": (without(50), 140, (200, 100), -60, 0.01),
    "half acquisition less its last": (without(359), 140, (200, 100), -60, 0.01),
    "half acquisition less 4": (without(slice(50, 54)), 140, (200, 100), -60, 0.02),
    "half acquisition less 5": (without(slice(50, 55)), 140, (200, 100), -60, 0.04),
    "half acquisition less 1 of 90": (np.delete(even(90, 360), 12), 140, (200, 100), -60, 0.04),
    "opposite gaps of 5": (without(slice(50, 55), slice(230, 235)), 140, (200, 100), 0, 0.02),
    "opposite gaps of 10": (without(slice(50, 60), slice(230, 240)), 140, (200, 100), 0, 0.06),
}


@pytest.mark.parametrize("name", HARD_FANS)
def test_a_barely_complete_fan_or_one_with_dropped_frames_is_reconstructed(connection, name):
    angles, detectors, distances, offset, bound = HARD_FANS[name]
    geometry = Geometry(64, 64, angles, detectors, fan=distances, offset=offset)
    shapes = Shape(4, 4), Shape(3, 3, 15, -9), Shape(3, 3, -12, 14)
    image = transform(
        connection, "fbp", geometry, sum(each.sinogram(geometry) for each in shapes).astype(np.float32)
    )
    errors = np.abs(image - sum(each.image(geometry) for each in shapes))
    assert errors.ravel()[np.hypot(*geometry.pixels()) < 28].max() < bound


def weights_of(connection, geometry):
    """[A, D], relative to π / A. They are what an image of ones gives, over what it gives each view alone."""

    def spread(angles):
        ones = np.ones((geometry.height, geometry.width))
        return transform(connection, "fbp_adjoint", replace(geometry, angles=angles), ones, filter="none")

    alone = np.concatenate([spread(angle) for angle in geometry.angles[:, None]])
    return spread(geometry.angles) * len(geometry.angles) / alone


def test_a_short_scan_has_the_weights_of_parkers_paper(connection):
    geometry = Geometry(12, 12, even(24, 240, 30), 11, 2, (20, 20))
    beta, gamma = even(24, 240, 5)[:, None], -geometry.fan_angles()
    delta = np.radians(30)
    rising = np.sin(np.pi / 4 * beta / (delta - gamma)) ** 2
    falling = np.sin(np.pi / 4 * (np.pi + 2 * delta - beta) / (delta + gamma)) ** 2
    parker = np.select([beta < 2 * (delta - gamma), beta > np.pi - 2 * gamma], [rising, falling], 1)
    assert_allclose(weights_of(connection, geometry), parker * 240 / 180, rtol=1e-12)


@pytest.mark.parametrize(
    ("degrees", "expected"),
    [
        ([0, 45, 90, 135, 180], np.array([1, 2, 2, 2, 1]) * 5 / 8),
        ([0, 60, 120, 180, 360, -60], [2 / 3, 2, 1, 2 / 3, 2 / 3, 1]),
        ([0, 20, 90, 120], np.array([40, 45, 50, 45]) / 45),
        ([0, 5, 10, 20, 30, 40], np.array([5, 5, 7.5, 10, 10, 10]) * 6 / 47.5),
        ([0, 5, 10, 15, 90, 95, 100], np.ones(7)),
        ([0, 30, 90, 120, 150], np.array([30, 45, 45, 30, 30]) / 36),
    ],
    ids=["an endpoint", "repeats", "uneven", "a wedge", "two wedges", "a dropped frame"],
)
def test_the_shares_of_a_few_angles(connection, degrees, expected):
    assert_allclose(
        weights_of(connection, Geometry(3, 3, np.radians(degrees), 1))[:, 0], expected, rtol=1e-12
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_even_angles_all_have_the_same_weight_to_the_bit(connection, dtype):
    """Each image holds one view, so it is what that view gives alone, over A. A is a power of two."""
    scans = [(None, degrees) for degrees in (180, -180, 178, 170, 160, 60)]
    scans += [((9, 4), 360), ((9, 4), 185), ((9, 4), 204)]
    line = np.random.default_rng(0).standard_normal(7, np.float32)
    for distances, degrees in scans:
        for angles in (even(8, degrees, 10), shuffled(even(8, degrees, -100))):
            geometry = Geometry(4, 5, angles.astype(dtype), 7, fan=distances)
            images = transform(connection, "fbp", geometry, np.eye(8, dtype=np.float32)[..., None] * line)
            for image, angle in zip(images, geometry.angles[:, None], strict=True):
                # Up to three images have a kernel of their own, which rounds otherwise.
                alone = transform(connection, "fbp", replace(geometry, angles=angle), np.array([[line]] * 4))
                assert_array_equal(8 * image, alone[0])


def test_a_missing_wedge_does_not_fall_to_the_views_beside_it(connection):
    geometry = parallel(even(60, 120))
    images = [
        transform(connection, "fbp", each, BLOB.sinogram(each))
        for each in (geometry, replace(geometry, angles=shuffled(jittered(geometry.angles))))
    ]
    assert_allclose(*images, atol=0.01)


def test_without_a_filter_the_caller_may_apply_the_ramp(connection):
    geometry = replace(SCANS["uneven"], spacing=0.8)
    sinogram, bins = BLOB.sinogram(geometry), np.arange(geometry.detectors)
    filtered = sinogram @ response("ramp", len(bins))[np.abs(bins - bins[:, None])]
    expected = transform(connection, "fbp", geometry, sinogram)
    assert_allclose(transform(connection, "fbp", geometry, filtered, filter="none"), expected, atol=1e-12)


def test_a_nan_in_a_ray_of_no_weight_reaches_nothing(connection):
    geometry = SCANS["half acquisition"]
    sinogram = BLOB.sinogram(geometry)
    expected = transform(connection, "fbp", geometry, sinogram)
    sinogram[:, -1] = np.nan
    assert_array_equal(transform(connection, "fbp", geometry, sinogram), expected)


DEGREES = [
    np.arange(180.0),
    np.arange(181.0),
    np.arange(360, dtype=np.float16),
    np.arange(-90.0, 90),
    np.arange(0, 180, 0.5, np.float32),
    np.arange(360.0, 0, -2),
    shuffled(np.arange(0.0, 180, 3)),
    np.linspace(0, 360, 150, endpoint=False),
    np.linspace(0, 180, 181, endpoint=False, dtype=np.float32),
    np.linspace(0, 180, 77, endpoint=False).round(2),
    np.array([0.0, 90]),
    np.arange(180.0) + np.random.default_rng(0).normal(0, 0.01, 180),
    np.delete(np.arange(180.0), 7),
    np.arange(200.0),
    np.arange(-60, 61.0),
    np.linspace(0, 180, 128, endpoint=False).round(1),
    np.random.default_rng(0).uniform(0, 360, 40),
    np.arange(0, 720.0, 10),  # 710 is all but 113 turns
    np.arange(150) * 1.2,  # all but a tiny golden angle
    np.arange(170, dtype=np.float32) * 1.2,
]
RADIANS = [
    *(np.arange(count) * GOLDEN for count in (75, 100, 151, 1000)),
    *(np.arange(150) * np.pi / ((1 + np.sqrt(5)) / 2 + n) for n in (0, 1, 6)),
    (np.arange(200) * GOLDEN).astype(np.float32),
    *(np.radians(np.arange(200) * step) for step in (111.25, 137.5, 23.63)),
    even(3600, 3600),
    even(360, 3600),
    even(58, 360 * 57),
    np.random.default_rng(0).uniform(-20, 20, 50),
    np.array([0.0, 7, 180]),
]


def ask_with(connection, method, angles):
    geometry = Geometry(2, 2, angles, 2)
    return connection.call(method, geometry.request(method, np.ones(geometry.input_shape(method))))


@pytest.mark.parametrize("method", RADON_METHODS)
def test_degrees_are_refused(connection, method):
    for degrees in DEGREES:
        reply = ask_with(connection, method, degrees)
        assert reply.code == "bad_argument", degrees
        assert reply.message.startswith("angles: ") and "degrees" in reply.message
        assert reply.message.endswith("modulo 2 pi")
    for radians in RADIANS:
        ask_with(connection, method, radians).unwrap()


def test_the_degrees_of_a_measured_scan_are_refused(connection):
    if not (DATA / "tooth").is_dir():
        pytest.skip(f"{DATA} holds no measured scan (KILN_DATA)")
    for method in RADON_METHODS:
        assert "degrees" in ask_with(connection, method, np.load(DATA / "tooth" / "degrees.npy")).message


@pytest.mark.parametrize("method", ["backproject", "fbp"])
def test_float32_sums_of_very_many_angles_stay_right(at_speed, connection, method):
    """A plain float32 sum of these terms is 0.03% off. FBP also has to sort the angles."""
    angles = np.random.default_rng(0).uniform(0, np.pi, 400_000)
    values = np.broadcast_to(np.float32(0.1), (len(angles), 1))
    settings = {"filter": "none"} if method == "fbp" else {}
    lengths = 1 / np.maximum(np.abs(np.cos(angles)), np.abs(np.sin(angles)))
    image = transform(connection, method, Geometry(1, 1, angles, 1), values, **settings)
    assert image.item() == pytest.approx(0.1 * (np.pi if method == "fbp" else lengths.sum()), rel=2e-7)
