"""Figures and tables as text."""

from collections.abc import Sequence

from tests.bench.timing import Timing


def microseconds(value: float) -> str:
    return f"{value:,.1f}" if value < 100 else f"{value:,.0f}"


def spread(timing: Timing) -> str:
    return f"{microseconds(timing.median_us)} µs, p99 {microseconds(timing.p99_us)}, {timing.calls} calls"


def table(rows: Sequence[dict[str, str]]) -> str:
    """The first row's keys are the headings."""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
