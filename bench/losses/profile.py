"""Makes one loss row's call a few times with no peers, for a profiler that KILN_DAEMON_PREFIX names."""

import argparse
import sys

from bench.common.markdown import microseconds
from bench.common.session import Session
from bench.common.stage import CPU_ONLY_ARGUMENTS
from bench.losses.cases import CASES, WORKER


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.losses.profile", description=__doc__)
    parser.add_argument(
        "rows", nargs="+", choices=CASES, metavar="ROW", help=f"in order, some of {', '.join(CASES)}"
    )
    parser.add_argument("--calls", type=int, default=3, help="for each row (default: 3)")
    arguments = parser.parse_args()
    if arguments.calls < 1:
        parser.error(f"--calls: found {arguments.calls}, expected 1 or more")
    if len({CASES[row].device for row in arguments.rows}) > 1:
        parser.error("the CPU-only rows need a daemon of their own; run them apart")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    on_gpu = CASES[arguments.rows[0]].device == "cuda"
    wrong = False
    with Session(["--backend", "cuda"] if on_gpu else CPU_ONLY_ARGUMENTS, WORKER) as session:
        daemon = session.daemon
        for row in arguments.rows:
            times, verdict = session.ask_with_daemon("call_kiln", CASES[row], arguments.calls)
            answer = f"WRONG: {verdict.complaint}" if verdict.complaint else "right"
            print(f"{row}: {'; '.join(map(microseconds, times))} µs; {answer}", flush=True)
            wrong = wrong or bool(verdict.complaint)
    # The daemon's log holds the profiler's output.
    print(daemon.log)
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
