"""Times kiln beside its peers on a private daemon, and checks the answers. KILN_BUILD names the build."""

import argparse
import fnmatch
import os
import shlex
import signal
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from bench.common import outside_peers
from bench.common.machine import describe_machine
from bench.common.stage import Stage, open_stage
from bench.common.suite import Suite
from bench.common.timing import SMOKE_VARIABLE
from bench.report import Report
from bench.suites import SUITES
from tests.support import workloads

RESULTS_HEADING = "# Benchmark results\n\n`./run bench --markdown FILE` writes this page."


def parse_arguments(known_rows: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "--rows",
        help=f"some of {', '.join(known_rows)}, or patterns such as 'loss-*-f32', joined by commas; "
        "default: all that suit this machine",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure there")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="also write the tables there")
    parser.add_argument("--plots", type=Path, metavar="FOLDER", help="also draw SVG plots there")
    parser.add_argument(
        "--from",
        dest="earlier",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="measure nothing, and report on the --json files of a run, or of its parts",
    )
    parser.add_argument(
        "--smoke",
        action="store_true",
        help="check that the benchmark works: a few rows of each suite, timed too briefly to mean anything",
    )
    parser.add_argument(
        "--peer",
        dest="peers",
        type=outside_peers.locate,
        action="append",
        default=[],
        metavar="MODULE_OR_FILE",
        help="also time this peer, as bench/common/outside_peers.py describes; may be repeated",
    )
    parser.add_argument("--seed", type=int, default=0, help="of the shapes of the rows drawn-*; default: 0")
    parser.add_argument("--kiln-only", action="store_true", help="leave the peers out")
    parser.add_argument(
        "--daemon-args", nargs=argparse.REMAINDER, default=[], help="the rest of the line goes to kilnd"
    )
    arguments = parser.parse_args()
    if arguments.earlier and arguments.rows:
        parser.error("--rows: found beside --from, which measures nothing")
    patterns = arguments.rows.split(",") if arguments.rows else []
    arguments.daemon_args = [word for words in arguments.daemon_args for word in shlex.split(words)]
    if unknown := [pattern for pattern in patterns if not fnmatch.filter(known_rows, pattern)]:
        parser.error(f"--rows: found {', '.join(unknown)}; expected some of {', '.join(known_rows)}")
    arguments.rows = [row for pattern in patterns for row in fnmatch.filter(known_rows, pattern)]
    if arguments.smoke and not arguments.rows:
        arguments.rows = [row for kind in SUITES for row in kind.SMOKE_ROWS or kind.ROWS[:1]]
    return arguments


def choose_suites(stage: Stage, rows: Sequence[str]) -> list[Suite]:
    rows = rows or [row for kind in SUITES if kind.runs_by_default(stage) for row in kind.ROWS]
    chosen = {kind: [row for row in kind.ROWS if row in rows] for kind in SUITES}
    return [kind(stage, own_rows) for kind, own_rows in chosen.items() if own_rows]


def measure(suites: Sequence[Suite], stage: Stage, seconds: dict[str, float]) -> None:
    def run(suite: Suite, side: str, step: Callable[[], None]) -> None:
        began = time.monotonic()
        with suite.attempt(f"{suite.name}, {side}"):
            step()
        seconds[suite.name] = seconds.get(suite.name, 0) + time.monotonic() - began

    for suite in suites:
        run(suite, "kiln", suite.time_kiln)
    with suites[-1].attempt("stopping kilnd"):
        stage.daemon.stop()
    for suite in suites if stage.with_peers else []:
        run(suite, "peers", suite.time_peers)


def collect(suites: Sequence[Suite], report: Report) -> None:
    for suite in suites:
        with suite.attempt(f"{suite.name}, table"):
            report.rows |= suite.records()
            report.tables.append(suite.markdown())
        report.failures |= suite.failures


def present(report: Report, arguments: argparse.Namespace) -> None:
    if arguments.json:
        report.write(arguments.json)
    if arguments.markdown:
        arguments.markdown.write_text(f"{RESULTS_HEADING}\n\n{report.markdown()}\n")
    print(f"\n{report.markdown()}", flush=True)
    if arguments.plots:
        # The import is late, so that a run without plots needs no matplotlib.
        from bench.plots import draw_plots

        drawn = draw_plots(report.rows, arguments.plots)
        print(f"\nPlots: {', '.join(map(str, drawn)) or 'none, as their rows were not measured'}")


def main() -> int:
    # SIGTERM raises an exception, so that the daemons and workers stop and the figures so far are shown.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments = parse_arguments([row for kind in SUITES for row in kind.ROWS])
    if arguments.earlier:
        report = Report.read(arguments.earlier)
        present(report, arguments)
        return 1 if report.failures else 0

    setting = describe_machine() | {"input": workloads.SOURCE, "seed": str(arguments.seed)}
    if arguments.smoke:
        os.environ[SMOKE_VARIABLE] = "1"
        setting["smoke run"] = "the answers are checked, and the times mean nothing"
    with open_stage(arguments.daemon_args, with_peers=not arguments.kiln_only) as stage:
        setting["daemon"] = shlex.join(["kilnd", *stage.arguments]) + f", version {stage.version}"
        suites = choose_suites(
            replace(stage, outside_peers=arguments.peers, seed=arguments.seed), arguments.rows
        )
        report = Report(setting, stage.gpu)
        try:
            measure(suites, stage, report.seconds)
        finally:
            collect(suites, report)
            present(report, arguments)
    if not report.rows and not report.failures:
        sys.exit("bench: none of these rows can run on this machine, as for want of a GPU")
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
