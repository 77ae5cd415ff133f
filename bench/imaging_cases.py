"""The rows of the Radon transforms and the convolutions, and what is found for one."""

from dataclasses import dataclass, field

from bench.floors.split import Split
from bench.timing import Timing

GRID_SAMPLE, ASTRA, SCIKIT_IMAGE, CUDNN = "grid_sample", "ASTRA", "scikit-image", "cuDNN"
RADON_TARGET_RATIOS = {GRID_SAMPLE: 20, ASTRA: 5, SCIKIT_IMAGE: 10}

EACH_WAY = ("radon", "backproject")


@dataclass(frozen=True)
class RadonCase:
    """`size` is the images' side, and the number of angles and of detectors."""

    dtype: str
    methods: tuple[str, ...]
    peers: tuple[str, ...] = ()
    target_rate: int | None = None
    fan: bool = False
    batch: int = 128
    size: int = 256
    device: str = "cuda"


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


Case = RadonCase | ConvCase

GPU_CASES: dict[str, Case] = {
    "radon-f32": RadonCase("f32", EACH_WAY, (GRID_SAMPLE, ASTRA), 60_000),
    "radon-f16": RadonCase("f16", EACH_WAY, (GRID_SAMPLE, ASTRA), 100_000),
    "radon-fbp-f32": RadonCase("f32", ("fbp",)),
    "radon-fbp-f16": RadonCase("f16", ("fbp",)),
    "radon-fan-f32": RadonCase("f32", (*EACH_WAY, "fbp"), fan=True),
    **{f"conv-cifar-{dtype}": ConvCase(dtype, 128, 16, 32, 16, 3, 1, 1) for dtype in ("f32", "f16")},
    **{f"conv-stem-{dtype}": ConvCase(dtype, 32, 3, 224, 64, 7, 2, 1) for dtype in ("f32", "f16")},
    **{f"conv-body-{dtype}": ConvCase(dtype, 32, 256, 14, 256, 3, 1, 0.5) for dtype in ("f32", "f16")},
}
CPU_CASES: dict[str, Case] = {
    "cpu-radon": RadonCase("f32", (*EACH_WAY, "fbp"), (SCIKIT_IMAGE,), batch=32, device="cpu")
}
CASES = GPU_CASES | CPU_CASES


@dataclass(frozen=True)
class Finding:
    """Of one method on the whole batch. `error` is against float64."""

    timing: Timing
    error: float | None
    from_python: Timing | None = None
    split: Split | None = None


@dataclass
class Row:
    """Findings by method."""

    case: Case
    kiln: dict[str, Finding] = field(default_factory=dict)
    peers: dict[str, dict[str, Finding]] = field(default_factory=dict)
    matrix_multiply_adds_per_second: float | None = None  # in the row's type, for a convolution's floor
