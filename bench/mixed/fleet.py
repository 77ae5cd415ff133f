"""What the daemon is for: many detection processes that have no CUDA context, and little CPU time."""

import subprocess
import time
from pathlib import Path

import numpy as np

from bench.common.markdown import microseconds
from bench.common.stage import Stage
from bench.common.timing import is_smoke_run
from bench.common.worker_group import START_PATIENCE_S, WorkerGroup
from bench.mixed.load_rows import CLIENTS, Finding
from tests.support.daemon import Daemon

WORKER = "bench.mixed.fleet_worker"
LOOP_S = 1.5

FRAMES_PER_SECOND = 240
MAX_CPU_TIME_RATIO = 1.5


def fleet(stage: Stage) -> Finding:
    before = _gpu_mebibytes()
    with Daemon(*stage.arguments) as daemon:
        figures = {"kiln": _run_fleet(daemon.path, before)}
    if stage.with_peers:
        figures["torchvision"] = _run_fleet(None, before)
    texts = [
        f"{name}: {own['frames_per_second']:,.0f} frames a second, p99 {microseconds(own['p99_us'])} µs, "
        f"{own['gpu_mib']:,.0f} MiB"
        for name, own in figures.items()
    ]
    return Finding("; ".join(texts), None, figures)


def paced(stage: Stage) -> Finding:
    shares = {}
    with WorkerGroup(WORKER, 1) as client:
        for name, arguments in (("default", ()), ("without_polling", ("--spin-us", "0"))):
            with Daemon(*stage.arguments, *arguments) as daemon:
                client.ask(1, "prepare", daemon.path, patience_s=START_PATIENCE_S)
                client.ask(1, "loop", _seconds() / 2, FRAMES_PER_SECOND)
                before, start = _cpu_ns(daemon), time.perf_counter_ns()
                client.ask(1, "loop", _seconds(), FRAMES_PER_SECOND)
                shares[name] = (_cpu_ns(daemon) - before) / (time.perf_counter_ns() - start)
    ratio = shares["default"] / shares["without_polling"]
    text = f"{ratio:.2f}x: {shares['default']:.1%} of a core, against {shares['without_polling']:.1%}"
    return Finding(text, ratio <= MAX_CPU_TIME_RATIO, shares)


def _seconds() -> float:
    return LOOP_S / 10 if is_smoke_run() else LOOP_S


def _run_fleet(socket_path: Path | None, unused_mib: int) -> dict[str, float]:
    with WorkerGroup(WORKER, CLIENTS) as clients:
        clients.ask(CLIENTS, "prepare", socket_path, patience_s=START_PATIENCE_S)
        clients.ask(CLIENTS, "loop", _seconds() / 4, None)
        frames_us = np.concatenate(clients.ask(CLIENTS, "loop", _seconds(), None))
        return {
            "frames_per_second": CLIENTS * 1e6 / float(frames_us.mean()),
            "p99_us": float(np.percentile(frames_us, 99)),
            "gpu_mib": _gpu_mebibytes() - unused_mib,
        }


def _gpu_mebibytes() -> int:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query).split()))


def _cpu_ns(daemon: Daemon) -> int:
    return sum(
        int(path.read_text().split()[0]) for path in Path(f"/proc/{daemon.pid}/task").glob("*/schedstat")
    )
