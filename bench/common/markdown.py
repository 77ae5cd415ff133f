"""Figures and tables as text."""

from collections.abc import Sequence

from bench.common.timing import Timing


def microseconds(value: float) -> str:
    return f"{value:,.1f}" if value < 100 else f"{value:,.0f}"


def spread(timing: Timing) -> str:
    return f"{microseconds(timing.median_us)} µs, p99 {microseconds(timing.p99_us)}, {timing.calls} calls"


def ratio(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:,.{digits}f}x"


def mebibytes(size: int | None) -> str:
    return "-" if size is None else f"{size / (1 << 20):,.1f}"


def yes_or_no(met: bool) -> str:
    return "yes" if met else "no"


def table(rows: Sequence[dict[str, str]]) -> str:
    """The first row's keys are the headings."""
    if not rows:
        return "Nothing was measured."
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def table_without_empty_columns(rows: Sequence[dict[str, str]]) -> str:
    filled = {heading for row in rows for heading, cell in row.items() if cell != "-"}
    return table([{heading: row[heading] for heading in row if heading in filled} for row in rows])


def line(cells: dict[str, str]) -> str:
    """One row, for showing as soon as it is known."""
    return "; ".join(f"{heading}: {cell}" for heading, cell in cells.items())
