"""Each measurement of the daemon under load, with its target."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bench.common.markdown import microseconds
from bench.common.session import Session
from bench.common.stage import Stage
from bench.losses.cases import CASES, WORKER
from bench.mixed.load_generator import Load, run_load
from bench.mixed.load_neighbour import open_neighbour
from tests.support.daemon import Daemon

CLIENTS = 16
CLIENTS_PER_SECOND = 20_000
CLIENTS_P99_US = 2000
PIPELINED_PER_SECOND = 100_000
NEIGHBOURED_P99_US = 1000
BATCHING_SPEED_UP = 2

NEIGHBOURS_LOSS = "loss-rnnt-long-f32"

# The daemon takes this many requests at once from one connection.
DEPTH = 256

CURVE_CLIENTS = (1, 2, 4, 8, 16, 32)
CURVE_POINT_S = 0.4

QUIET_S = 0.2
IDLE_S = 1.0


@dataclass(frozen=True)
class Finding:
    measured: str
    met: bool | None
    figures: dict[str, Any]


def many_clients(stage: Stage) -> Finding:
    load = run_load(stage.daemon, "serve", clients=CLIENTS)
    met = load.replies_per_second >= CLIENTS_PER_SECOND and load.p99_us <= CLIENTS_P99_US
    return Finding(f"{_rate(load)}; {_latency(load)}", met, asdict(load))


def curve(stage: Stage) -> Finding:
    loads = {
        clients: run_load(stage.daemon, "serve", clients, seconds=CURVE_POINT_S) for clients in CURVE_CLIENTS
    }
    return Finding(
        "; ".join(f"{clients}: {_rate(load)}, {_latency(load)}" for clients, load in loads.items()),
        None,
        {"loads": [{"clients": clients} | asdict(load) for clients, load in loads.items()]},
    )


def pipelined(stage: Stage) -> Finding:
    load = run_load(stage.daemon, "small", depth=DEPTH)
    return Finding(_rate(load), load.replies_per_second >= PIPELINED_PER_SECOND, asdict(load))


def beside_neighbour(stage: Stage, gpu_reads: bool) -> Finding:
    with open_neighbour(stage.daemon, gpu_reads) as neighbour:
        load = run_load(stage.daemon, "serve", meanwhile=neighbour.go_round)
    return Finding(
        f"{_latency(load)}; {neighbour.rounds:,} mappings",
        load.p99_us <= NEIGHBOURED_P99_US,
        asdict(load) | {"mappings": neighbour.rounds},
    )


def beside_loss(stage: Stage, backend: str) -> Finding:
    with Session([*stage.arguments, "--backend", backend], WORKER) as session:
        session.ask_with_daemon("start_looping", CASES[NEIGHBOURS_LOSS])
        with session.daemon.connect() as connection:
            before = connection.stats()
            load = run_load(session.daemon, "serve")
            after = connection.stats()
        losses = session.ask("stop_looping")
    # The losses lie in GPU memory, so whatever ran on the CPU was serve.
    on_cpu = after["cpu_requests"] - before["cpu_requests"]
    return Finding(
        f"{_latency(load)}; {load.replies:,} replies, and with warm-up {on_cpu:,} from the CPU; "
        f"each loss {microseconds(losses.median_us)} µs",
        load.p99_us <= NEIGHBOURED_P99_US,
        asdict(load) | {"cpu_requests": on_cpu, "losses": asdict(losses)},
    )


def batching(stage: Stage) -> Finding:
    with ExitStack() as daemons:

        def start(*arguments: str) -> Daemon:
            return daemons.enter_context(Daemon(*stage.arguments, "--backend", "cuda", *arguments))

        # The daemons start side by side, as opening a GPU takes longer than the measurement.
        with ThreadPoolExecutor() as threads:
            starting = [threads.submit(start), threads.submit(start, "--max-batch", "1")]
        batched, single = (run_load(daemon.result(), "small", depth=DEPTH) for daemon in starting)
        with starting[0].result().connect() as connection:
            stats = connection.stats()
    speed_up = batched.replies_per_second / single.replies_per_second
    batch_size = stats["cuda_requests"] / stats["batches"]
    return Finding(
        f"{speed_up:.2f}x: {_rate(batched)} at {batch_size:.1f} a batch, against {_rate(single)}",
        speed_up >= BATCHING_SPEED_UP,
        {
            "batched": asdict(batched),
            "single": asdict(single),
            "speed_up": speed_up,
            "batch_size": batch_size,
        },
    )


def idle(stage: Stage) -> Finding:
    with stage.daemon.connect() as connection:
        connection.stats()
        time.sleep(QUIET_S)
        before = _cpu_ticks(stage.daemon)
        time.sleep(IDLE_S)
        ticks = _cpu_ticks(stage.daemon) - before
    cpu_ms = 1000 * ticks / os.sysconf("SC_CLK_TCK")
    # Any amount of work, however small, can carry the counter over one step.
    return Finding(
        f"{cpu_ms:.0f} ms of CPU in {IDLE_S:g} s", ticks <= 1, {"cpu_ms": cpu_ms, "seconds": IDLE_S}
    )


def _cpu_ticks(daemon: Daemon) -> int:
    after_name = Path(f"/proc/{daemon.pid}/stat").read_text().rpartition(")")[2].split()
    user, system = after_name[11:13]
    return int(user) + int(system)


def _rate(load: Load) -> str:
    return f"{load.replies_per_second:,.0f} a second"


def _latency(load: Load) -> str:
    return f"median {microseconds(load.p50_us)} µs, p99 {microseconds(load.p99_us)} µs"
