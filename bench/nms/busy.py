"""serve from host memory, on a GPU that another process keeps busy: routing must not wait for it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from bench.common import markdown
from bench.common.stage import Stage
from bench.common.suite import Suite
from bench.common.timing import Timing
from bench.common.worker_group import START_PATIENCE_S, WorkerGroup
from bench.nms.kiln_times import time_from_region
from bench.nms.live_head import head_of
from bench.nms.live_times import DETECTOR
from tests.support.daemon import Daemon
from tests.support.workloads import answer, workload

ROW = "busy"
SLOW_DOWN = 1.5
NEIGHBOUR_BATCH = 32


@dataclass(frozen=True)
class BusyTimes:
    auto_while_idle: Timing
    auto: Timing
    share_on_gpu: float  # of auto's requests, warm-up included
    cpu: Timing
    cuda: Timing

    @property
    def ratio(self) -> float:
        return self.auto.median_us / self.cpu.median_us


def time_serve(daemon: Daemon, backend: str | None = None) -> Timing:
    return time_from_region(daemon, workload("serve", True) | {"backend": backend}, answer("serve", True))


def time_beside(workers: WorkerGroup, daemon: Daemon) -> BusyTimes:
    # The router first gets used to the idle GPU, and then has to leave it.
    while_idle = time_serve(daemon)
    workers.ask(1, "keep_gpu_busy", head_of(NEIGHBOUR_BATCH), patience_s=START_PATIENCE_S)
    with daemon.connect() as connection:
        before = connection.stats()
        auto = time_serve(daemon)
        after = connection.stats()
    share = (after["cuda_requests"] - before["cuda_requests"]) / (after["requests"] - before["requests"])
    times = BusyTimes(while_idle, auto, share, time_serve(daemon, "cpu"), time_serve(daemon, "cuda"))
    if workers.ask(1, "is_busy") != [True]:
        raise RuntimeError("the other process left the GPU idle")
    return times


class BusySuite(Suite):
    ROWS = (ROW,)

    def __init__(self, stage: Stage, rows: Sequence[str]) -> None:
        super().__init__(stage, rows)
        self._times: BusyTimes | None = None

    def time_kiln(self) -> None:
        if not self.stage.gpu:
            return
        # This row has its own daemon, as what the router learns here would affect the other tables.
        with (
            WorkerGroup(DETECTOR, 1) as workers,
            Daemon(*self.stage.arguments, "--backend", "auto") as daemon,
        ):
            self._times = time_beside(workers, daemon)
            print(f"{ROW}: {markdown.line(_cells(self._times))}", flush=True)

    def records(self) -> dict[str, Any]:
        return {ROW: asdict(self._times) | {"ratio": self._times.ratio}} if self._times else {}

    def markdown(self) -> str:
        title = "serve from host memory, while another process keeps the GPU busy; medians in µs."
        if not self.stage.gpu:
            return f"{title}\n\nThis row needs a GPU."
        return f"{title}\n\n{markdown.table([_cells(self._times)] if self._times else [])}"


def _cells(times: BusyTimes) -> dict[str, str]:
    return {
        "auto, GPU idle": markdown.microseconds(times.auto_while_idle.median_us),
        "auto": markdown.microseconds(times.auto.median_us),
        "auto, p99": markdown.microseconds(times.auto.p99_us),
        "Sent to the GPU": f"{times.share_on_gpu:.1%}",
        "cpu": markdown.microseconds(times.cpu.median_us),
        "cuda": markdown.microseconds(times.cuda.median_us),
        "Ratio": f"{times.ratio:.2f}x",
        "Target": f"≤ {SLOW_DOWN}x",
        "Met": markdown.yes_or_no(times.ratio <= SLOW_DOWN),
    }
