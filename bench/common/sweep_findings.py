"""What a row of the sweep is, what is found at each of its points, and which of those are cliffs."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tests.support.tensors import Request

# The routes in which a point is run. The last has its tensors in GPU memory, and the others in a host region.
CPU, CUDA, AUTO, RESIDENT = "cpu", "cuda", "auto", "cuda, GPU memory"

AUTO_SLOW_DOWN = 1.2

# A cliff is growth this far past the input's. A pool rounds blocks up to twice their size.
TIME_EXCESS, MEMORY_EXCESS = 1.5, 2.5

# In a row of one input size, a cliff is a time for each kept box this far over the row's median.
OVER_THE_MEDIAN = 4

# Work that takes the CPU this long should be faster on the GPU, transfers included.
WORTH_A_GPU_US = 1000


@dataclass(frozen=True)
class Point:
    label: str
    request: Request
    size: int | None = None  # of the job, in a row where it grows


@dataclass(frozen=True)
class Series:
    varied: str
    description: str
    points: Callable[[], Iterator[Point]]
    method: str = "nms"


@dataclass
class Run:
    median_us: float
    calls: int  # 0 where the first call was given up after `median_us`
    working_bytes: int | None = None
    share_on_gpu: float | None = None
    settling_calls: int = 0


@dataclass
class Finding:
    label: str
    size: int | None
    runs: dict[str, Run] = field(default_factory=dict)
    kept: int | None = None
    checked_by: str = "-"
    peer_us: float | None = None

    @property
    def auto_over_best(self) -> float | None:
        if not self.runs.keys() >= {CPU, CUDA, AUTO}:
            return None
        return self.runs[AUTO].median_us / min(self.runs[CPU].median_us, self.runs[CUDA].median_us)


def growth(earlier: Sequence[Finding], found: Finding, route: str) -> float | None:
    """The time's growth since the point before, scaled to ten times the input."""
    before = earlier[-1] if earlier else None
    if not (before and before.size and found.size and found.size >= 3 * before.size):
        return None
    if route not in before.runs or route not in found.runs:
        return None
    ratio = found.runs[route].median_us / before.runs[route].median_us
    return float(ratio ** (1 / math.log10(found.size / before.size)))


def cliffs(row: Sequence[Finding], index: int) -> list[str]:
    found = row[index]
    notes = [f"{route} given up" for route, run in found.runs.items() if not run.calls]
    for route in [route for route in found.runs if route != AUTO]:
        if found.size is None:
            notes += _outliers(row, found, route)
        elif index and route in row[index - 1].runs:
            notes += _jumps(row[index - 1], found, route)
    if (
        found.runs.keys() >= {CPU, CUDA}
        and found.runs[CUDA].median_us > found.runs[CPU].median_us > WORTH_A_GPU_US
    ):
        notes.append("cuda slower than cpu")
    if (found.auto_over_best or 0) > AUTO_SLOW_DOWN:
        notes.append(f"auto after {found.runs[AUTO].settling_calls} calls")
    return notes


def _outliers(row: Sequence[Finding], found: Finding, route: str) -> Iterator[str]:
    usual_us = statistics.median(other.runs[route].median_us for other in row if route in other.runs)
    more_kept = (found.kept or 1) / statistics.median(other.kept or 1 for other in row)
    if (ratio := found.runs[route].median_us / usual_us) > OVER_THE_MEDIAN * max(more_kept, 1):
        yield f"{route} {ratio:.0f}x the row's median"


def _jumps(before: Finding, found: Finding, route: str) -> Iterator[str]:
    if not before.size or not found.size:
        return
    allowed, old, new = max(found.size / before.size, 1), before.runs[route], found.runs[route]
    if new.median_us / old.median_us > TIME_EXCESS * allowed:
        yield f"{route} time"
    if old.working_bytes and (new.working_bytes or 0) / old.working_bytes > MEMORY_EXCESS * allowed:
        yield f"{route} memory"
