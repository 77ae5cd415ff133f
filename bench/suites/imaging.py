"""The Radon transforms and the convolutions, on the caller's GPU memory."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, ClassVar

from bench import imaging_tables
from bench.imaging_cases import CASES, GPU_CASES, ConvCase, Row
from bench.loss_session import LossSession
from bench.markdown import line
from bench.stage import Stage
from bench.suite import Suite

WORKER = "bench.imaging_worker"


class ImagingSuite(Suite):
    ROWS: ClassVar[Sequence[str]] = tuple(GPU_CASES)
    SETTING = "with a GPU"

    def __init__(self, stage: Stage, rows: Sequence[str]) -> None:
        super().__init__(stage, rows)
        self._measured: dict[str, Row] = {}

    @classmethod
    def runs_by_default(cls, stage: Stage) -> bool:
        return stage.gpu

    def time_kiln(self) -> None:
        """The peers too, as they run in the process that owns the tensors."""
        if self.stage.gpu:
            self.time_rows(self.stage.arguments)

    def time_rows(self, daemon_arguments: Sequence[str]) -> None:
        with LossSession(daemon_arguments, WORKER) as session:
            for name in self.rows:
                self._time_row(session, name)

    def records(self) -> dict[str, Any]:
        return {name: asdict(row) for name, row in self._measured.items()}

    def markdown(self) -> str:
        nothing = f"Radon and convolution, {self.SETTING}: nothing was measured."
        return imaging_tables.tables(self._measured, self.SETTING) or nothing

    def _time_row(self, session: LossSession, name: str) -> None:
        row = self._measured[name] = Row(CASES[name])
        for method in row.case.methods:
            with self.attempt(f"{name}, {method}"):
                row.kiln[method] = session.ask_with_daemon("time_kiln", row.case, method)
        if isinstance(row.case, ConvCase):
            with self.attempt(f"{name}, matrix product"):
                row.matrix_multiply_adds_per_second = session.ask("matrix_rate", row.case)
        for peer in row.case.peers if self.stage.with_peers else ():
            with self.attempt(f"{name}, {peer}"):
                row.peers[peer] = session.ask("time_peer", row.case, peer)
        for cells in imaging_tables.cells_of(name, row):
            print(line(cells), flush=True)


SUITE = ImagingSuite
