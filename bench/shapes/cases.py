"""The rows that hold each job to its strongest peer, with their targets."""

from dataclasses import dataclass, replace

from bench.common.target_suite import Case
from bench.shapes.shapes import Boxes, HostBoxes, Layer, Scan, Shape, Speech
from tests.support.loss_workloads import SHAPES

# These are the ways to time a row. The last gives each of kiln's interfaces a column.
CALL, KERNELS, EVERY_INTERFACE = "call", "kernels", "every interface"


@dataclass(frozen=True)
class ShapeCase(Case):
    """`job` is the way to time it, and `workload` describes the shape."""

    shape: Shape = Shape()  # noqa: RUF009


def case_of(way: str, shape: Shape, target: float | None, on_gpu: bool = True) -> ShapeCase:
    return ShapeCase(way, str(shape), on_gpu, target, shape=shape)


def _speech(workload: str, **options: bool) -> Speech:
    shape = SHAPES[workload]
    return Speech(shape.method, shape.batch, shape.frames, shape.labels, shape.classes, "f32", **options)


_CALLS: dict[str, tuple[Shape, float]] = {
    **{f"nms-{count}": (Boxes(count), 3) for count in (100, 1000, 4000)},
    "ctc-chars": (_speech("ctc_chars", from_logits=True), 5),
    "ctc-ocr": (Speech("ctc_loss", 256, 26, 12, 97, ragged=True), 2.5),
    "ctc-wav2vec2": (Speech("ctc_loss", 16, 499, 120, 32, ragged=True), 2.5),
    "ctc-4000": (Speech("ctc_loss", 32, 250, 30, 4000, ragged=True), 2.5),
    "rnnt-short-f16": (Speech("rnnt_loss", 8, 100, 20, 128, "f16"), 2),
    "rnnt-words": (_speech("rnnt_words"), 2),
    "rnnt-speech": (_speech("rnnt_speech"), 3.5),
    "rnnt-long": (_speech("rnnt_long"), 25),
    **{f"rnnt-{count}-f16": (Speech("rnnt_loss", 16, 250, 60, count, "f16"), 5) for count in (1024, 1025)},
}
_SCANS = {
    "128": (Scan("", 128, 256, 256), 3.5),
    "128-f16": (Scan("", 128, 256, 256, "f16"), 2),
    "one": (Scan("", 1, 512, 720), 1.5),
    **{str(batch): (Scan("", batch, 256, 256), 2) for batch in (8, 20, 64)},
}
_WIDE_LAYERS = {
    "3x3-f32": Layer(32, 256, 14, 256, 3),
    "3x3-bf16": Layer(64, 128, 28, 128, 3, "bf16", channels_last=True),
    "1x1-f32": Layer(32, 512, 28, 128, 1, bias=True),
    "1x1-f16": Layer(64, 256, 14, 512, 1, "f16", channels_last=True),
}
_KERNELS: dict[str, tuple[Shape, float]] = {
    **{
        f"{method}-{name}": (replace(scan, method=method), target)
        for name, (scan, target) in _SCANS.items()
        for method in ("radon", "backproject")
    },
    # Its peer is `fbp` itself, of which it may take 1.5 times as long.
    "fbp-adjoint": (Scan("fbp_adjoint", 32, 256, 256), 1 / 1.5),
    **{f"conv-{name}": (layer, 0.9) for name, layer in _WIDE_LAYERS.items()},
    **{f"conv-{name}-own": (replace(layer, without_cudnn=True), 0.5) for name, layer in _WIDE_LAYERS.items()},
    **{
        f"conv-depthwise-{kernel}x{kernel}": (
            Layer(32, 96, 56, 96, kernel, "bf16", groups=96, channels_last=True),
            1,
        )
        for kernel in (3, 7)
    },
    "conv-depthwise-stride-2": (Layer(32, 96, 56, 96, 3, "bf16", stride=2, groups=96, channels_last=True), 1),
}
_ON_CPU: dict[str, tuple[Shape, float]] = {
    "nms-small": (HostBoxes("small"), 1.5),
    **{f"nms-{name}": (HostBoxes(name), 4) for name in ("serve", "ssd", "crowd")},
    "fbp-adjoint": (Scan("fbp_adjoint", 8, 256, 256), 1 / 1.5),
}
CASES = (
    {f"peer-{name}": case_of(CALL, *row) for name, row in _CALLS.items()}
    | {f"peer-{name}": case_of(KERNELS, *row) for name, row in _KERNELS.items()}
    | {f"peer-cpu-{name}": case_of(CALL, *row, on_gpu=False) for name, row in _ON_CPU.items()}
)
