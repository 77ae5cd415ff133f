"""Draws time against size and latency against load, from the records of a run."""

# The lint may run without matplotlib.
# mypy: disable-error-code="import-not-found"

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator

from bench.common.sweep_findings import AUTO, CPU, CUDA, RESIDENT

Record = Mapping[str, Any]

# Each file's panels: the row, its title, and what its size counts.
SIZE_PLOTS = {
    "nms-time-by-size.svg": (
        ("sweep-boxes-dense", "Dense boxes, no cap", "boxes"),
        ("sweep-classes-total", "8,400 boxes, max_total 300", "classes"),
        ("sweep-batch-total", "8,400 x 10 scores, max_total 300", "images"),
    ),
    "loss-time-by-size.svg": (
        ("sweep-ctc-vocabulary-f32", "CTC, 64 items of 50 frames", "classes"),
        ("sweep-ctc-batch", "CTC, 150 frames, 28 classes", "items"),
        ("sweep-rnnt-lattice", "RNN-T, 2 items, 8 classes", "frames x labels"),
    ),
}
LOAD_PLOT, LOAD_ROW = "latency-by-load.svg", "load-curve"

LINES: dict[str, dict[str, Any]] = {
    CPU: {"label": "kiln, CPU", "color": "#e69f00", "marker": "s"},
    CUDA: {"label": "kiln, GPU", "color": "#0072b2", "marker": "o"},
    RESIDENT: {"label": "kiln, GPU, in its memory", "color": "#009e73", "marker": "D"},
    AUTO: {"label": "kiln, auto", "color": "black", "linestyle": ":"},
}
PEER_LINE: dict[str, Any] = {"color": "#888888", "marker": "^", "linestyle": "--"}

# Text stays text, and the same figures give the same file.
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "kiln",
    "font.size": 9,
    "axes.titlesize": 9.5,
    "lines.markersize": 4,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
}
PANEL_INCHES = 3.1


def draw_plots(rows: Mapping[str, Record], folder: Path) -> list[Path]:
    """Draws the plots whose rows were measured, and gives their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(STYLE):
        figures = {}
        for name, panels in SIZE_PLOTS.items():
            if measured := [(rows[row], title, unit) for row, title, unit in panels if row in rows]:
                figures[name] = _time_by_size(measured)
        if "figures" in rows.get(LOAD_ROW, {}):
            figures[LOAD_PLOT] = _latency_by_load(rows[LOAD_ROW]["figures"]["loads"])
        for name, figure in figures.items():
            figure.savefig(folder / name, metadata={"Date": None, "Creator": None})
    return [folder / name for name in figures]


def _time_by_size(panels: Sequence[tuple[Record, str, str]]) -> Figure:
    figure = Figure((PANEL_INCHES * max(len(panels), 2), PANEL_INCHES), layout="constrained")
    lines = {}
    for axes, (row, title, unit) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
    ):
        for way, style in LINES.items():
            runs = [(point["size"], point["runs"].get(way)) for point in row["points"]]
            if timed := [(size, run["median_us"]) for size, run in runs if run and run["calls"]]:
                (lines[style["label"]],) = axes.plot(*zip(*timed, strict=True), **style)
        if timed := [(point["size"], point["peer_us"]) for point in row["points"] if point["peer_us"]]:
            (lines[row["peer"]],) = axes.plot(*zip(*timed, strict=True), **PEER_LINE)
        axes.set(title=title, xlabel=unit, xscale="log")
        axes.xaxis.set(major_formatter=FuncFormatter(_count), minor_locator=LogLocator(subs=()))
        _time_axis(axes, (1,))
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=len(lines))
    return figure


def _latency_by_load(loads: Sequence[Record]) -> Figure:
    figure = Figure((2 * PANEL_INCHES, PANEL_INCHES), layout="constrained")
    axes = figure.subplots()
    rates = [load["replies_per_second"] for load in loads]
    for name, label, colour in (("p99_us", "p99", "#d55e00"), ("p50_us", "median", "#0072b2")):
        axes.plot(rates, [load[name] for load in loads], marker="o", color=colour, label=label)
    for rate, load in zip(rates, loads, strict=True):
        axes.annotate(str(load["clients"]), (rate, load["p50_us"]), (5, -10), textcoords="offset points")
    axes.set(title="serve; the numbers are clients", xlabel="replies a second", xlim=(0, 1.08 * max(rates)))
    axes.xaxis.set_major_formatter(FuncFormatter(_count))
    axes.margins(y=0.12)
    _time_axis(axes, (1, 2, 5))
    axes.legend(loc="upper left")
    return figure


def _time_axis(axes: Any, ticks: Sequence[int]) -> None:
    axes.set_yscale("log")
    axes.yaxis.set(
        major_locator=LogLocator(subs=ticks),
        major_formatter=FuncFormatter(_time),
        minor_locator=LogLocator(subs=()),
    )


def _count(value: float, _: object) -> str:
    return f"{value / 1e6:g}M" if value >= 1e6 else f"{value / 1e3:g}k" if value >= 1e3 else f"{value:g}"


def _time(value: float, _: object) -> str:
    return (
        f"{value / 1e6:g} s" if value >= 1e6 else f"{value / 1e3:g} ms" if value >= 1e3 else f"{value:g} µs"
    )
