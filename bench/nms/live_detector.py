"""The worker process of a live detector."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import POINTER, byref
from pathlib import Path
from typing import Any

import numpy as np

from bench.common.worker import BaseWorker
from bench.nms.live_head import SETTINGS, head_request
from bench.nms.live_network import Network
from bench.nms.live_times import KILN, NETWORK, Block
from tests.support import libkiln
from tests.support.compare import assert_same
from tests.support.cuda_driver import driver
from tests.support.peer import verdict_on
from tests.support.tensors import Array, Result
from tests.support.torchvision_head_peer import HeadPeer

MIN_FRAMES = 3
TRIAL_FRAMES = 3
IMAGES_PER_CALL = (1, 2, 4, 8)
QUEUED_WHILE_BUSY = 4


class Pipeline:
    """A network of one batch size, and each way to finish its frame."""

    def __init__(self, client: libkiln.Client, head: Array, expected: Result) -> None:
        self.network = Network(head)
        self._expected = expected
        self._peer = HeadPeer(self.network.head, head_request(head))
        self._peer_rows: Any = None

        allocation = driver().allocation_holding(self.network.head.data_ptr())
        client.map_handle(allocation.handle, allocation.device, allocation.base)
        on_gpu = libkiln.tensor_of(head)
        on_gpu.data = self.network.head.data_ptr()
        views = libkiln.yolo_views_of(on_gpu, classes=head.shape[1] - 4, extras=0)
        options = libkiln.nms_options_of(SETTINGS)
        self._found = POINTER(libkiln.Detections)()
        self._call = (
            client.handle,
            byref(views.boxes),
            byref(views.scores),
            byref(options),
            byref(self._found),
        )
        self._library = libkiln.library()

    def network_alone(self) -> tuple[float, float]:
        """Gives a frame's seconds and those of its call to kiln, as each kind of frame does."""
        start = time.perf_counter()
        self.network.launch()
        self.network.finish()
        return time.perf_counter() - start, 0

    def with_kiln(self) -> tuple[float, float]:
        start = time.perf_counter()
        self.network.launch()
        self.network.finish()
        called = time.perf_counter()
        status = self._library.kiln_nms(*self._call)
        end = time.perf_counter()
        libkiln.check(status)
        assert_same(libkiln.copy_detections(self._found.contents, SETTINGS), self._expected)
        self._library.kiln_detections_free(self._found)
        return end - start, end - called

    def with_peer(self, images_per_call: int) -> tuple[float, float]:
        start = time.perf_counter()
        self.network.launch()
        self._peer_rows = self._peer.run(images_per_call)
        return time.perf_counter() - start, 0

    def peer_verdict(self) -> str:
        return verdict_on(self._peer.kept_rows(self._peer_rows), self._expected)


class Worker(BaseWorker):
    def __init__(self, clean_up: ExitStack) -> None:
        super().__init__(clean_up)
        self._pipelines: dict[int, Pipeline] = {}
        self._busy_with: Network | None = None

    def set_up(self, socket_path: Path, heads: list[tuple[Array, Result]]) -> None:
        client = self.clean_up.enter_context(libkiln.Client(socket_path))
        self._pipelines = {len(head): Pipeline(client, head, expected) for head, expected in heads}

    def fastest_grouping(self, batch: int) -> int:
        """The images for one call of torchvision's: its time grows with the square of their candidates."""

        def trial(images: int) -> float:
            return min(self._pipelines[batch].with_peer(images)[0] for _ in range(TRIAL_FRAMES))

        return min((images for images in IMAGES_PER_CALL if images <= batch), key=trial)

    def run_block(self, batch: int, mode: str, images_per_call: int, seconds: float) -> Block:
        pipeline = self._pipelines[batch]
        own_modes: dict[str, Callable[[], tuple[float, float]]] = {
            NETWORK: pipeline.network_alone,
            KILN: pipeline.with_kiln,
        }
        frame = own_modes.get(mode, lambda: pipeline.with_peer(images_per_call))
        stop_at = time.perf_counter() + seconds
        times: list[tuple[float, float]] = []
        while time.perf_counter() < stop_at or len(times) < MIN_FRAMES:
            times.append(frame())
        # The first frame wakes everything up, and the last may have had the GPU to itself.
        frames_us, calls_us = (np.array(times[1:-1]).T * 1e6).tolist()
        return Block(frames_us, calls_us)

    def peer_verdict(self, batch: int) -> str:
        return self._pipelines[batch].peer_verdict()

    def keep_gpu_busy(self, head: Array) -> None:
        """Runs the network from now on, whenever no request is waiting."""
        self._busy_with = Network(head)

    def is_busy(self) -> bool:
        return self._busy_with is not None

    def idle_step(self) -> bool:
        if self._busy_with:
            for _ in range(QUEUED_WHILE_BUSY):
                self._busy_with.launch()
            self._busy_with.finish()
        return self.is_busy()
