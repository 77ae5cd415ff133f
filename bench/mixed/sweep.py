"""Time and memory over sizes, settings, layouts and kinds of input, on each backend, to show any cliff."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from bench.common.stage import Stage
from bench.common.suite import Suite
from bench.common.sweep_findings import Finding, Point, cliffs
from bench.common.sweep_runs import Runner
from bench.common.sweep_table import LEGEND, summary_of, table_of
from bench.losses import sweep_series as loss_series
from bench.losses.sweep_points import LossPoints
from bench.nms import sweep_series as nms_series
from bench.nms.peer_times import fastest, time_one_peer
from bench.nms.sweep_points import run_nms_point
from tests.support.tensors import Request, Result

SERIES = {f"sweep-{name}": series for name, series in (nms_series.SERIES | loss_series.SERIES).items()}

# The rows that are plotted beside a peer, and the largest size that it is quick at, with a GPU and without.
PEER_UP_TO = {
    "sweep-boxes-dense": (100_000, 10_000),
    "sweep-classes-total": (1203, 1203),
    "sweep-batch-total": (64, 16),
}


class SweepSuite(Suite):
    ROWS = tuple(SERIES)
    SMOKE_ROWS = ("sweep-layout-f32", "sweep-ctc-lattice")

    def __init__(self, stage: Stage, rows: Sequence[str]) -> None:
        super().__init__(stage, rows)
        self._measured: dict[str, list[Finding]] = {}
        self._for_peer: list[tuple[Finding, Request, Result]] = []
        self._peer: str | None = None

    def time_kiln(self) -> None:
        with ExitStack() as clean_up:
            runner = Runner(self.stage, clean_up)
            losses = LossPoints(runner, clean_up)
            for name in self.rows:
                self._measured[name] = []
                for point in SERIES[name].points():
                    with self.attempt(f"{name}, {point.label}"):
                        method = SERIES[name].method
                        found = (
                            self._run_nms(runner, name, point)
                            if method == "nms"
                            else losses.run(method, point)
                        )
                        self._measured[name].append(found)
                print(f"{self._text(name)}\n", flush=True)

    def time_peers(self) -> None:
        for found, request, answer in self._for_peer:
            times = time_one_peer(request, answer, self.stage.gpu, self.stage.peer_threads)
            if not (best := fastest(times)):
                raise RuntimeError("; ".join(peer.verdict for peer in times))
            self._peer, found.peer_us = best[0].library, best[1].median_us

    def records(self) -> dict[str, Any]:
        return {
            name: {
                "varied": SERIES[name].varied,
                "description": SERIES[name].description,
                "peer": self._peer,
                "points": [
                    asdict(found) | {"auto_over_best": found.auto_over_best, "cliffs": cliffs(row, index)}
                    for index, found in enumerate(row)
                ],
            }
            for name, row in self._measured.items()
        }

    def markdown(self) -> str:
        legend = LEGEND + (f" The peer is {self._peer}." if self._peer else "")
        return "\n\n".join([legend, summary_of(self._measured), *map(self._text, self._measured)])

    def _run_nms(self, runner: Runner, name: str, point: Point) -> Finding:
        found, answer = run_nms_point(runner, point)
        if answer and point.size and point.size <= PEER_UP_TO.get(name, (0, 0))[not self.stage.gpu]:
            self._for_peer.append((found, point.request, answer))
        return found

    def _text(self, name: str) -> str:
        return f"{name}: {SERIES[name].description}\n\n{table_of(SERIES[name].varied, self._measured[name])}"
