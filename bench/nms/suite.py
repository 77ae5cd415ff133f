"""NMS from host memory to host memory, against the fastest peer."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

from bench.common import markdown
from bench.common.stage import CPU_ONLY_ARGUMENTS, Stage, open_stage
from bench.common.suite import Suite
from bench.nms.kiln_times import KilnTimes, time_kiln
from bench.nms.peer_times import PeerTime, fastest, time_peers
from tests.support.workloads import NAMES, answer, workload

# How many times faster than the fastest peer kiln is meant to be.
SPEED_UP_WITH_GPU = {"small": 1.2, "serve": 8, "eval": 20, "ssd": 150, "crowd": 25}
SPEED_UP_CPU_ONLY = {"small": 1, "serve": 4, "eval": 50, "ssd": 10, "crowd": 30}

# Mosaic is ten crowds, too many for the peers, and is held to kiln's own time for one.
MOSAIC_SLOW_DOWN = 12

# With a GPU, eval is held to a peer that looks at only each image's best candidates, as many callers' do.
EVAL_CUT = 4000


@dataclass
class Row:
    kiln: KilnTimes
    peers: list[PeerTime] = field(default_factory=list)
    cut_peers: list[PeerTime] = field(default_factory=list)


@dataclass(frozen=True)
class Score:
    against: str
    against_us: float
    ratio: float
    target: str
    met: bool


class NmsSuite(Suite):
    ROWS: ClassVar[Sequence[str]] = NAMES
    PREFIX = ""  # of the rows' names, before the workloads'

    def __init__(self, stage: Stage, rows: Sequence[str]) -> None:
        asked = {row.removeprefix(self.PREFIX) for row in rows}
        needed = asked | {"crowd"} if "mosaic" in asked else asked
        super().__init__(stage, [name for name in NAMES if name in needed])
        self._measured: dict[str, Row] = {}

    def time_kiln(self) -> None:
        for name in self.rows:
            with self.attempt(self.PREFIX + name):
                self._time_kiln(name)

    def time_peers(self) -> None:
        for name, row in self._measured.items():
            if name != "mosaic":
                row.peers = self._time_peers(name, {})
            if name == "eval" and self.stage.gpu:
                row.cut_peers = self._time_peers(name, {"cut": EVAL_CUT})

    def records(self) -> dict[str, Any]:
        scores = {name: self._score(name) for name in self._measured}
        return {
            self.PREFIX + name: asdict(self._measured[name]) | {"score": score and asdict(score)}
            for name, score in scores.items()
        }

    def markdown(self) -> str:
        terms = "with a GPU" if self.stage.gpu else "CPU only"
        title = f"NMS {terms}; medians in µs. Every answer of kiln's equals the reference."
        return f"{title}\n\n{markdown.table([self._cells(name) for name in self._measured])}"

    def _time_kiln(self, name: str) -> None:
        times = time_kiln(self.stage.daemon, workload(name, True), answer(name, True), inline=name == "small")
        self._measured[name] = Row(times)
        row = self.PREFIX + name
        print(f"{row}: kiln from C: {markdown.spread(times.results_in_reply)}; exact")
        print(f"{row}: kiln from C into a region: {markdown.spread(times.results_in_region)}; exact")
        print(f"{row}: kiln from Python: {markdown.spread(times.from_python)}; exact", flush=True)

    def _time_peers(self, name: str, options: dict[str, int]) -> list[PeerTime]:
        request = workload(name, True) | options
        times = time_peers(request, answer(name, True), self.stage.gpu, self.stage.peer_threads)
        for peer in times:
            figures = f"{markdown.spread(peer.timing)}; " if peer.timing else ""
            print(
                f"{self.PREFIX}{name}: {peer.library} ({peer.strategy}): {figures}{peer.verdict}", flush=True
            )
        return times

    def _score(self, name: str) -> Score | None:
        row = self._measured[name]
        own_us = row.kiln.results_in_reply.median_us
        if name == "mosaic":
            if "crowd" not in self._measured:
                return None
            crowd_us = self._measured["crowd"].kiln.results_in_reply.median_us
            ratio = own_us / crowd_us
            return Score("kiln's crowd", crowd_us, ratio, f"≤ {MOSAIC_SLOW_DOWN}x", ratio <= MOSAIC_SLOW_DOWN)

        cut = name == "eval" and self.stage.gpu
        best = fastest(row.cut_peers if cut else row.peers)
        if best is None:
            return None
        peer, timing = best
        against = peer.library + (f", cut to {EVAL_CUT:,}" if cut else "")
        against += " (answer differs)" if peer.verdict.startswith("differs") else ""
        failed = any(other.verdict.startswith("failed") for other in row.peers + row.cut_peers)
        against += " (a peer failed)" if failed else ""
        target = (SPEED_UP_WITH_GPU if self.stage.gpu else SPEED_UP_CPU_ONLY)[name]
        ratio = timing.median_us / own_us
        return Score(against, timing.median_us, ratio, f"≥ {target}x", ratio >= target)

    def _cells(self, name: str) -> dict[str, str]:
        row, score = self._measured[name], self._score(name)
        cells = {
            "Workload": name,
            "kiln": markdown.microseconds(row.kiln.results_in_reply.median_us),
            "p99": markdown.microseconds(row.kiln.results_in_reply.p99_us),
            "Into a region": markdown.microseconds(row.kiln.results_in_region.median_us),
            "From Python": markdown.microseconds(row.kiln.from_python.median_us),
        }
        for library in dict.fromkeys(
            peer.library for other in self._measured.values() for peer in other.peers
        ):
            own = [peer for peer in row.peers if peer.library == library]
            untimed = "stopped" if any(peer.verdict.startswith("stopped") for peer in own) else "-"
            best = fastest(own)
            cells[library] = markdown.microseconds(best[1].median_us) if best else untimed
        return cells | {
            "Against": f"{markdown.microseconds(score.against_us)}, {score.against}" if score else "-",
            "Ratio": f"{score.ratio:.2f}x" if score else "-",
            "Target": score.target if score else "-",
            "Met": markdown.yes_or_no(score.met) if score else "-",
        }


class CpuOnlyNmsSuite(NmsSuite):
    """The table of a machine without a GPU, wherever it is run: two threads, against the CPU peers."""

    PREFIX = "cpu-"
    ROWS = tuple(f"cpu-{name}" for name in NAMES)

    @classmethod
    def runs_by_default(cls, stage: Stage) -> bool:
        """Without a GPU, the plain table is this one."""
        return stage.gpu

    def time_kiln(self) -> None:
        with open_stage(CPU_ONLY_ARGUMENTS) as self.stage:
            super().time_kiln()
