"""Draws each operator's shapes from those of real models. A seed gives a small and a large one of each."""

from collections.abc import Callable
from functools import partial
from random import Random

from bench.shapes.shapes import Boxes, Layer, Masks, Scan, Shape, Speech

DTYPES = ("f32", "f16", "bf16")

# Characters, as in wav2vec2 and in OCR; then word pieces, as in icefall, NeMo, ESPnet and WeNet.
SMALL_VOCABULARIES, LARGE_VOCABULARIES = (29, 32, 37, 97, 129), (257, 500, 1025, 2001, 4233)
MAX_JOINT_VALUES = 400_000_000

# Each has its channels, side, filters, kernel and stride, from ResNet-50, U-Net and YOLOv8.
DENSE_LAYERS = (
    (3, 224, 64, 7, 2),
    (64, 56, 64, 3, 1),
    (256, 56, 64, 1, 1),
    (128, 56, 128, 3, 2),
    (256, 14, 1024, 1, 1),
    (512, 7, 512, 3, 1),
    (32, 128, 32, 3, 1),
    (16, 160, 32, 3, 2),
    (192, 40, 128, 1, 1),
)
# Each has its channels, side, kernel and stride, from MobileNetV2, EfficientNet and ConvNeXt.
DEPTHWISE_LAYERS = ((32, 112, 3, 1), (144, 56, 3, 2), (240, 28, 5, 1), (192, 28, 7, 1), (960, 7, 3, 1))


def _boxes(has_classes: bool, draw: Random, is_large: bool) -> Shape:
    return Boxes(draw.randint(3000, 17000) if is_large else draw.randint(30, 600), has_classes)


def _masks(draw: Random, is_large: bool) -> Shape:
    return Masks(draw.randint(40, 150) if is_large else draw.randint(1, 8), draw.choice((416, 640, 800)))


def _speech(method: str, draw: Random, is_large: bool) -> Shape:
    frames = draw.randint(200, 700) if is_large else draw.randint(25, 120)
    labels, classes = (
        frames // draw.randint(4, 8),
        draw.choice(LARGE_VOCABULARIES if is_large else SMALL_VOCABULARIES),
    )
    batch = draw.randint(12, 48) if is_large else draw.randint(1, 8)
    if method in ("rnnt_loss", "tdt_loss"):
        batch = max(min(batch, MAX_JOINT_VALUES // (frames * (labels + 1) * classes)), 1)
    if method not in ("ctc_loss", "rnnt_loss"):
        return Speech(method, 1 if method == "ctc_align" else batch, frames, labels, classes)
    return Speech(method, batch, frames, labels, classes, draw.choice(DTYPES), ragged=True)


def _scan(method: str, draw: Random, is_large: bool) -> Shape:
    side, angles = draw.choice((128, 256, 368, 512)), draw.choice((60, 180, 360, 720))
    batch = 4 * draw.randint(2, 12) if is_large else draw.randint(1, 3)
    return Scan(method, batch, side, angles, draw.choice(DTYPES[:2]))


def _layer(is_depthwise: bool, draw: Random, is_large: bool) -> Shape:
    if is_depthwise:
        channels, side, kernel, stride = draw.choice(DEPTHWISE_LAYERS)
        filters = groups = channels
    else:
        (channels, side, filters, kernel, stride), groups = draw.choice(DENSE_LAYERS), 1
    batch, dtype = draw.randint(16, 64) if is_large else 1, draw.choice(DTYPES)
    is_last = draw.random() < (0.25 if dtype == "f32" else 0.6)
    return Layer(batch, channels, side, filters, kernel, dtype, stride, groups, is_last, draw.random() < 0.5)


_KINDS: dict[str, Callable[[Random, bool], Shape]] = {
    "nms": partial(_boxes, False),
    "batched-nms": partial(_boxes, True),
    "masks": _masks,
    "ctc": partial(_speech, "ctc_loss"),
    "align": partial(_speech, "ctc_align"),
    "decode": partial(_speech, "ctc_decode"),
    "rnnt": partial(_speech, "rnnt_loss"),
    "pruned": partial(_speech, "rnnt_simple_loss"),
    "tdt": partial(_speech, "tdt_loss"),
    "radon": partial(_scan, "radon"),
    "backproject": partial(_scan, "backproject"),
    "fbp": partial(_scan, "fbp"),
    "conv": partial(_layer, False),
    "depthwise": partial(_layer, True),
}


def drawn_shapes(seed: int) -> dict[str, Shape]:
    """A row's shape does not depend on which other rows there are."""
    return {
        f"drawn-{kind}-{size}": draw(Random(f"{seed} {kind} {size}"), size == "large")
        for kind, draw in _KINDS.items()
        for size in ("small", "large")
    }
