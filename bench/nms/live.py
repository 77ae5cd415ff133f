"""Detectors that run on the daemon's GPU and hand over their heads there, with and without MPS."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from bench.common import markdown, mps
from bench.common.stage import Stage
from bench.common.suite import Suite
from bench.common.worker_group import START_PATIENCE_S, WorkerGroup
from bench.nms.live_cases import CASES, Case
from bench.nms.live_head import head_and_answer
from bench.nms.live_times import DETECTOR, Frames, LiveTimes, time_live
from tests.support.daemon import Daemon


class LiveSuite(Suite):
    ROWS = tuple(case.name for case in CASES)

    def __init__(self, stage: Stage, rows: Sequence[str]) -> None:
        super().__init__(stage, rows)
        self._measured: dict[Case, LiveTimes] = {}
        self._left_out = ""

    def time_kiln(self) -> None:
        """Also times the peer, as it runs in the detectors' processes between kiln's blocks."""
        if not self.stage.gpu:
            self._left_out = "These rows need a GPU."
            return
        if plain := [case for case in CASES if case.name in self.rows and not case.under_mps]:
            with self.attempt("live"):
                self._time_cases(plain, None)
        if shared := [case for case in CASES if case.name in self.rows and case.under_mps]:
            if not (control := mps.find_control()):
                self._left_out = f"The rows under MPS are missing, as {mps.CONTROL} is not installed."
                return
            with self.attempt("live under MPS"), mps.private_mps(control) as service:
                self._time_cases(shared, service)

    def records(self) -> dict[str, Any]:
        return {
            case.name: asdict(times) | {"speed_up": times.speed_up, "target": case.target}
            for case, times in self._measured.items()
        }

    def markdown(self) -> str:
        title = (
            "Live detectors; times in µs. Post-processing is the median frame less the network's alone, and "
            "a frame is one batch. Every answer of kiln's equals the reference."
        )
        table = markdown.table([_cells(case, times) for case, times in self._measured.items()])
        return f"{title}\n\n{table}\n\n{self._left_out}".strip()

    def _time_cases(self, cases: list[Case], service: mps.Mps | None) -> None:
        size, environment = max(case.processes for case in cases), service.environment if service else None
        with (
            Daemon(*self.stage.arguments, environment=environment) as daemon,
            WorkerGroup(DETECTOR, size, environment) as workers,
        ):
            if service:
                service.check_in_use()
            heads = [head_and_answer(batch) for batch in sorted({case.batch for case in cases})]
            workers.ask(size, "set_up", daemon.path, heads, patience_s=START_PATIENCE_S)
            for case in cases:
                with self.attempt(case.name):
                    self._measured[case] = time_live(
                        workers, case.processes, case.batch, self.stage.with_peers
                    )
                    print(markdown.line(_cells(case, self._measured[case])), flush=True)


def _cells(case: Case, times: LiveTimes) -> dict[str, str]:
    def of_side(side: str, frames: Frames | None) -> dict[str, str]:
        return {
            side: markdown.microseconds(times.post_processing_us(frames)) if frames else "-",
            f"{side}, images a second": f"{frames.per_second:,.0f}" if frames else "-",
            f"{side}, frame p99": markdown.microseconds(frames.timing.p99_us) if frames else "-",
        }

    ratio = times.speed_up
    return {
        "Row": case.name,
        "Network": markdown.microseconds(times.network.timing.median_us),
        **of_side("kiln", times.kiln),
        "kiln, its call alone": markdown.microseconds(times.kiln_call.median_us),
        **of_side("torchvision", times.peer),
        "torchvision's answer": times.peer_verdict or "-",
        "Ratio": "-" if ratio is None else f"{ratio:.2f}x",
        "Target": f"≥ {case.target}x" if case.target else "-",
        "Met": markdown.yes_or_no(ratio >= case.target) if case.target and ratio is not None else "-",
    }
