"""The Radon transforms on a machine without a GPU, wherever they are run: two threads on both sides."""

from bench.imaging_cases import CPU_CASES
from bench.stage import CPU_ONLY_ARGUMENTS, Stage
from bench.suites.imaging import ImagingSuite


class CpuOnlyImagingSuite(ImagingSuite):
    ROWS = tuple(CPU_CASES)
    SETTING = "CPU only"

    @classmethod
    def runs_by_default(cls, stage: Stage) -> bool:
        return True

    def time_kiln(self) -> None:
        self.time_rows(CPU_ONLY_ARGUMENTS)


SUITE = CpuOnlyImagingSuite
