"""Times kiln beside its peers on a private daemon, and checks the answers. KILN_BUILD names the build."""

import argparse
import fnmatch
import json
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

# NumPy's BLAS would otherwise start threads that spin beside the daemon.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from tests.bench.machine import describe_machine
from tests.bench.stage import Stage, open_stage
from tests.bench.suite import Suite, find_suites
from tests.support import workloads
from tests.support.settings import ROOT

PACKAGE_FOLDER = str(ROOT / "client" / "python")


def parse_arguments(known_rows: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument(
        "--rows",
        help=f"some of {', '.join(known_rows)}, or patterns such as 'loss-*-f32', joined by commas; "
        "default: all that suit this machine",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure there")
    parser.add_argument("--kiln-only", action="store_true", help="leave the peers out")
    parser.add_argument(
        "--daemon-args", nargs=argparse.REMAINDER, default=[], help="the rest of the line goes to kilnd"
    )
    arguments = parser.parse_args()
    patterns = arguments.rows.split(",") if arguments.rows else []
    arguments.daemon_args = [word for words in arguments.daemon_args for word in shlex.split(words)]
    if unknown := [pattern for pattern in patterns if not fnmatch.filter(known_rows, pattern)]:
        parser.error(f"--rows: found {', '.join(unknown)}; expected some of {', '.join(known_rows)}")
    arguments.rows = [row for pattern in patterns for row in fnmatch.filter(known_rows, pattern)]
    return arguments


def choose_suites(kinds: Sequence[type[Suite]], stage: Stage, rows: Sequence[str]) -> list[Suite]:
    rows = rows or [row for kind in kinds if kind.runs_by_default(stage) for row in kind.ROWS]
    chosen = {kind: [row for row in kind.ROWS if row in rows] for kind in kinds}
    return [kind(stage, own_rows) for kind, own_rows in chosen.items() if own_rows]


def measure(suites: Sequence[Suite], stage: Stage) -> None:
    for suite in suites:
        with suite.attempt(f"{type(suite).__name__}, kiln"):
            suite.time_kiln()
    with suites[-1].attempt("stopping kilnd"):
        stage.daemon.stop()
    for suite in suites if stage.with_peers else []:
        with suite.attempt(f"{type(suite).__name__}, peers"):
            suite.time_peers()


def report(suites: Sequence[Suite], setting: dict[str, str]) -> dict[str, Any]:
    """Prints the tables, and gives their records."""
    records: dict[str, Any] = {}
    print("", *(f"- {name}: {text}" for name, text in setting.items()), sep="\n")
    for suite in suites:
        with suite.attempt(f"{type(suite).__name__}, table"):
            records |= suite.records()
            print(f"\n{suite.markdown()}")
        for what, cause in suite.failures.items():
            print(f"\nFAILED: {what}: {cause}")
    return records


def main() -> int:
    # As an exception, so that the daemons and detectors are stopped and what has been measured is shown.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # This tree's kiln package, here and in the workers.
    sys.path.insert(0, PACKAGE_FOLDER)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [PACKAGE_FOLDER, os.environ.get("PYTHONPATH")]))
    kinds = find_suites()
    arguments = parse_arguments([row for kind in kinds for row in kind.ROWS])
    setting = describe_machine() | {"input": workloads.SOURCE}

    with open_stage(arguments.daemon_args, with_peers=not arguments.kiln_only) as stage:
        setting["daemon"] = shlex.join(["kilnd", *stage.arguments]) + f", version {stage.version}"
        suites = choose_suites(kinds, stage, arguments.rows)
        try:
            measure(suites, stage)
        finally:
            records = report(suites, setting)
            failures = {what: cause for suite in suites for what, cause in suite.failures.items()}
            if arguments.json:
                everything = {"setting": setting, "gpu": stage.gpu, "rows": records, "failures": failures}
                arguments.json.write_text(json.dumps(everything, indent=1))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
