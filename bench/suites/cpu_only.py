"""The NMS table of a machine without a GPU, wherever it is run: two threads, against the CPU peers."""

from bench.stage import CPU_ONLY_ARGUMENTS, Stage, open_stage
from bench.suites.nms import NmsSuite
from tests.support.workloads import NAMES


class CpuOnlySuite(NmsSuite):
    PREFIX = "cpu-"
    ROWS = tuple(f"cpu-{name}" for name in NAMES)

    @classmethod
    def runs_by_default(cls, stage: Stage) -> bool:
        """Without a GPU, the plain table is this one."""
        return stage.gpu

    def time_kiln(self) -> None:
        with open_stage(CPU_ONLY_ARGUMENTS) as self.stage:
            super().time_kiln()


SUITE = CpuOnlySuite
