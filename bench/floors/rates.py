"""The machine's best times and rates, from which the floors are made."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from bench.floors import host_probes
from tests.support.settings import BUILD, PATIENCE_S

STREAMED_BYTES = 4 << 20

# A curve pairs each size with the bytes a second at which one thread gets through a buffer of that size.
Curve = Sequence[Sequence[float]]


@dataclass(frozen=True)
class HostRates:
    cores: int
    socket_us: float
    socket_bytes_per_second: float
    multiply_adds_per_second: float  # of one thread
    read: Curve
    copy: Curve


@dataclass(frozen=True)
class GpuRates:
    """As gpu_probe.cu names them."""

    launch_us: float
    switch_us: float
    lattice_step_us: float
    pcie_bytes_per_second: float
    device_copy_bytes_per_second: float  # read and written together
    device_read_bytes_per_second: float
    device_cache_bytes: float
    device_multiply_adds_per_second: float
    shared_bytes_per_second: float


def probe_host() -> HostRates:
    return HostRates(
        len(os.sched_getaffinity(0)),
        host_probes.socket_us(),
        1e6 * STREAMED_BYTES / host_probes.socket_us(STREAMED_BYTES),
        host_probes.multiply_adds_per_second(),
        host_probes.memory_rates("read"),
        host_probes.memory_rates("copy"),
    )


def probe_gpu() -> GpuRates:
    program = BUILD / "bin" / "kiln_gpu_probe"
    printed = subprocess.run(
        [program], stdout=subprocess.PIPE, text=True, timeout=PATIENCE_S, check=True
    ).stdout
    return GpuRates(**{name: float(value) for name, value in map(str.split, printed.splitlines())})


def best_rate(curve: Curve, size: float) -> float:
    """A size between two that were probed gets the better rate, so that no floor is too high."""
    return max(rate for probed, rate in curve if 2 * probed > min(size, curve[-1][0]))
