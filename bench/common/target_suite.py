"""A suite of calls from Python, each of which should be some times faster than its peer."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from bench.common import markdown
from bench.common.drop_in_cases import KILN, Row
from bench.common.session import Session
from bench.common.stage import Stage
from bench.common.suite import Suite


@dataclass(frozen=True)
class Case:
    job: str
    workload: str
    on_gpu: bool
    target: float | None  # how many times faster than the peer
    max_us: float | None = None  # a target that needs no peer


class TargetSuite(Suite):
    CASES: ClassVar[Mapping[str, Case]]
    WORKER: ClassVar[str]  # a module whose Worker has time_row(case, with_peers, peer_files)
    LEGEND: ClassVar[str]

    def __init__(self, stage: Stage, rows: Sequence[str]) -> None:
        super().__init__(stage, rows)
        self.cases = self.CASES
        self.measured: dict[str, Row] = {}

    def time_kiln(self) -> None:
        """Also times the peers, by turns with kiln."""
        stage = self.stage
        with Session(stage.arguments, self.WORKER) as session:
            for name in self.rows:
                if self.cases[name].on_gpu and not stage.gpu:
                    continue
                with self.attempt(name):
                    row = self.ask(session, self.cases[name])
                    self.measured[name] = row
                    row.announce(name)

    def ask(self, session: Session, case: Case) -> Row:
        row: Row = session.ask("time_row", case, self.stage.with_peers, self.stage.outside_peers)
        return row

    def records(self) -> dict[str, Any]:
        return {
            name: asdict(row) | {"ratio": row.ratio(KILN), "met": self._met(name)}
            for name, row in self.measured.items()
        }

    def markdown(self) -> str:
        note = "" if self.stage.gpu else " The rows for a GPU are missing, as there is none."
        return f"{self.LEGEND}{note}\n\n{markdown.table([self.cells(name) for name in self.measured])}"

    def _met(self, name: str) -> bool | None:
        row, case = self.measured[name], self.cases[name]
        ratio = row.ratio(KILN)
        if case.max_us is not None and KILN in row.sides:
            return row.sides[KILN].timing.median_us <= case.max_us and not row.wrong
        return None if ratio is None or case.target is None else ratio >= case.target and not row.wrong

    def cells(self, name: str) -> dict[str, str]:
        row, met = self.measured[name], self._met(name)
        case, peer = self.cases[name], row.fastest_peer
        target = f"{case.target:.3g}x" if case.target else "-"
        return {
            "Row": name,
            "kiln": row.median(KILN),
            "Peer": f"{row.median(peer)}, {peer}" if peer else "-",
            "Ratio": markdown.ratio(row.ratio(KILN)),
            "Target": f"{case.max_us:,.0f} µs" if case.max_us else target,
            "Met": "-" if met is None else markdown.yes_or_no(met),
            "kiln's answer": row.sides[KILN].answer if KILN in row.sides else "failed",
        }
