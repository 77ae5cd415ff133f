"""CTC and RNN-T, loss and gradient, on the caller's GPU memory, against the fastest peer."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, ClassVar

from bench.common.session import Session
from bench.common.stage import CPU_ONLY_ARGUMENTS, Stage
from bench.common.suite import Suite
from bench.losses import tables as loss_tables
from bench.losses.cases import CASES, CPU_CASES, GPU_CASES, WORKER
from bench.losses.findings import Row


class LossSuite(Suite):
    ROWS: ClassVar[Sequence[str]] = tuple(GPU_CASES)
    TITLE = "Losses with a GPU"

    def __init__(self, stage: Stage, rows: Sequence[str]) -> None:
        super().__init__(stage, rows)
        self._measured: dict[str, Row] = {}
        self._copy_speed: float | None = None

    @classmethod
    def runs_by_default(cls, stage: Stage) -> bool:
        return stage.gpu

    def time_kiln(self) -> None:
        """Also times the peers, as they run in the process that owns the tensors."""
        if self.stage.gpu:
            self.time_rows(self.stage.arguments)

    def time_rows(self, daemon_arguments: Sequence[str]) -> None:
        with Session(daemon_arguments, WORKER) as session:
            if bound := [CASES[name] for name in self.rows if CASES[name].bound_by_memory]:
                with self.attempt("copy speed"):
                    self._copy_speed = session.ask("copy_speed", bound[0].device)
                    print(self._copy_speed_text().strip(), flush=True)
            for name in self.rows:
                self._time_row(session, name)

    def records(self) -> dict[str, Any]:
        return {
            name: asdict(row) | {"ratio": row.ratio, "passes_us": row.passes_us, "met": row.met}
            for name, row in self._measured.items()
        }

    def markdown(self) -> str:
        if not self._measured:
            return f"{self.TITLE}: nothing was measured."
        title = f"{self.TITLE}; medians in µs. The ratio is against the fastest peer."
        legend = (
            "The gradient's error against float64. Memory is the GPU's peak beyond the logits, with the "
            "gradient, and without either side's CUDA context."
        )
        times, costs = loss_tables.times_table(self._measured), loss_tables.costs_table(self._measured)
        return f"{title}{self._copy_speed_text()}\n\n{times}\n\n{legend}\n\n{costs}"

    def _time_row(self, session: Session, name: str) -> None:
        row = self._measured[name] = Row(CASES[name], self._copy_speed)
        with self.attempt(f"{name}, kiln"):
            row.kiln = kiln = session.ask_with_daemon("time_kiln", row.case)
            print(f"{name}: kiln from C: {loss_tables.kiln_line(kiln)}", flush=True)
            if kiln.verdict.complaint:
                raise AssertionError(kiln.verdict.complaint)
        for peer in row.case.peers if self.stage.with_peers else ():
            with self.attempt(f"{name}, {peer}"):
                row.peers[peer] = session.ask("time_peer", row.case, peer)
                print(f"{name}: {peer}: {loss_tables.peer_line(row.peers[peer])}", flush=True)

    def _copy_speed_text(self) -> str:
        if not self._copy_speed:
            return ""
        return f" A copy on the device reads and writes {self._copy_speed / 1e9:,.0f} GB a second."


class CpuOnlyLossSuite(LossSuite):
    """The losses from host regions, with two threads on both sides."""

    ROWS = tuple(CPU_CASES)
    SMOKE_ROWS = ("cpu-loss-ctc-chars", "cpu-loss-rnnt-chars")
    TITLE = "Losses, CPU only"

    @classmethod
    def runs_by_default(cls, stage: Stage) -> bool:
        return True

    def time_kiln(self) -> None:
        self.time_rows(CPU_ONLY_ARGUMENTS)
