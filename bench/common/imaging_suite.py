"""The base of the Radon and convolution suites, whose rows run in a worker that owns the tensors."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, ClassVar, Generic

from bench.common.imaging_rows import CaseT, Row
from bench.common.markdown import line, table
from bench.common.session import Session
from bench.common.stage import Stage
from bench.common.suite import Suite


class ImagingSuite(Suite, Generic[CaseT]):
    CASES: Mapping[str, CaseT]
    WORKER: ClassVar[str]
    TITLE: ClassVar[str]

    def __init__(self, stage: Stage, rows: Sequence[str]) -> None:
        super().__init__(stage, rows)
        self._measured: dict[str, Row[CaseT]] = {}

    @classmethod
    def runs_by_default(cls, stage: Stage) -> bool:
        return stage.gpu

    @abstractmethod
    def cells(self, row: Row[CaseT]) -> list[dict[str, str]]:
        """The lines of the table that this row gives."""

    def time_kiln(self) -> None:
        """Also times the peers, as they run in the process that owns the tensors."""
        if self.stage.gpu:
            self.time_rows(self.stage.arguments)

    def time_rows(self, daemon_arguments: Sequence[str]) -> None:
        with Session(daemon_arguments, self.WORKER) as session:
            for name in self.rows:
                row = self._measured[name] = Row(self.CASES[name])
                self.time_methods(session, name, row)
                for peer in row.case.peers if self.stage.with_peers else ():
                    with self.attempt(f"{name}, {peer}"):
                        row.peers[peer] = session.ask("time_peer", row.case, peer)
                for cells in self._lines(name):
                    print(line(cells), flush=True)

    def time_methods(self, session: Session, name: str, row: Row[CaseT]) -> None:
        for method in row.case.methods:
            with self.attempt(f"{name}, {method}"):
                row.kiln[method] = session.ask_with_daemon("time_kiln", row.case, method)

    def records(self) -> dict[str, Any]:
        return {name: asdict(row) for name, row in self._measured.items()}

    def markdown(self) -> str:
        lines = [cells for name in self._measured for cells in self._lines(name)]
        return f"{self.TITLE} Errors are against float64.\n\n{table(lines)}"

    def _lines(self, name: str) -> list[dict[str, str]]:
        return [{"Row": name} | cells for cells in self.cells(self._measured[name])]
