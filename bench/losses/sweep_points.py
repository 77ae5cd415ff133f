"""Runs one loss point of the sweep. The last item is held to float64, and every loss to the first answer."""

import functools
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np

from bench.common.call_trips import time_trips, trip_of
from bench.common.sweep_findings import CPU, CUDA, RESIDENT, Finding, Point
from bench.common.sweep_runs import Runner
from bench.common.timing import Sampler
from tests.support import libkiln
from tests.support.arena import Arena
from tests.support.cuda_driver import driver
from tests.support.loss_calls import Call
from tests.support.loss_compare import TOLERANCE, assert_right
from tests.support.loss_workloads import items_of
from tests.support.tensors import Array, address

# This is more than any point's logits and gradient take.
MIRROR_BYTES = 256 << 20


class LossPoints:
    def __init__(self, runner: Runner, clean_up: ExitStack) -> None:
        self._runner, self._clean_up = runner, clean_up

    def run(self, method: str, point: Point) -> Finding:
        arena = self._runner.arena()
        placed = arena.place(point.request)
        grad = arena.empty(placed["logits"].shape, placed["logits"].dtype)
        last_item = Call(method, items_of(point.request, [-1]))
        expected, losses = last_item.expected(), []

        def start(backend: str | None, mirror: _Mirror | None = None) -> tuple[float, Sampler]:
            describe: Callable[[Array], libkiln.Tensor] = mirror.describe if mirror else libkiln.tensor_of
            arguments: dict[str, libkiln.Tensor | str] = {name: describe(placed[name]) for name in placed}
            arguments |= {"backend": backend} if backend else {}
            trip = trip_of(
                self._runner.client, method, arguments, {"grad": describe(grad)}, "loss", len(grad)
            )

            def sample(count: int) -> list[float]:
                times, (replies,) = time_trips([trip], count)
                losses.append(replies[-1])
                np.testing.assert_allclose(replies, np.broadcast_to(losses[0], replies.shape), 2 * TOLERANCE)
                return times

            grad[-1] = np.nan
            if mirror:
                mirror.upload(grad)
            (first_us,) = sample(1)
            if mirror:
                mirror.download(grad[-1])
            assert_right({"loss": losses[-1][-1:], "grad": grad[-1:]}, last_item, expected)
            return first_us, sample

        # The router takes a loss by its shape, and has nothing to learn.
        runs = self._runner.run_each_route(start, adapts=False)
        if CUDA in runs:
            runs[RESIDENT] = self._runner.run(functools.partial(start, mirror=self._mirror), CUDA)
        if CPU in runs:
            runs[CPU].working_bytes = self._runner.cpu_bytes(method, point.request, {"grad": grad})
        return Finding(point.label, point.size, runs, checked_by="reference, last item")

    @functools.cached_property
    def _mirror(self) -> "_Mirror":
        return _Mirror(self._runner.client, self._runner.arena(), self._clean_up)


class _Mirror:
    """GPU memory that is laid out as the start of a host region is."""

    def __init__(self, client: libkiln.Client, host: Arena, clean_up: ExitStack) -> None:
        self._host, self._base = host.memory, driver().allocate(MIRROR_BYTES)
        clean_up.callback(driver().free, self._base)
        allocation = driver().allocation_holding(self._base)
        region = client.map_handle(allocation.handle, allocation.device, allocation.base)
        clean_up.callback(libkiln.library().kiln_region_unmap, region, -1)

    def describe(self, array: Array) -> libkiln.Tensor:
        tensor = libkiln.tensor_of(array)
        tensor.data = self._base + self._offset(array)
        return tensor

    def upload(self, last: Array) -> None:
        """Everything up to the end of that array."""
        driver().write(self._base, self._host[: self._offset(last) + last.nbytes])

    def download(self, array: Array) -> None:
        driver().read(self._base + self._offset(array), array)

    def _offset(self, array: Array) -> int:
        return address(array) - address(self._host)
