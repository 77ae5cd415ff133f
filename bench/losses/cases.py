"""The benchmark's loss rows, and their targets."""

import math
from dataclasses import dataclass

from tests.support.loss_workloads import SHAPES, Shape
from tests.support.tensors import DTYPES

LOSS, ALIGN, PRUNED = "loss", "align", "pruned"
NATIVE, CUDNN, CUDNN_GPU_LABELS, TORCHAUDIO = "PyTorch", "cuDNN", "cuDNN, labels on the GPU", "torchaudio"

# How many times faster than the fastest peer kiln is meant to be, in f32.
SPEED_UP_WITH_GPU = {
    "ctc_chars": 6,
    "ctc_words": 5,
    "ctc_speech": 5,
    "ctc_long": 6,
    "rnnt_chars": 7,
    "rnnt_words": 7,
    "rnnt_speech": 10,
    "rnnt_long": 25,
}
SPEED_UP_CPU_ONLY = {"ctc_chars": 2, "ctc_words": 2, "ctc_speech": 2, "ctc_long": 2, "rnnt_chars": None}

# These rows also meet their target if they come close to two reads and a write of the logits at copy speed.
BOUND_BY_MEMORY = ("rnnt_words", "rnnt_speech")
PASSES = 3
PASSES_SLOW_DOWN = 1.25

WORKER = "bench.losses.worker"

GRADIENT_ERROR = 1e-5
LOSS_ERROR = 1e-5
PRUNE_WIDTH = 5


@dataclass(frozen=True)
class Case:
    shape: Shape
    dtype: str = "f32"
    job: str = LOSS
    device: str = "cuda"  # of the peers and the reference
    from_host: bool = False  # kiln's tensors lie in host regions, whatever the device
    speed_up: float | None = None
    bound_by_memory: bool = False

    @property
    def peers(self) -> tuple[str, ...]:
        if self.job == PRUNED or self.from_host:
            return ()
        if self.job == ALIGN or self.shape.method == "rnnt_loss":
            return (TORCHAUDIO,)
        return (NATIVE, CUDNN, CUDNN_GPU_LABELS) if self.device == "cuda" else (NATIVE,)

    @property
    def logits_bytes(self) -> int:
        return math.prod(self.shape.logits) * DTYPES[self.dtype].itemsize


GPU_CASES = {
    f"loss-{name.replace('_', '-')}-{dtype}": Case(
        SHAPES[name],
        dtype,
        speed_up=speed_up if dtype == "f32" else None,
        bound_by_memory=name in BOUND_BY_MEMORY,
    )
    for dtype in ("f32", "f16")
    for name, speed_up in SPEED_UP_WITH_GPU.items()
} | {
    "loss-align": Case(SHAPES["ctc_speech"], job=ALIGN),
    "loss-pruned": Case(SHAPES["rnnt_speech"], job=PRUNED),
    "loss-host": Case(SHAPES["ctc_speech"], from_host=True),
}
CPU_CASES = {
    f"cpu-loss-{name.replace('_', '-')}": Case(SHAPES[name], device="cpu", speed_up=speed_up)
    for name, speed_up in SPEED_UP_CPU_ONLY.items()
}
CASES = GPU_CASES | CPU_CASES
