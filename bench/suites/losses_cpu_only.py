"""The losses on a machine without a GPU, wherever they are run: host regions, two threads on both sides."""

from bench.loss_cases import CPU_CASES
from bench.stage import CPU_ONLY_ARGUMENTS, Stage
from bench.suites.losses import LossSuite


class CpuOnlyLossSuite(LossSuite):
    ROWS = tuple(CPU_CASES)
    TITLE = "Losses, CPU only"

    @classmethod
    def runs_by_default(cls, stage: Stage) -> bool:
        return True

    def time_kiln(self) -> None:
        self.time_rows(CPU_ONLY_ARGUMENTS)


SUITE = CpuOnlyLossSuite
