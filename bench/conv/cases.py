"""The rows of the convolutions, and their targets."""

from dataclasses import dataclass

CUDNN = "cuDNN"


@dataclass(frozen=True)
class ConvCase:
    dtype: str
    batch: int
    channels: int
    size: int
    filters: int
    kernel: int
    stride: int
    target_ratio: float
    methods: tuple[str, ...] = ("conv2d", "conv2d_backward")
    peers: tuple[str, ...] = (CUDNN,)
    device: str = "cuda"


CASES = {
    **{f"conv-cifar-{dtype}": ConvCase(dtype, 128, 16, 32, 16, 3, 1, 1) for dtype in ("f32", "f16")},
    **{f"conv-stem-{dtype}": ConvCase(dtype, 32, 3, 224, 64, 7, 2, 1) for dtype in ("f32", "f16")},
    **{f"conv-body-{dtype}": ConvCase(dtype, 32, 256, 14, 256, 3, 1, 0.5) for dtype in ("f32", "f16")},
    "conv-blur-f32": ConvCase("f32", 32, 1, 256, 1, 5, 1, 1),  # reaches the depthwise kernels
}
