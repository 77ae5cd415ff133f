"""Each job against its strongest peer: on the shapes that have targets, and on shapes drawn from a seed."""

from collections.abc import Sequence
from typing import ClassVar

from bench.common import markdown
from bench.common.drop_in_cases import KILN, Row
from bench.common.session import Session
from bench.common.stage import CPU_ONLY_THREADS, Stage
from bench.common.target_suite import Case, TargetSuite
from bench.shapes.cases import CASES, EVERY_INTERFACE, case_of
from bench.shapes.drawing import drawn_shapes

C_EMBEDDED, C_DAEMON, PYTHON_DAEMON, COMMAND = INTERFACES = (
    "kiln from C",
    "kiln from C, daemon",
    "kiln from Python, daemon",
    "kiln's command",
)


class PeerSuite(TargetSuite):
    CASES = CASES
    ROWS = tuple(CASES)
    SMOKE_ROWS: ClassVar[tuple[str, ...]] = ("peer-cpu-nms-small", "peer-cpu-fbp-adjoint")
    WORKER = "bench.shapes.worker"
    LEGEND = (
        "Each job against its strongest peer, embedded; medians in µs. NMS and the losses are calls of "
        "kiln.torch, with their backward pass and a wait. Radon and convolution on a GPU are the time of the "
        "kernels alone. cuDNN runs as PyTorch does by default, with TF32. --peer names warp-rnnt and "
        f"torch-radon. Rows on the CPU have {CPU_ONLY_THREADS} threads on both sides."
    )

    def ask(self, session: Session, case: Case) -> Row:
        row: Row = session.ask_with_daemon("time_row", case, self.stage.with_peers, self.stage.outside_peers)
        return row

    def cells(self, name: str) -> dict[str, str]:
        return {"Row": name, "Shape": self.cases[name].workload} | super().cells(name)


class DrawnSuite(PeerSuite):
    ROWS = tuple(drawn_shapes(0))
    SMOKE_ROWS = tuple(
        f"drawn-{kind}-small" for kind in ("nms", "masks", "ctc", "decode", "rnnt", "depthwise")
    )
    LEGEND = (
        "Shapes of real models, drawn from --seed, with the worst first; medians in µs. kiln is the embedded "
        "call from Python, which the ratio is for. Each call ends with a wait. The command reads and writes "
        "files, and is left out for large input and for bf16. With no GPU, only the small shapes run."
    )

    def __init__(self, stage: Stage, rows: Sequence[str]) -> None:
        super().__init__(stage, [name for name in rows if stage.gpu or name.endswith("small")])
        shapes = drawn_shapes(stage.seed)
        self.cases = {name: case_of(EVERY_INTERFACE, shapes[name], None, stage.gpu) for name in shapes}

    def markdown(self) -> str:
        names = sorted(self.measured, key=lambda name: self.measured[name].ratio(KILN) or float("inf"))
        return f"{self.LEGEND}\n\n{markdown.table([self.cells(name) for name in names])}"

    def cells(self, name: str) -> dict[str, str]:
        cells = super().cells(name)
        del cells["Target"], cells["Met"], cells["kiln's answer"]
        return cells | {side: self.measured[name].median(side) for side in INTERFACES}
