"""A row of the sweep as text."""

from collections.abc import Iterable, Mapping, Sequence

from bench.common import markdown
from bench.common import sweep_findings as findings
from bench.common.sweep_findings import AUTO, CPU, CUDA, Finding, Run

LEGEND = (
    "The sweep; medians in µs, from C. Growth is the time's since the point before, scaled to ten times the "
    "input. Memory on the CPU is what a new daemon's pool holds after the request, and on the GPU the "
    "batch's workspace, or the pool's peak where the request raised that. A cliff is time or memory that "
    f"grows {findings.TIME_EXCESS} or {findings.MEMORY_EXCESS} times as fast as the input, a time "
    f"{findings.OVER_THE_MEDIAN} times the median of a row of one size (more where more boxes are kept), "
    "a GPU slower than a CPU that takes over "
    f"{findings.WORTH_A_GPU_US:,} µs, or auto over {findings.AUTO_SLOW_DOWN} times the better backend."
)


def table_of(varied: str, row: Sequence[Finding]) -> str:
    routes = list(dict.fromkeys(route for found in row for route in found.runs))
    return markdown.table_without_empty_columns(
        [_cells(varied, row, index, routes) for index in range(len(row))]
    )


def summary_of(rows: Mapping[str, Sequence[Finding]]) -> str:
    return markdown.table_without_empty_columns([{"Row": name} | _worst(row) for name, row in rows.items()])


def _worst(row: Sequence[Finding]) -> dict[str, str]:
    def most(values: Iterable[float | None], digits: int) -> str:
        return markdown.ratio(max(filter(None, values), default=None), digits)

    notes = {found.label: findings.cliffs(row, index) for index, found in enumerate(row)}
    return {
        **{
            f"Most growth, {route}": most(
                (findings.growth(row[:i], row[i], route) for i in range(len(row))), 1
            )
            for route in (CPU, CUDA)
        },
        "auto over the better, at worst": most((found.auto_over_best for found in row), 2),
        "Cliffs": "; ".join(f"at {label}: {', '.join(own)}" for label, own in notes.items() if own) or "-",
    }


def _cells(varied: str, row: Sequence[Finding], index: int, routes: Sequence[str]) -> dict[str, str]:
    found = row[index]
    runs = {route: found.runs.get(route) for route in routes}
    backends = [route for route in routes if route != AUTO]
    auto = runs.get(AUTO)
    return {
        varied: found.label,
        "Kept": "-" if found.kept is None else f"{found.kept:,}",
        **{route: _time(run) for route, run in runs.items()},
        "Peer": markdown.microseconds(found.peer_us) if found.peer_us else "-",
        "auto over the better": markdown.ratio(found.auto_over_best),
        "Sent to the GPU": f"{auto.share_on_gpu:.0%}" if auto and auto.share_on_gpu is not None else "-",
        **{
            f"Growth, {route}": markdown.ratio(findings.growth(row[:index], found, route), 1)
            for route in backends
        },
        **{
            f"MiB, {route}": markdown.mebibytes(run.working_bytes if run else None)
            for route, run in runs.items()
        },
        "Checked by": found.checked_by,
        "Cliffs": "; ".join(findings.cliffs(row, index)) or "-",
    }


def _time(run: Run | None) -> str:
    return ("" if run.calls else "> ") + markdown.microseconds(run.median_us) if run else "-"
