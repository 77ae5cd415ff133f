"""The Radon transforms in float64, as the dense matrices that the protocol describes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.support.tensors import Array, Request

WINDOWS: dict[str, Callable[[Array], Array]] = {
    "ramp": np.ones_like,
    "shepp-logan": np.sinc,
    "cosine": lambda f: np.cos(np.pi * f),
    "hamming": lambda f: 0.54 + 0.46 * np.cos(2 * np.pi * f),
    "hann": lambda f: 0.5 + 0.5 * np.cos(2 * np.pi * f),
}
ALL = slice(None)


def centred(count: int) -> Array:
    return np.arange(count) - (count - 1) / 2


def tent(distance: Array) -> Array:
    return np.asarray(np.maximum(1 - np.abs(distance), 0))


def response(name: str, taps: int) -> Array:
    """h(0), h(1), ... from the spectrum, |f| times the window, by Gauss's quadrature."""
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

    def input_shape(self, method: str) -> tuple[int, int]:
        return (self.height, self.width) if method == "radon" else (len(self.angles), self.detectors)

    def result_shape(self, method: str) -> tuple[int, int]:
        return self.input_shape("backproject" if method == "radon" else "radon")

    def request(self, method: str, values: Array) -> Request:
        request: Request = {"angles": self.angles, "spacing": self.spacing}
        if self.fan:
            request |= {"source_distance": self.fan[0], "detector_distance": self.fan[1]}
        if method == "radon":
            return request | {"image": values, "detectors": self.detectors}
        return request | {"sinogram": values, "height": self.height, "width": self.width}

    def pixels(self) -> Array:
        """x and y."""
        return np.reshape(np.meshgrid(centred(self.width), -centred(self.height)), (2, -1))

    def rays(self) -> Array:
        """φ and t."""
        u, theta = np.meshgrid(centred(self.detectors) * self.spacing, self.angles.astype(np.float64))
        if not self.fan:
            return np.reshape([theta, u], (2, -1))
        gamma = np.arctan(u / sum(self.fan))
        return np.reshape([theta - gamma, self.fan[0] * np.sin(gamma)], (2, -1))

    def transform(self, method: str, values: Array, at: Array | slice = ALL, window: str = "ramp") -> Array:
        """[B, rays or pixels], for those that `at` picks."""
        values = values.astype(np.float64)
        if method == "fbp":
            values, matrix = self._filtered(values, window), self._smearing(at)
        else:
            matrix = self._joseph(at, ALL).T if method == "radon" else self._joseph(ALL, at)
        return np.asarray(values.reshape(len(values), len(matrix)) @ matrix)

    def _joseph(self, rays: Array | slice, pixels: Array | slice) -> Array:
        """A ray takes one linear interpolation on each row, or on each column if it crosses more of those."""
        (phi, t), (x, y) = self.rays()[:, rays, None], self.pixels()[:, pixels]
        cos, sin = np.cos(phi), np.sin(phi)
        step = 1 / np.maximum(np.abs(cos), np.abs(sin))
        return np.asarray(tent((x * cos + y * sin - t) * step) * step)

    def _filtered(self, sinogram: Array, window: str) -> Array:
        bins = np.arange(self.detectors)
        matrix = response(window, self.detectors)[np.abs(bins - bins[:, None])] / self.spacing
        if self.fan:
            gamma = np.arctan(centred(self.detectors) * self.spacing / sum(self.fan))
            matrix *= np.cos(gamma)[:, None] * sum(self.fan) / self.fan[0]
        return np.asarray(sinogram @ matrix)

    def _smearing(self, pixels: Array | slice) -> Array:
        x, y = self.pixels()[:, pixels]
        theta = self.angles.astype(np.float64)[:, None, None]
        u, weight = x * np.cos(theta) + y * np.sin(theta), np.pi / len(self.angles)
        if self.fan:
            depth = self.fan[0] - x * np.sin(theta) + y * np.cos(theta)
            u, weight = u * sum(self.fan) / depth, weight * (self.fan[0] / depth) ** 2
        return (weight * tent(u / self.spacing - centred(self.detectors)[:, None])).reshape(-1, len(x))
