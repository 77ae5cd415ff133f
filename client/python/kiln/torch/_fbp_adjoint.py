"""The transpose of filtered backprojection, in PyTorch's own operations.

FBP interpolates on the detector and `radon` in the image, so a filtered projection would only come close.
"""

import math

import torch
from torch import Tensor

MOST_VALUES_AT_ONCE = 1 << 22
# Each window is own + (1 - own) cos(2 pi shift f).
COSINE_WINDOWS = {"ramp": (1.0, 1.0), "cosine": (0.0, 0.5), "hamming": (0.54, 1.0), "hann": (0.5, 1.0)}


def fbp_adjoint(
    image: Tensor,
    angles: Tensor,
    detectors: int,
    filter: str,
    spacing: float,
    source_distance: float | None,
    detector_distance: float | None,
) -> Tensor:
    """Sinograms [B, A, D] from images [B, H, W], for a geometry that `fbp` has accepted."""
    result = image.new_zeros((len(image), len(angles), detectors))
    if result.numel() == 0 or image.numel() == 0:
        return result
    nearness = 1 / source_distance if source_distance else 0.0
    bins_per_pixel = (1 + (detector_distance or 0.0) * nearness) / spacing
    spread = _spread(image, angles.to(image.device, torch.float64), detectors, nearness, bins_per_pixel)

    bins = torch.arange(detectors, dtype=torch.float64, device=image.device)
    fan_cosines = torch.atan((bins - (detectors - 1) / 2) * nearness / bins_per_pixel).cos()
    weights = fan_cosines * (math.pi / len(angles) * bins_per_pixel)
    return result.copy_(_filtered(spread, filter) * weights.to(spread.dtype))


def _spread(image: Tensor, angles: Tensor, detectors: int, nearness: float, bins_per_pixel: float) -> Tensor:
    """Adds each pixel to the two bins that FBP reads for it."""
    images, height, width = image.shape
    pixels = image.flatten(1).T.to(torch.promote_types(image.dtype, torch.float32)).contiguous()
    x = torch.arange(width, dtype=angles.dtype, device=image.device) - (width - 1) / 2
    y = (height - 1) / 2 - torch.arange(height, dtype=angles.dtype, device=image.device).unsqueeze(1)
    row = detectors + 3  # spare bins, one before and two after, take what misses the detector
    sums = pixels.new_zeros((len(angles) * row, images))
    views = torch.arange(len(angles), device=image.device).view(-1, 1, 1)
    for chunk in views.split(max(MOST_VALUES_AT_ONCE // image.numel(), 1)):
        cosine, sine = angles[chunk].cos(), angles[chunk].sin()
        magnification = 1 / (1 + (y * cosine - x * sine) * nearness)
        place = (x * cosine + y * sine) * magnification * bins_per_pixel + (detectors + 1) / 2
        place = place.clamp(0, detectors + 1)
        first, fraction = chunk * row + place.long(), place.frac()
        for index, share in ((first, 1 - fraction), (first + 1, fraction)):
            weights = (share * magnification**2).to(pixels.dtype).view(len(chunk), -1, 1)
            sums.index_add_(0, index.flatten(), (weights * pixels).flatten(0, 1))
    return sums.view(len(angles), row, images)[:, 1:-2].permute(2, 0, 1)


def _filtered(sinogram: Tensor, filter: str) -> Tensor:
    """The filter is symmetric, and so its own transpose. Twice the length leaves no wrap-around."""
    detectors = sinogram.shape[2]
    distances = torch.arange(-detectors, detectors, dtype=torch.float64, device=sinogram.device)
    spectrum = torch.fft.rfft(_taps(distances.roll(detectors), filter)).real.to(sinogram.dtype)
    return torch.fft.irfft(torch.fft.rfft(sinogram, 2 * detectors) * spectrum)[..., :detectors]


def _taps(distances: Tensor, filter: str) -> Tensor:
    if filter == "shepp-logan":
        return 2 / (math.pi**2 * (1 - 4 * distances**2))
    own, shift = COSINE_WINDOWS[filter]
    return own * _ramp(distances) + (1 - own) / 2 * (_ramp(distances - shift) + _ramp(distances + shift))


def _ramp(distances: Tensor) -> Tensor:
    """The response of the spectrum |f|, for f within 1/2 of 0."""
    return distances.sinc() / 2 - (distances / 2).sinc() ** 2 / 4
