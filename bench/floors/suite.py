"""What this machine can do at best. With this row, the others also get their floors."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from bench.common import markdown
from bench.common.stage import Stage
from bench.common.suite import Suite
from bench.floors.rates import GpuRates, HostRates, probe_gpu, probe_host

ROW = "probes"


class ProbesSuite(Suite):
    ROWS = (ROW,)

    def __init__(self, stage: Stage, rows: Sequence[str]) -> None:
        super().__init__(stage, rows)
        self._host: HostRates | None = None
        self._gpu: GpuRates | None = None

    def time_kiln(self) -> None:
        self._host = probe_host()
        self._gpu = probe_gpu() if self.stage.gpu else None

    def records(self) -> dict[str, Any]:
        return (
            {ROW: {"host": asdict(self._host), "gpu": self._gpu and asdict(self._gpu)}} if self._host else {}
        )

    def markdown(self) -> str:
        figures = (_of_host(self._host) if self._host else {}) | (_of_gpu(self._gpu) if self._gpu else {})
        cells = [{"Probe": name, "Best": figure} for name, figure in figures.items()]
        return f"Probes, which do not involve kilnd.\n\n{markdown.table(cells)}"


def _of_host(host: HostRates) -> dict[str, str]:
    def ends(curve: Sequence[Sequence[float]]) -> str:
        return f"{_bytes(max(rate for _, rate in curve))} in the cache, {_bytes(curve[-1][1])} past it"

    return {
        "A round trip on a Unix socket, polling": f"{host.socket_us:.1f} µs",
        "Streaming through that socket": _bytes(host.socket_bytes_per_second),
        "One thread's reading": ends(host.read),
        "One thread's copying": ends(host.copy),
        "One thread's `f32` multiply-adds": f"{host.multiply_adds_per_second / 1e9:,.0f} G a second",
    }


def _of_gpu(gpu: GpuRates) -> dict[str, str]:
    return {
        "One launch, and polling for its end": f"{gpu.launch_us:.1f} µs",
        "The GPU's switch to another process": f"{gpu.switch_us:.1f} µs",
        "A lattice's least step: a shuffle and a multiply-add": f"{1000 * gpu.lattice_step_us:.1f} ns",
        "PCIe, to the GPU": _bytes(gpu.pcie_bytes_per_second),
        "GPU memory, a copy's reads and writes": _bytes(gpu.device_copy_bytes_per_second),
        "GPU memory, reads": _bytes(gpu.device_read_bytes_per_second),
        "The GPU's shared memory": _bytes(gpu.shared_bytes_per_second),
        "The GPU's `f32` multiply-adds": f"{gpu.device_multiply_adds_per_second / 1e9:,.0f} G a second",
    }


def _bytes(per_second: float) -> str:
    return f"{per_second / 1e9:,.1f} GB/s"
