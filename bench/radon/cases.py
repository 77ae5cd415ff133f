"""The rows of the Radon transforms, and their targets."""

from dataclasses import dataclass

GRID_SAMPLE, ASTRA, SCIKIT_IMAGE = "grid_sample", "ASTRA", "scikit-image"
RADON_TARGET_RATIOS = {GRID_SAMPLE: 20, ASTRA: 5, SCIKIT_IMAGE: 10}

PROJECTIONS = ("radon", "backproject")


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


GPU_CASES = {
    "radon-f32": RadonCase("f32", PROJECTIONS, (GRID_SAMPLE, ASTRA), 60_000),
    "radon-f16": RadonCase("f16", PROJECTIONS, (GRID_SAMPLE, ASTRA), 100_000),
    "radon-fbp-f32": RadonCase("f32", ("fbp",)),
    "radon-fbp-f16": RadonCase("f16", ("fbp",)),
    "radon-fan-f32": RadonCase("f32", (*PROJECTIONS, "fbp"), fan=True),
}
CPU_CASES = {"cpu-radon": RadonCase("f32", (*PROJECTIONS, "fbp"), (SCIKIT_IMAGE,), batch=32, device="cpu")}
CASES = GPU_CASES | CPU_CASES
