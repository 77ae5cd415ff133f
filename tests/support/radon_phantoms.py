"""Objects whose line integrals have a closed form."""

from dataclasses import dataclass

import numpy as np

from tests.support.radon_reference import Geometry
from tests.support.tensors import Array


@dataclass(frozen=True)
class Shape:
    """A Gaussian or an ellipse, of height 1. `a` and `b` are its standard deviations or its half axes."""

    a: float
    b: float
    x: float = 0
    y: float = 0
    tilt: float = 0
    is_gaussian: bool = True

    def squared_radii(self, geometry: Geometry) -> Array:
        """[H, W], with 1 on the ellipse."""
        x, y = geometry.pixels() - [[self.x], [self.y]]
        cos, sin = np.cos(self.tilt), np.sin(self.tilt)
        radii = ((x * cos + y * sin) / self.a) ** 2 + ((y * cos - x * sin) / self.b) ** 2
        return np.reshape(radii, (geometry.height, geometry.width))

    def image(self, geometry: Geometry) -> Array:
        radii = self.squared_radii(geometry)
        return np.asarray(np.exp(-radii / 2) if self.is_gaussian else radii <= 1, np.float64)

    def sinogram(self, geometry: Geometry) -> Array:
        phi, t = geometry.rays()
        width = np.hypot(self.a * np.cos(phi - self.tilt), self.b * np.sin(phi - self.tilt))
        along = (t - self.x * np.cos(phi) - self.y * np.sin(phi)) / width
        if self.is_gaussian:
            profile = np.sqrt(2 * np.pi) * np.exp(-(along**2) / 2)
        else:
            profile = 2 * np.sqrt(np.maximum(1 - along**2, 0))
        return np.reshape(self.a * self.b / width * profile, geometry.input_shape("fbp"))
