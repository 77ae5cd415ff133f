"""The Radon transforms in float64, as the dense matrices that the protocol describes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.support.radon_weights import ray_weights
from tests.support.tensors import Array, Request

WINDOWS: dict[str, Callable[[Array], Array]] = {
    "ramp": np.ones_like,
    "shepp-logan": np.sinc,
    "cosine": lambda f: np.cos(np.pi * f),
    "hamming": lambda f: 0.54 + 0.46 * np.cos(2 * np.pi * f),
    "hann": lambda f: 0.5 + 0.5 * np.cos(2 * np.pi * f),
}
ALL = slice(None)
FROM_IMAGES = ("radon", "fbp_adjoint")


def centred(count: int) -> Array:
    return np.arange(count) - (count - 1) / 2


def tent(distance: Array) -> Array:
    return np.asarray(np.maximum(1 - np.abs(distance), 0))


def response(name: str, taps: int) -> Array:
    """h(0), h(1), ... from the spectrum, |f| times the window, by Gauss's quadrature."""
    if name == "none":
        return np.asarray(np.arange(taps) == 0, np.float64)
    nodes, weights = np.polynomial.legendre.leggauss(taps + 30)
    f = (nodes + 1) / 4
    return np.asarray(np.cos(2 * np.pi * np.outer(np.arange(taps), f)) @ (f * WINDOWS[name](f) * weights / 2))


@dataclass(frozen=True)
class Geometry:
    """`fan` holds the distances of the source and the detector. Rays and pixels are numbered row by row."""

    height: int
    width: int
    angles: Array
    detectors: int
    spacing: float = 1
    fan: tuple[float, float] | None = None
    offset: float = 0

    def input_shape(self, method: str) -> tuple[int, int]:
        return (self.height, self.width) if method in FROM_IMAGES else (len(self.angles), self.detectors)

    def result_shape(self, method: str) -> tuple[int, int]:
        return self.input_shape("backproject" if method in FROM_IMAGES else "radon")

    def request(self, method: str, values: Array) -> Request:
        request: Request = {"angles": self.angles, "spacing": self.spacing}
        if self.fan:
            request |= {"source_distance": self.fan[0], "detector_distance": self.fan[1]}
        if self.offset:
            request["offset"] = self.offset
        if method in FROM_IMAGES:
            return request | {"image": values, "detectors": self.detectors}
        return request | {"sinogram": values, "height": self.height, "width": self.width}

    def pixels(self) -> Array:
        """The x and y of each pixel's centre."""
        return np.reshape(np.meshgrid(centred(self.width), -centred(self.height)), (2, -1))

    def along_detector(self) -> Array:
        return (centred(self.detectors) - self.offset) * self.spacing

    def fan_angles(self) -> Array:
        return np.asarray(np.arctan(self.along_detector() / sum(self.fan or [np.inf])))

    def rays(self) -> Array:
        """φ and t."""
        gamma, theta = np.meshgrid(self.fan_angles(), self.angles.astype(np.float64))
        t = self.fan[0] * np.sin(gamma) if self.fan else np.broadcast_to(self.along_detector(), theta.shape)
        return np.reshape([theta - gamma, t], (2, -1))

    def transform(self, method: str, values: Array, at: Array | slice = ALL, window: str = "ramp") -> Array:
        """[B, rays or pixels], for those that `at` picks."""
        values = values.astype(np.float64)
        if method == "fbp_adjoint":
            spread = values.reshape(len(values), -1) @ self._smearing(ALL).T
            filtered = spread.reshape(len(values), len(self.angles), -1) @ self._filter(window).T
            return np.asarray((filtered * self._weights()).reshape(len(values), -1)[:, at])
        if method == "fbp":
            values, matrix = (values * self._weights()) @ self._filter(window), self._smearing(at)
        else:
            matrix = self._joseph(at, ALL).T if method == "radon" else self._joseph(ALL, at)
        return np.asarray(values.reshape(len(values), len(matrix)) @ matrix)

    def _joseph(self, rays: Array | slice, pixels: Array | slice) -> Array:
        """A ray takes one linear interpolation on each row, or on each column if it crosses more of those."""
        (phi, t), (x, y) = self.rays()[:, rays, None], self.pixels()[:, pixels]
        cos, sin = np.cos(phi), np.sin(phi)
        step = 1 / np.maximum(np.abs(cos), np.abs(sin))
        return np.asarray(tent((x * cos + y * sin - t) * step) * step)

    def _weights(self) -> Array:
        span = np.pi
        if self.fan:
            shorter = max((self.detectors - 1) / 2 - abs(self.offset), 0) * self.spacing
            radius = min(self.height, self.width) / 2
            span += 2 * min(np.arctan(shorter / sum(self.fan)), np.arcsin(radius / self.fan[0]))
        gamma = self.fan_angles()
        return np.asarray(ray_weights(self.angles, self.offset, gamma, span, bool(self.fan)) * np.cos(gamma))

    def _bins(self) -> Array:
        """The detectors' numbers, which go on past the end of the shorter side."""
        padding = min(int(np.ceil(2 * abs(self.offset))), self.detectors)
        return np.arange(self.detectors + padding) - (padding if self.offset < 0 else 0)

    def _filter(self, window: str) -> Array:
        """[D, bins]."""
        bins = self._bins()
        matrix = response(window, len(bins))[np.abs(bins - np.arange(self.detectors)[:, None])] / self.spacing
        return np.asarray(matrix * sum(self.fan) / self.fan[0] if self.fan else matrix)

    def _smearing(self, pixels: Array | slice) -> Array:
        x, y = self.pixels()[:, pixels]
        theta = self.angles.astype(np.float64)[:, None, None]
        u, weight = x * np.cos(theta) + y * np.sin(theta), 1.0
        if self.fan:
            depth = self.fan[0] - x * np.sin(theta) + y * np.cos(theta)
            u, weight = u * sum(self.fan) / depth, (self.fan[0] / depth) ** 2
        from_axis = self._bins() - (self.detectors - 1) / 2 - self.offset
        return np.reshape(weight * tent(u / self.spacing - from_axis[:, None]), (-1, len(x)))
