"""The convolutions, forward and backward, on the caller's GPU memory."""

from bench.common.imaging_rows import Row, listed, worst_error
from bench.common.imaging_suite import ImagingSuite
from bench.common.markdown import microseconds, yes_or_no
from bench.common.session import Session
from bench.conv.cases import CASES, CUDNN, ConvCase


class ConvSuite(ImagingSuite[ConvCase]):
    CASES = CASES
    ROWS = tuple(CASES)
    WORKER = "bench.conv.worker"
    TITLE = "Convolution, with a GPU; medians in µs, forward + backward."

    def time_methods(self, session: Session, name: str, row: Row[ConvCase]) -> None:
        super().time_methods(session, name, row)
        with self.attempt(f"{name}, matrix product"):
            row.matrix_multiply_adds_per_second = session.ask("matrix_rate", row.case)

    def cells(self, row: Row[ConvCase]) -> list[dict[str, str]]:
        return [_cells(row, row.case)] if len(row.kiln) == len(row.case.methods) else []


def _cells(row: Row[ConvCase], case: ConvCase) -> dict[str, str]:
    peer = row.peers.get(CUDNN, {})
    ours, theirs = ([found.timing.median_us for found in side.values()] for side in (row.kiln, peer))
    from_python = [found.from_python.median_us for found in row.kiln.values() if found.from_python]
    ratio = sum(theirs) / sum(ours)
    return {
        "kiln from C": listed(map(microseconds, ours), " + "),
        "From Python": listed(map(microseconds, from_python), " + "),
        CUDNN: listed(map(microseconds, theirs), " + "),
        "Ratio": f"{ratio:.2f}x" if peer else "-",
        "Target": f"{case.target_ratio}x",
        "Met": yes_or_no(ratio >= case.target_ratio) if peer else "-",
        "Error": worst_error(row.kiln.values()),
        "Peer's error": worst_error(peer.values()),
    }
