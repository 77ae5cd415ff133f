"""The workloads that have classes, stored as ONNX and YOLO leave them, against their row-major time."""

import functools
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from bench.common import markdown
from bench.common.stage import CPU_ONLY_ARGUMENTS, Stage
from bench.common.suite import Suite
from bench.common.timing import Timing
from bench.nms.kiln_times import time_from_region
from tests.support.daemon import Daemon
from tests.support.layouts import onnx_layout, yolo_layout
from tests.support.stored_answers import reference_answer
from tests.support.tensors import Request, Result
from tests.support.workloads import answer, workload

SLOW_DOWN = 1.3
WORKLOADS = {f"layout-{name}": name for name in ("serve", "eval", "ssd")}


@dataclass(frozen=True)
class Row:
    row_major: Timing
    onnx: Timing
    yolo: Timing

    def ratio(self, layout: Timing) -> float:
        return layout.median_us / self.row_major.median_us

    @property
    def met(self) -> bool:
        return max(self.ratio(self.onnx), self.ratio(self.yolo)) <= SLOW_DOWN


@functools.cache
def in_each_layout(name: str) -> list[tuple[Request, Result]]:
    """Gives a request and its answer for each field of Row, in order."""
    request, expected = workload(name, True), answer(name, True)
    # A YOLO head has one type. The scores' type keeps the bytes to read the same, and may round boxes.
    head = yolo_layout(request, request["scores"].dtype.type)
    rounded = head["boxes"].dtype != request["boxes"].dtype
    return [
        (request, expected),
        (onnx_layout(request), expected),
        (head, reference_answer(head) if rounded else expected),
    ]


class LayoutsSuite(Suite):
    ROWS = tuple(WORKLOADS)

    def __init__(self, stage: Stage, rows: Sequence[str]) -> None:
        super().__init__(stage, rows)
        self._measured: dict[str, dict[str, Row]] = {row: {} for row in rows}

    def time_kiln(self) -> None:
        if self.stage.gpu:
            self._time_rows(self.stage.daemon, "with a GPU")
        with Daemon(*CPU_ONLY_ARGUMENTS) as daemon:
            self._time_rows(daemon, "CPU only")

    def records(self) -> dict[str, Any]:
        return {
            name: {terms: asdict(row) | {"met": row.met} for terms, row in rows.items()}
            for name, rows in self._measured.items()
        }

    def markdown(self) -> str:
        title = "Layouts, from a host region; medians in µs. Every answer equals the reference."
        cells = [
            _cells(name, terms, row) for name, rows in self._measured.items() for terms, row in rows.items()
        ]
        return f"{title}\n\n{markdown.table(cells)}"

    def _time_rows(self, daemon: Daemon, terms: str) -> None:
        for name in self.rows:
            with self.attempt(f"{name}, {terms}"):
                row = Row(*(time_from_region(daemon, *case) for case in in_each_layout(WORKLOADS[name])))
                self._measured[name][terms] = row
                print(markdown.line(_cells(name, terms, row)), flush=True)


def _cells(name: str, terms: str, row: Row) -> dict[str, str]:
    return {
        "Row": name,
        "Daemon": terms,
        "Row-major": markdown.microseconds(row.row_major.median_us),
        "ONNX": f"{markdown.microseconds(row.onnx.median_us)} ({row.ratio(row.onnx):.2f}x)",
        "YOLO": f"{markdown.microseconds(row.yolo.median_us)} ({row.ratio(row.yolo):.2f}x)",
        "Target": f"≤ {SLOW_DOWN}x",
        "Met": markdown.yes_or_no(row.met),
    }
