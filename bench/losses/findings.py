"""What is measured of one loss row, and how it stands against its target."""

from dataclasses import dataclass, field

from bench.common.split import Split
from bench.common.timing import Timing
from bench.losses.cases import PASSES, PASSES_SLOW_DOWN, Case


@dataclass(frozen=True)
class Verdict:
    gradient_error: float | None = None
    complaint: str = ""  # empty for a right answer


@dataclass(frozen=True)
class KilnFinding:
    from_c: Timing
    after_own_kernel: Timing | None  # from C, each call just after a kernel of the caller's
    from_python: Timing
    verdict: Verdict
    gpu_bytes: int | None
    split: Split


@dataclass(frozen=True)
class PeerFinding:
    timing: Timing
    gradient_error: float | None
    gpu_bytes: int | None


@dataclass
class Row:
    """A side that failed is missing, and a peer that refuses the shape is None."""

    case: Case
    copy_bytes_per_second: float | None
    kiln: KilnFinding | None = None
    peers: dict[str, PeerFinding | None] = field(default_factory=dict)

    @property
    def fastest(self) -> tuple[str, PeerFinding] | None:
        timed = [(name, peer) for name, peer in self.peers.items() if peer]
        return min(timed, key=lambda pair: pair[1].timing.median_us, default=None)

    @property
    def ratio(self) -> float | None:
        if not self.kiln or not self.fastest:
            return None
        return self.fastest[1].timing.median_us / self.kiln.from_c.median_us

    @property
    def passes_us(self) -> float | None:
        if not self.case.bound_by_memory or not self.copy_bytes_per_second:
            return None
        return 1e6 * PASSES * self.case.logits_bytes / self.copy_bytes_per_second

    @property
    def met(self) -> bool | None:
        """None without a target, or without every figure that it takes to judge."""
        if not self.kiln or self.kiln.verdict.complaint:
            return False
        if not self.case.speed_up:
            return None
        if self.passes_us and self.kiln.from_c.median_us <= PASSES_SLOW_DOWN * self.passes_us:
            return True
        if self.ratio is None:
            return None
        if self.ratio < self.case.speed_up:
            return False
        # A missing peer may have been the fastest.
        return True if len(self.peers) == len(self.case.peers) else None
