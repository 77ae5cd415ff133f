"""Times kiln beside its peers on a private daemon, and checks the answers. KILN_BUILD names the build."""

import argparse
import json
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

# NumPy's BLAS would otherwise start threads that spin beside the daemon.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from tests.bench.machine import describe_machine
from tests.bench.stage import open_stage
from tests.bench.suite import find_suites
from tests.support import workloads


def parse_arguments(known_rows: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
    parser.add_argument("--rows", default=",".join(known_rows), help="default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure there")
    parser.add_argument("--kiln-only", action="store_true", help="leave the peers out")
    parser.add_argument(
        "--daemon-args", nargs=argparse.REMAINDER, default=[], help="the rest of the line goes to kilnd"
    )
    arguments = parser.parse_args()
    arguments.rows = arguments.rows.split(",")
    arguments.daemon_args = [word for words in arguments.daemon_args for word in shlex.split(words)]
    if unknown := [row for row in arguments.rows if row not in known_rows]:
        parser.error(f"--rows: found {', '.join(unknown)}; expected some of {', '.join(known_rows)}")
    return arguments


def main() -> None:
    kinds = find_suites()
    arguments = parse_arguments([row for kind in kinds for row in kind.ROWS])
    setting = describe_machine() | {"input": workloads.SOURCE}

    with open_stage(arguments.daemon_args) as stage:
        setting["daemon"] = shlex.join(["kilnd", *stage.arguments]) + f", version {stage.version}"
        chosen = {kind: [row for row in kind.ROWS if row in arguments.rows] for kind in kinds}
        suites = [kind(stage, rows) for kind, rows in chosen.items() if rows]
        for suite in suites:
            suite.time_kiln()
    if not arguments.kiln_only:
        for suite in suites:
            suite.time_peers()

    if arguments.json:
        rows = {name: record for suite in suites for name, record in suite.records().items()}
        arguments.json.write_text(json.dumps({"setting": setting, "gpu": stage.gpu, "rows": rows}, indent=1))
    print("", *(f"- {name}: {text}" for name, text in setting.items()), sep="\n")
    for suite in suites:
        print(f"\n{suite.markdown()}")


if __name__ == "__main__":
    main()
