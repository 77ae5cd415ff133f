"""The NMS variants on two threads of the CPU."""

from bench.stage import CPU_ONLY_ARGUMENTS, CPU_ONLY_THREADS, Stage, open_stage
from bench.suites.variants import VariantSuite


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


SUITE = CpuOnlyVariantSuite
