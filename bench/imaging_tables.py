"""The Radon and convolution rows as cells of their tables."""

from collections.abc import Iterable, Mapping

from bench.imaging_cases import ASTRA, CUDNN, RADON_TARGET_RATIOS, ConvCase, Finding, RadonCase, Row
from bench.markdown import microseconds, table, yes_or_no

Cells = dict[str, str]


def cells_of(name: str, row: Row) -> list[Cells]:
    if isinstance(row.case, RadonCase):
        return [{"Row": name} | _radon_cells(row, row.case, method) for method in row.kiln]
    complete = len(row.kiln) == len(row.case.methods)
    return [{"Row": name} | _conv_cells(row, row.case)] if complete else []


def tables(rows: Mapping[str, Row], setting: str) -> str:
    titles = {
        RadonCase: f"Radon, {setting}; images a second. Errors are against float64.",
        ConvCase: f"Convolution, {setting}; medians in µs, forward + backward. Errors are against float64.",
    }
    parts = []
    for kind, title in titles.items():
        own = {name: row for name, row in rows.items() if isinstance(row.case, kind)}
        if own:
            parts += [title, table([cells for name, row in own.items() for cells in cells_of(name, row)])]
    return "\n\n".join(parts)


def _radon_cells(row: Row, case: RadonCase, method: str) -> Cells:
    def rate(finding: Finding) -> float:
        return 1e6 * case.batch / finding.timing.median_us

    kiln = row.kiln[method]
    assert kiln.from_python
    peers = {name: found[method] for name, found in row.peers.items() if found}
    ratios = {name: rate(kiln) / rate(found) for name, found in peers.items()}
    targets = {f"{case.target_rate:,}": rate(kiln) >= case.target_rate} if case.target_rate else {}
    for name in [ASTRA] if ASTRA in peers else peers:
        targets[f"{RADON_TARGET_RATIOS[name]}x {name}"] = ratios[name] >= RADON_TARGET_RATIOS[name]
    return {
        "Method": method,
        "kiln, µs": microseconds(kiln.timing.median_us),
        "kiln from C": f"{rate(kiln):,.0f}",
        "From Python": f"{1e6 * case.batch / kiln.from_python.median_us:,.0f}",
        "Peer": _listed(f"{rate(found):,.1f} {name}" for name, found in peers.items()),
        "Ratio": _listed(f"{ratio:.1f}x" for ratio in ratios.values()),
        "Target": _listed(targets),
        "Met": _listed(map(yes_or_no, targets.values())),
        "Error": _worst_error([kiln]),
        "Peer's error": _worst_error(peers.values()),
    }


def _conv_cells(row: Row, case: ConvCase) -> Cells:
    peer = row.peers.get(CUDNN, {})
    ours, theirs = ([found.timing.median_us for found in side.values()] for side in (row.kiln, peer))
    from_python = [found.from_python.median_us for found in row.kiln.values() if found.from_python]
    ratio = sum(theirs) / sum(ours)
    return {
        "kiln from C": _listed(map(microseconds, ours), " + "),
        "From Python": _listed(map(microseconds, from_python), " + "),
        CUDNN: _listed(map(microseconds, theirs), " + "),
        "Ratio": f"{ratio:.2f}x" if peer else "-",
        "Target": f"{case.target_ratio}x",
        "Met": yes_or_no(ratio >= case.target_ratio) if peer else "-",
        "Error": _worst_error(row.kiln.values()),
        "Peer's error": _worst_error(peer.values()),
    }


def _listed(texts: Iterable[str], separator: str = ", ") -> str:
    return separator.join(texts) or "-"


def _worst_error(findings: Iterable[Finding]) -> str:
    errors = [found.error for found in findings if found.error is not None]
    return f"{max(errors):.1e}" if errors else "-"
