"""Projects the Shepp-Logan phantom, reconstructs it, and writes phantom, sinogram and result as one PNG."""

import argparse
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import kiln

Image = NDArray[Any]

# Toft's modified ellipses: density, the two half axes, the centre's x and y, and the tilt in degrees.
ELLIPSES = (
    (1.0, 0.69, 0.92, 0, 0, 0),
    (-0.8, 0.6624, 0.874, 0, -0.0184, 0),
    (-0.2, 0.11, 0.31, 0.22, 0, -18),
    (-0.2, 0.16, 0.41, -0.22, 0, 18),
    (0.1, 0.21, 0.25, 0, 0.35, 0),
    (0.1, 0.046, 0.046, 0, 0.1, 0),
    (0.1, 0.046, 0.046, 0, -0.1, 0),
    (0.1, 0.046, 0.023, -0.08, -0.605, 0),
    (0.1, 0.023, 0.023, 0, -0.606, 0),
    (0.1, 0.023, 0.046, 0.06, -0.605, 0),
)
SAMPLES = 8  # along each side of a pixel


def grid(size: int) -> tuple[Image, Image]:
    """The x of each column and the y of each row, within 1 of the centre."""
    centres = ((2 * np.arange(size) + 1) / size - 1).astype(np.float32)
    return centres, -centres[:, None]


def draw_phantom(size: int) -> Image:
    x, y = grid(size * SAMPLES)
    fine = np.zeros((size * SAMPLES, size * SAMPLES), np.float32)
    for density, half_width, half_height, centre_x, centre_y, tilt in ELLIPSES:
        cosine, sine = float(np.cos(np.radians(tilt))), float(np.sin(np.radians(tilt)))
        along = (x - centre_x) * cosine + (y - centre_y) * sine
        across = (y - centre_y) * cosine - (x - centre_x) * sine
        fine[(along / half_width) ** 2 + (across / half_height) ** 2 <= 1] += density
    phantom: Image = fine.reshape(size, SAMPLES, size, SAMPLES).mean(axis=(1, 3))
    return phantom


def write_png(path: Path, image: Image) -> None:
    """In 8-bit grey, from black at 0 to white at 1."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    grey = np.rint(255 * image.clip(0, 1)).astype(np.uint8)
    rows = np.pad(grey, ((0, 0), (1, 0)))  # each starts with its filter, 0 for none
    header = struct.pack(">IIBBBBB", image.shape[1], image.shape[0], 8, 0, 0, 0, 0)
    chunks = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows.tobytes())), chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, nargs="?", default=Path("phantom.png"))
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--angles", type=int, default=360)
    parser.add_argument("--filter", default="ramp", help="ramp, shepp-logan, cosine, hamming or hann")
    arguments = parser.parse_args()
    size = arguments.size
    if min(size, arguments.angles) < 1:
        parser.error("--size and --angles must be at least 1")

    phantom = draw_phantom(size)
    angles = np.linspace(0, np.pi, arguments.angles, endpoint=False)
    with kiln.Client() as client:
        sinograms = client.radon(phantom[None], angles)
        image = client.fbp(sinograms, angles, size, size, filter=arguments.filter)[0]
    image[np.hypot(*grid(size)) > 1] = 0  # the detector does not see the corners from every angle

    print(f"PSNR: {-10 * np.log10(np.mean((image - phantom) ** 2)):.2f} dB")
    sinogram = sinograms[0, np.arange(size) * len(angles) // size]  # as tall as the images
    write_png(arguments.picture, np.hstack([phantom, sinogram / sinogram.max(), image]))
    print(f"wrote {arguments.picture}")


if __name__ == "__main__":
    main()
