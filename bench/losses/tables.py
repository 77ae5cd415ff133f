"""The loss rows as text."""

from collections.abc import Mapping

from bench.common import markdown
from bench.common.timing import Timing
from bench.losses.cases import PASSES, PASSES_SLOW_DOWN
from bench.losses.findings import KilnFinding, PeerFinding, Row


def kiln_line(kiln: KilnFinding) -> str:
    after = f"; after its caller's kernel {_median(kiln.after_own_kernel)}" if kiln.after_own_kernel else ""
    others = f"{after}; from Python {_median(kiln.from_python)}"
    return f"{markdown.spread(kiln.from_c)}{others}{_costs(kiln.verdict.gradient_error, kiln.gpu_bytes)}"


def peer_line(peer: PeerFinding | None) -> str:
    if not peer:
        return "n/a, as it refuses the shape"
    return markdown.spread(peer.timing) + _costs(peer.gradient_error, peer.gpu_bytes)


def times_table(rows: Mapping[str, Row]) -> str:
    peers = _peers_of(rows)
    return markdown.table_without_empty_columns(
        [{"Row": name, **_times(row, peers)} for name, row in rows.items()]
    )


def costs_table(rows: Mapping[str, Row]) -> str:
    peers = _peers_of(rows)
    return markdown.table_without_empty_columns(
        [{"Row": name, **_errors_and_memory(rows[name], peers)} for name in rows]
    )


def _times(row: Row, peers: list[str]) -> dict[str, str]:
    kiln = row.kiln
    cells = {
        "kiln": _median(kiln.from_c) if kiln else "failed",
        "p99": markdown.microseconds(kiln.from_c.p99_us) if kiln else "-",
        "After the caller's kernel": _median(kiln.after_own_kernel if kiln else None),
        "From Python": _median(kiln.from_python if kiln else None),
    }
    for name in peers:
        peer = row.peers.get(name)
        cells[name] = _median(peer.timing) if peer else "n/a" if name in row.peers else "-"
    passes = markdown.microseconds(row.passes_us) if row.passes_us else "-"
    passes += f" ({kiln.from_c.median_us / row.passes_us:.2f}x)" if kiln and row.passes_us else ""
    incomplete = " (a peer failed)" if len(row.peers) < len(row.case.peers) else ""
    target = f"≥ {row.case.speed_up}x" if row.case.speed_up else "-"
    target += f", or ≤ {PASSES_SLOW_DOWN}x the passes" if row.case.speed_up and row.passes_us else ""
    met = "-" if row.met is None else markdown.yes_or_no(row.met)
    return cells | {
        "Ratio": f"{row.ratio:.2f}x{incomplete}" if row.ratio else "-",
        f"{PASSES} passes": passes,
        "Target": target,
        "Met": "WRONG ANSWER" if kiln and kiln.verdict.complaint else met,
    }


def _errors_and_memory(row: Row, peers: list[str]) -> dict[str, str]:
    sides: dict[str, tuple[float | None, int | None]] = dict.fromkeys(["kiln", *peers], (None, None))
    sides |= {name: (peer.gradient_error, peer.gpu_bytes) for name, peer in row.peers.items() if peer}
    if row.kiln:
        sides["kiln"] = row.kiln.verdict.gradient_error, row.kiln.gpu_bytes
    errors = {f"{name}, error": _error(error) for name, (error, _) in sides.items()}
    return errors | {f"{name}, MiB": markdown.mebibytes(size) for name, (_, size) in sides.items()}


def _peers_of(rows: Mapping[str, Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows.values() for name in row.case.peers))


def _costs(error: float | None, gpu_bytes: int | None) -> str:
    accuracy = "" if error is None else f"; gradient error {_error(error)}"
    return accuracy + ("" if gpu_bytes is None else f"; {markdown.mebibytes(gpu_bytes)} MiB")


def _median(timing: Timing | None) -> str:
    return markdown.microseconds(timing.median_us) if timing else "-"


def _error(error: float | None) -> str:
    return "-" if error is None else f"{error:.1e}"
