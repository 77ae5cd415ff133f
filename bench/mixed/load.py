"""The daemon under load: throughput, tail latency, and the cost of doing nothing."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from bench.common import markdown
from bench.common.stage import Stage
from bench.common.suite import Suite
from bench.mixed import fleet, load_rows
from bench.mixed.load_rows import Finding


@dataclass(frozen=True)
class Scenario:
    description: str
    target: str
    measure: Callable[[Stage], Finding]
    needs_gpu: bool = False


SCENARIOS = {
    "load-clients": Scenario(
        f"{load_rows.CLIENTS} clients of serve",
        f"≥ {load_rows.CLIENTS_PER_SECOND:,} a second, p99 ≤ {load_rows.CLIENTS_P99_US:,} µs",
        load_rows.many_clients,
    ),
    "load-curve": Scenario("serve, from more and more clients", "-", load_rows.curve),
    "load-pipelined": Scenario(
        f"small, {load_rows.DEPTH} in flight on one connection",
        f"≥ {load_rows.PIPELINED_PER_SECOND:,} a second",
        load_rows.pipelined,
    ),
    "load-mapping": Scenario(
        "serve, beside a client that maps and unmaps 1 GiB",
        f"p99 ≤ {load_rows.NEIGHBOURED_P99_US:,} µs",
        partial(load_rows.beside_neighbour, gpu_reads=False),
    ),
    "load-pinning": Scenario(
        "serve, beside one that also has the GPU read a part of each mapping",
        f"p99 ≤ {load_rows.NEIGHBOURED_P99_US:,} µs",
        partial(load_rows.beside_neighbour, gpu_reads=True),
        needs_gpu=True,
    ),
    "load-loss": Scenario(
        "serve, beside a client that loops RNN-T long",
        f"p99 ≤ {load_rows.NEIGHBOURED_P99_US:,} µs",
        partial(load_rows.beside_loss, backend="auto"),
        needs_gpu=True,
    ),
    "load-loss-cuda": Scenario(
        "serve, forced to the GPU, beside that client",
        f"p99 ≤ {load_rows.NEIGHBOURED_P99_US:,} µs",
        partial(load_rows.beside_loss, backend="cuda"),
        needs_gpu=True,
    ),
    "load-batching": Scenario(
        "pipelined small on the GPU, against batches of one",
        f"≥ {load_rows.BATCHING_SPEED_UP}x",
        load_rows.batching,
        needs_gpu=True,
    ),
    "load-fleet": Scenario(
        f"{load_rows.CLIENTS} Python processes of serve, against as many that run torchvision on the GPU",
        "-",
        fleet.fleet,
        needs_gpu=True,
    ),
    "load-paced": Scenario(
        f"the daemon's CPU time for {fleet.FRAMES_PER_SECOND} frames of serve a second, against spin-us 0",
        f"≤ {fleet.MAX_CPU_TIME_RATIO}x",
        fleet.paced,
    ),
    "load-idle": Scenario("one silent connection", "no CPU, to within a clock tick", load_rows.idle),
}


class LoadSuite(Suite):
    ROWS = tuple(SCENARIOS)
    SMOKE_ROWS = ("load-clients", "load-pipelined", "load-mapping", "load-paced", "load-idle")

    def __init__(self, stage: Stage, rows: Sequence[str]) -> None:
        super().__init__(stage, rows)
        self._findings: dict[str, Finding] = {}

    def time_kiln(self) -> None:
        """A row that fails, by a wrong answer too, is shown as failed and leaves the others to run."""
        for name in self.rows:
            with self.attempt(name):
                if self.stage.gpu or not SCENARIOS[name].needs_gpu:
                    self._findings[name] = SCENARIOS[name].measure(self.stage)
            print(f"{name}: {self._measured(name)}", flush=True)

    def records(self) -> dict[str, Any]:
        return {
            name: {"target": SCENARIOS[name].target, "measured": self._measured(name), "met": self._met(name)}
            | (asdict(self._findings[name]) if name in self._findings else {})
            for name in self.rows
        }

    def markdown(self) -> str:
        terms = "with a GPU" if self.stage.gpu else "CPU only, though the targets are for a GPU"
        title = f"Under load, {terms}. In each row with figures, every reply equals the reference."
        return f"{title}\n\n{markdown.table([self._cells(name) for name in self.rows])}"

    def _measured(self, name: str) -> str:
        if name in self.failures:
            return f"FAILED: {self.failures[name]}"
        return self._findings[name].measured if name in self._findings else "needs a GPU"

    def _met(self, name: str) -> bool | None:
        if name in self.failures:
            return False
        return self._findings[name].met if name in self._findings else None

    def _cells(self, name: str) -> dict[str, str]:
        return {
            "Row": name,
            "Load": SCENARIOS[name].description,
            "Measured": self._measured(name).replace("|", "\\|"),
            "Target": SCENARIOS[name].target,
            "Met": {True: "yes", False: "no", None: "-"}[self._met(name)],
        }
