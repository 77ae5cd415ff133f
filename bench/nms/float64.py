"""The NMS workloads in float64 at map coordinates, against their time in float32."""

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
from tests.support.stored_answers import reference_answer
from tests.support.tensors import Request, Result, to_float32
from tests.support.workloads import NAMES, answer, on_a_map, workload

SLOW_DOWN = 2.0


@dataclass(frozen=True)
class Row:
    f32: Timing
    f64: Timing

    @property
    def ratio(self) -> float:
        return self.f64.median_us / self.f32.median_us


@functools.cache
def in_each_type(name: str) -> list[tuple[Request, Result]]:
    """Gives a request and its answer for each field of Row, in order."""
    request = workload(name, True)
    wide = on_a_map(request)
    return [
        (request | {"scores": to_float32(request["scores"])}, answer(name, True)),
        (wide, reference_answer(wide)),
    ]


class Float64Suite(Suite):
    ROWS = tuple(f"f64-{name}" for name in NAMES)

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
            name: {terms: asdict(row) | {"met": row.ratio <= SLOW_DOWN} for terms, row in rows.items()}
            for name, rows in self._measured.items()
        }

    def markdown(self) -> str:
        title = "Float64, from a host region; medians in µs. Every answer equals the reference."
        cells = [
            _cells(name, terms, row) for name, rows in self._measured.items() for terms, row in rows.items()
        ]
        return f"{title}\n\n{markdown.table(cells)}"

    def _time_rows(self, daemon: Daemon, terms: str) -> None:
        for name in self.rows:
            with self.attempt(f"{name}, {terms}"):
                cases = in_each_type(name.removeprefix("f64-"))
                row = self._measured[name][terms] = Row(*(time_from_region(daemon, *case) for case in cases))
                print(markdown.line(_cells(name, terms, row)), flush=True)


def _cells(name: str, terms: str, row: Row) -> dict[str, str]:
    return {
        "Row": name,
        "Daemon": terms,
        "f32": markdown.microseconds(row.f32.median_us),
        "f64": markdown.microseconds(row.f64.median_us),
        "Ratio": f"{row.ratio:.2f}x",
        "Target": f"≤ {SLOW_DOWN}x",
        "Met": markdown.yes_or_no(row.ratio <= SLOW_DOWN),
    }
