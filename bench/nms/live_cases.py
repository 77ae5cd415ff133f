"""The rows of the live detectors, and their targets."""

from dataclasses import dataclass

SPEED_UP, SPEED_UP_UNDER_MPS = 2, 5


@dataclass(frozen=True)
class Case:
    under_mps: bool
    processes: int
    batch: int

    @property
    def name(self) -> str:
        return f"live{'-mps' if self.under_mps else ''}-b{self.batch}-p{self.processes}"

    @property
    def target(self) -> int | None:
        """Among several processes, a frame's time is mostly the others' networks."""
        if self.processes > 1:
            return None
        return SPEED_UP_UNDER_MPS if self.under_mps else SPEED_UP


CASES = [
    Case(under_mps, processes, batch)
    for under_mps in (False, True)
    for processes in (1, 4)
    for batch in (1, 32)
]
