"""The rows that time kiln.torch beside the functions that it replaces, and what is measured of each."""

from dataclasses import dataclass, field, replace

from bench.common import markdown
from bench.common.timing import Timing
from tests.support.loss_workloads import NAMES

NMS, BATCHED_NMS, YOLO, LOSS, ALIGN, STEP = "nms", "batched_nms", "yolo", "loss", "align", "step"
KILN, FROM_LOGITS = "kiln", "kiln from logits"

# A training step whose loss costs next to nothing, which is the floor of the others.
NO_LOSS = "no loss"


def is_peer(side: str) -> bool:
    return not side.startswith(KILN) and side != NO_LOSS


@dataclass(frozen=True)
class Case:
    job: str
    workload: str
    under_mps: bool = False

    @property
    def name(self) -> str:
        words = ["step"] if self.job == STEP else ["call"] if self.job == LOSS else ["call", self.job]
        return "-".join([*words, self.workload, *["mps"] * self.under_mps]).replace("_", "-")

    @property
    def must_be_faster(self) -> bool:
        return self.job == STEP and not self.under_mps


@dataclass(frozen=True)
class Finding:
    timing: Timing
    answer: str  # how it compares with the reference
    right: bool


@dataclass
class Row:
    """A side that failed is in `failures`, and a peer that refuses the input is in neither field."""

    sides: dict[str, Finding] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def fastest_peer(self) -> str | None:
        return min(
            filter(is_peer, self.sides), key=lambda name: self.sides[name].timing.median_us, default=None
        )

    @property
    def wrong(self) -> list[str]:
        return [name for name, found in self.sides.items() if name.startswith(KILN) and not found.right]

    def median(self, side: str) -> str:
        if side in self.wrong:
            return "WRONG ANSWER"
        return markdown.microseconds(self.sides[side].timing.median_us) if side in self.sides else "-"

    def announce(self, name: str) -> None:
        """Prints each side, and raises if one has failed or kiln's answer is wrong."""
        for side, found in self.sides.items():
            print(f"{name}: {side}: {markdown.spread(found.timing)}; {found.answer}", flush=True)
        if complaints := self.failures | {side: self.sides[side].answer for side in self.wrong}:
            raise AssertionError("\n".join(f"{side}: {text}" for side, text in complaints.items()))

    def ratio(self, side: str) -> float | None:
        if side not in self.sides or not self.fastest_peer:
            return None
        return self.sides[self.fastest_peer].timing.median_us / self.sides[side].timing.median_us

    @property
    def faster(self) -> bool | None:
        """Judged by the plain drop-in. None where a missing peer may have been the fastest."""
        if KILN not in self.sides or KILN in self.wrong:
            return False
        ratio = self.ratio(KILN)
        if ratio is not None and ratio <= 1:
            return False
        return None if ratio is None or self.failures.keys() - {FROM_LOGITS, NO_LOSS} else True


_DETECTION = [
    *(Case(job, workload) for job in (NMS, BATCHED_NMS) for workload in ("small", "serve", "crowd")),
    Case(YOLO, "1"),
    Case(YOLO, "32"),
]
_STEPS = [Case(STEP, name) for name in NAMES]
_ALL = [
    *_DETECTION,
    *(Case(LOSS, name) for name in NAMES),
    Case(ALIGN, "ctc_speech"),
    *_STEPS,
    *(replace(case, under_mps=True) for case in _DETECTION + _STEPS),
]
CASES = {case.name: case for case in _ALL}
