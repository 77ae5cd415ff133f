"""Pairs each row that has a target with its floor, from the records of a run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from bench.common import drop_in_cases
from bench.common.split import Split
from bench.common.stage import CPU_ONLY_THREADS
from bench.conv import cases as conv_cases
from bench.floors.bounds import CpuBounds, Floor, GpuBounds, nms_bytes
from bench.floors.rates import GpuRates, HostRates
from bench.losses import cases as loss_cases
from bench.nms import live_cases
from bench.radon import cases as radon_cases
from tests.support.workloads import NAMES, workload

Record = Mapping[str, Any]

NEIGHBOURED = ("load-mapping", "load-pinning", "load-loss", "load-loss-cuda")


@dataclass(frozen=True)
class Entry:
    row: str
    measured_us: float
    floor: Floor
    split: Split | None = None


class Entries:
    def __init__(self, rows: Mapping[str, Record]) -> None:
        self._rows, probes = rows, rows["probes"]
        self._host = HostRates(**probes["host"])
        self._gpu = GpuBounds(self._host, GpuRates(**probes["gpu"])) if probes["gpu"] else None
        self._cpu_only = CpuBounds(self._host, CPU_ONLY_THREADS)
        self._cpu = CpuBounds(self._host, self._host.cores) if self._gpu else self._cpu_only

    def __iter__(self) -> Iterator[Entry]:
        yield from self._nms("", self._cpu)
        yield from self._nms("cpu-", self._cpu_only)
        if self._gpu:
            yield from self._live(self._gpu)
            yield from self._load(self._gpu)
        yield from self._losses()
        yield from self._steps()
        yield from self._radon()
        yield from self._convolutions()

    def _nms(self, prefix: str, cpu: CpuBounds) -> Iterator[Entry]:
        for name in NAMES:
            if row := self._rows.get(prefix + name):
                split = Split(**row["kiln"]["split"])
                bounds = self._gpu if self._gpu and split.backend == "cuda" else cpu
                # Only the workload "small" sends its tensors through the socket.
                socket_us = split.socket_us if name == "small" else self._host.socket_us
                floor = bounds.nms(workload(name, True), socket_us)
                yield Entry(prefix + name, row["kiln"]["results_in_reply"]["median_us"], floor, split)

    def _live(self, gpu: GpuBounds) -> Iterator[Entry]:
        for case in live_cases.CASES:
            if case.target and (row := self._rows.get(case.name)):
                measured_us = row["kiln"]["timing"]["median_us"] - row["network"]["timing"]["median_us"]
                scores_bytes = case.batch * nms_bytes(workload("serve", True))
                yield Entry(case.name, measured_us, gpu.live(scores_bytes, case.under_mps))

    def _load(self, gpu: GpuBounds) -> Iterator[Entry]:
        serve, small = workload("serve", True), nms_bytes(workload("small", True))
        streaming = {
            f"{small / 1e3:.0f} kB through the socket": 1e6 * small / self._host.socket_bytes_per_second
        }
        for name, terms in (("load-clients", gpu.pcie(nms_bytes(serve))), ("load-pipelined", streaming)):
            if figures := self._rows.get(name, {}).get("figures"):
                yield Entry(f"{name}, for each reply", 1e6 / figures["replies_per_second"], Floor(terms))
        for name in NEIGHBOURED:
            if figures := self._rows.get(name, {}).get("figures"):
                yield Entry(f"{name}, p99", figures["p99_us"], gpu.nms(serve, self._host.socket_us))
        if row := self._rows.get("busy"):
            yield Entry("busy", row["auto"]["median_us"], self._cpu.nms(serve, self._host.socket_us))

    def _losses(self) -> Iterator[Entry]:
        for name, case in loss_cases.CASES.items():
            bounds = self._gpu if case.device == "cuda" else self._cpu_only
            if bounds and case.job == loss_cases.LOSS and (kiln := self._rows.get(name, {}).get("kiln")):
                yield Entry(name, kiln["from_c"]["median_us"], bounds.loss(case), Split(**kiln["split"]))

    def _steps(self) -> Iterator[Entry]:
        for name in drop_in_cases.CASES:
            sides = self._rows.get(name, {}).get("sides", {})
            if sides.keys() >= {drop_in_cases.KILN, drop_in_cases.NO_LOSS}:
                own_us, bare_us = (
                    sides[side]["timing"]["median_us"] for side in (drop_in_cases.KILN, drop_in_cases.NO_LOSS)
                )
                yield Entry(name, own_us, Floor({"the step without its loss": bare_us}))

    def _radon(self) -> Iterator[Entry]:
        for name, case in radon_cases.CASES.items():
            bounds = self._gpu if case.device == "cuda" else self._cpu_only
            for method, found in self._rows.get(name, {}).get("kiln", {}).items():
                if bounds and case.peers and method in radon_cases.PROJECTIONS:
                    yield _method_entry(name, method, found, bounds.radon(case))

    def _convolutions(self) -> Iterator[Entry]:
        for name, case in conv_cases.CASES.items():
            row = self._rows.get(name, {})
            if self._gpu and (rate := row.get("matrix_multiply_adds_per_second")):
                for method, found in row["kiln"].items():
                    yield _method_entry(name, method, found, self._gpu.convolution(case, method, rate))


def _method_entry(name: str, method: str, found: Record, floor: Floor) -> Entry:
    return Entry(f"{name}, {method}", found["timing"]["median_us"], floor, Split(**found["split"]))
