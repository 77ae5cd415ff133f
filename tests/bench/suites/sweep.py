"""Time and memory over sizes, settings, layouts and kinds of input, on each backend, to show any cliff."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from tests.bench.stage import Stage
from tests.bench.suite import Suite
from tests.bench.sweep import loss_series, nms_series
from tests.bench.sweep.findings import Finding, cliffs
from tests.bench.sweep.loss_points import LossPoints
from tests.bench.sweep.nms_points import run_nms_point
from tests.bench.sweep.runs import Runner
from tests.bench.sweep.table import LEGEND, table_of

SERIES = {f"sweep-{name}": series for name, series in (nms_series.SERIES | loss_series.SERIES).items()}


class SweepSuite(Suite):
    ROWS = tuple(SERIES)

    def __init__(self, stage: Stage, rows: Sequence[str]) -> None:
        super().__init__(stage, rows)
        self._measured: dict[str, list[Finding]] = {}

    def time_kiln(self) -> None:
        with ExitStack() as clean_up:
            runner = Runner(self.stage, clean_up)
            losses = LossPoints(runner, clean_up)
            for name in self.rows:
                method = SERIES[name].method
                began = time.perf_counter()
                row = self._measured[name] = []
                for point in SERIES[name].points():
                    with self.attempt(f"{name}, {point.label}"):
                        row.append(
                            run_nms_point(runner, point) if method == "nms" else losses.run(method, point)
                        )
                print(f"{self._text(name)}\n\n{name} took {time.perf_counter() - began:.1f} s\n", flush=True)

    def time_peers(self) -> None:
        """These rows are held to kiln's own times."""

    def records(self) -> dict[str, Any]:
        return {
            name: {
                "varied": SERIES[name].varied,
                "description": SERIES[name].description,
                "points": [
                    asdict(found) | {"auto_over_best": found.auto_over_best, "cliffs": cliffs(row, index)}
                    for index, found in enumerate(row)
                ],
            }
            for name, row in self._measured.items()
        }

    def markdown(self) -> str:
        return "\n\n".join([LEGEND, *map(self._text, self._measured)])

    def _text(self, name: str) -> str:
        return f"{name}: {SERIES[name].description}\n\n{table_of(SERIES[name].varied, self._measured[name])}"


SUITE = SweepSuite
