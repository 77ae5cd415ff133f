"""The NMS variants on the GPU, from C, each beside plain NMS on the same input. They have no target."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, ClassVar

from bench.common import markdown
from bench.common.stage import CPU_ONLY_ARGUMENTS, CPU_ONLY_THREADS, Stage, open_stage
from bench.common.suite import Suite
from bench.common.timing import Timing
from bench.nms.kiln_times import time_from_region
from bench.nms.variant_cases import SAMPLED_BOXES, VARIANTS, request_and_check
from tests.support.arena import bytes_for


class VariantSuite(Suite):
    PREFIX = "variant-"
    ROWS: ClassVar[Sequence[str]] = tuple(f"variant-{name}" for name in VARIANTS)
    BACKEND = "cuda"
    TERMS = "on the GPU"

    def __init__(self, stage: Stage, rows: Sequence[str]) -> None:
        super().__init__(stage, rows)
        self._measured: dict[str, Timing] = {}

    @classmethod
    def runs_by_default(cls, stage: Stage) -> bool:
        return stage.gpu

    def time_kiln(self) -> None:
        if self.BACKEND == "cuda" and not self.stage.gpu:
            return
        for row in self.rows:
            with self.attempt(row):
                name = row.removeprefix(self.PREFIX)
                self._measured[name] = self._time(name)
                print(f"{row}: kiln from C: {markdown.spread(self._measured[name])}", flush=True)

    def records(self) -> dict[str, Any]:
        return {self.PREFIX + name: asdict(timing) for name, timing in self._measured.items()}

    def markdown(self) -> str:
        title = (
            f"NMS variants {self.TERMS}, from host memory; medians in µs. The answers match the reference: "
            f"for rotated boxes and parents, on a sample of {SAMPLED_BOXES} boxes."
        )
        return f"{title}\n\n{markdown.table([self._cells(name) for name in self._measured])}"

    def _time(self, name: str) -> Timing:
        """One answer is checked, and every timed one has to keep the same boxes with the same scores."""
        request, check = request_and_check(name)
        request = request | {"backend": self.BACKEND}
        with self.stage.daemon.connect() as connection:
            got = connection.nms(connection.region(bytes_for(request)).place(request))
        check(got)
        return time_from_region(self.stage.daemon, request, got)

    def _cells(self, name: str) -> dict[str, str]:
        source, added = VARIANTS[name]
        timing, plain = self._measured[name], self._measured.get(source)
        return {
            "Variant": name if added else "plain",
            "Workload": source,
            "kiln": markdown.microseconds(timing.median_us),
            "p99": markdown.microseconds(timing.p99_us),
            "Time over plain's": f"{timing.median_us / plain.median_us:.2f}x" if plain else "-",
        }


class CpuOnlyVariantSuite(VariantSuite):
    PREFIX = "cpu-variant-"
    ROWS = tuple(f"cpu-{row}" for row in VariantSuite.ROWS)
    BACKEND = "cpu"
    TERMS = f"on {CPU_ONLY_THREADS} CPU threads"

    @classmethod
    def runs_by_default(cls, stage: Stage) -> bool:
        return True

    def time_kiln(self) -> None:
        with open_stage(CPU_ONLY_ARGUMENTS) as self.stage:
            super().time_kiln()
