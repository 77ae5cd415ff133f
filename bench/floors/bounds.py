"""The least time that each kind of job can take. Work that might be done at once, or skipped, is left out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from bench.conv.cases import ConvCase
from bench.floors.rates import Curve, GpuRates, HostRates, best_rate
from bench.losses import cases as loss_cases
from bench.radon.cases import RadonCase
from tests.support.tensors import DTYPES, Request

Terms = Mapping[str, float]

# The share of the image that rays cover is sampled at this many angles, and pixels along each side.
COVER_GRID = 64


@dataclass(frozen=True)
class Floor:
    """In microseconds. The `overlapping` terms can hide each other, so only the largest counts."""

    serial: Terms
    overlapping: Terms = field(default_factory=dict)
    transfer_us: float = 0  # the part of the terms that is spent on PCIe

    @property
    def terms(self) -> Terms:
        largest = sorted(self.overlapping.items(), key=lambda term: term[1])[-1:]
        return {**self.serial, **dict(largest)}

    @property
    def total_us(self) -> float:
        return sum(self.terms.values())


@dataclass(frozen=True)
class CpuBounds:
    host: HostRates
    threads: int

    def nms(self, request: Request, socket_us: float) -> Floor:
        return Floor({"socket": socket_us}, self._memory("reading", self.host.read, nms_bytes(request)))

    def loss(self, case: loss_cases.Case) -> Floor:
        shape = case.shape
        states = 2 * shape.labels + 1 if shape.method == "ctc_loss" else shape.labels + 1
        # Alpha and beta each take a multiply-add at every state that a path can reach.
        frames = shape.frames - shape.labels if shape.method == "ctc_loss" else shape.frames
        sweeps = self._arithmetic(2 * shape.batch * frames * states)
        return self._served(self._memory("copying", self.host.copy, case.logits_bytes) | sweeps)

    def radon(self, case: RadonCase) -> Floor:
        return self._served(self._arithmetic(2 * radon_samples(case)))

    def _served(self, work: Terms) -> Floor:
        return Floor({"socket": self.host.socket_us}, work)

    def _memory(self, verb: str, curve: Curve, size: int) -> dict[str, float]:
        share = size / self.threads
        return {f"{verb} {_megabytes(size)}": 1e6 * share / best_rate(curve, share)}

    def _arithmetic(self, count: float) -> dict[str, float]:
        return _multiply_adds(count, self.threads * self.host.multiply_adds_per_second)


@dataclass(frozen=True)
class GpuBounds:
    host: HostRates
    gpu: GpuRates

    def nms(self, request: Request, socket_us: float) -> Floor:
        pcie = self.pcie(nms_bytes(request))
        return Floor({"socket": socket_us, "launch": self.gpu.launch_us}, pcie, sum(pcie.values()))

    def live(self, scores_bytes: int, under_mps: bool) -> Floor:
        switches = {} if under_mps else {"two switches": 2 * self.gpu.switch_us}
        return Floor(self._overhead() | switches, self._memory(scores_bytes))

    def loss(self, case: loss_cases.Case) -> Floor:
        """One read and one write: RNN-T's second read is needed only where the gradient is not 0."""
        shape = case.shape
        steps = shape.frames + (shape.labels if shape.method == "rnnt_loss" else 0)
        work = {f"{steps:,} dependent steps": steps * self.gpu.lattice_step_us}
        pcie = self.pcie(case.logits_bytes) if case.from_host else {}
        return Floor(
            self._overhead(), work | (pcie or self._memory(2 * case.logits_bytes)), sum(pcie.values())
        )

    def radon(self, case: RadonCase) -> Floor:
        """A sample weighs two values, and may share one of them with its neighbour."""
        samples, value_bytes = radon_samples(case), DTYPES[case.dtype].itemsize
        loads = {
            f"{samples / 1e9:.1f} G loads from the cache": 1e6
            * samples
            * value_bytes
            / self.gpu.shared_bytes_per_second
        }
        # A GPU instruction works on two f16 values at once.
        rate = self.gpu.device_multiply_adds_per_second * 4 / value_bytes
        return Floor(self._overhead(), loads | _multiply_adds(2 * samples, rate))

    def convolution(self, case: ConvCase, method: str, matrix_rate: float) -> Floor:
        """Of the direct products, at the better of the probe's rate and a large matrix product's."""
        side = (case.size + 2 * (case.kernel // 2) - case.kernel) // case.stride + 1
        x, y = case.batch * case.channels * case.size**2, case.batch * case.filters * side**2
        backward = method == "conv2d_backward"
        products = y * case.channels * case.kernel**2 * (2 if backward else 1)
        rate = max(self.gpu.device_multiply_adds_per_second, matrix_rate)
        moved = (y + (2 * x if backward else x)) * DTYPES[case.dtype].itemsize
        return Floor(self._overhead(), _multiply_adds(products, rate) | self._memory(moved))

    def pcie(self, size: int) -> dict[str, float]:
        return {f"{_megabytes(size)} over PCIe": 1e6 * size / self.gpu.pcie_bytes_per_second}

    def _overhead(self) -> dict[str, float]:
        return {"socket": self.host.socket_us, "launch": self.gpu.launch_us}

    def _memory(self, size: int) -> dict[str, float]:
        """The last call may have left the cache full of the same bytes."""
        uncached = size - self.gpu.device_cache_bytes
        rate = max(self.gpu.device_copy_bytes_per_second, self.gpu.device_read_bytes_per_second)
        return {f"{_megabytes(uncached)} past the cache": 1e6 * uncached / rate} if uncached > 0 else {}


def nms_bytes(request: Request) -> int:
    """Every score has to be read, and every box only where nothing rules any out."""
    spared = request.keys() & {"score_threshold", "max_total", "max_per_class"}
    return int(request["scores"].nbytes + (0 if spared else request["boxes"].nbytes))


def radon_samples(case: RadonCase) -> float:
    """Those of a parallel beam that fall inside the image."""
    angles = np.linspace(0, math.pi, COVER_GRID, endpoint=False)[:, None, None]
    places = (np.arange(COVER_GRID) + 0.5) / COVER_GRID - 0.5
    cos, sin = np.cos(angles), np.sin(angles)
    seen = np.abs(places * cos + places[:, None] * sin) < 0.5
    return float(case.batch * case.size**3 * np.mean(seen * np.maximum(np.abs(cos), np.abs(sin))))


def _multiply_adds(count: float, per_second: float) -> dict[str, float]:
    return {f"{count / 1e9:.3g} G multiply-adds": 1e6 * count / per_second}


def _megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e5 else f"{size / 1e3:.0f} kB"
