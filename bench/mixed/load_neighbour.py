"""A client that maps and unmaps a large region, over and over."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tests.support.arena import Arena
from tests.support.compare import assert_same
from tests.support.daemon import Daemon
from tests.support.memfd import map_bytes, memfd
from tests.support.tensors import DTYPE_NAMES, Array
from tests.support.wire import Connection
from tests.support.workloads import answer, workload

REGION_BYTES = 1 << 30


class Neighbour:
    """With `gpu_reads`, it runs `serve` on the GPU from each mapping, which makes the daemon pin it."""

    def __init__(self, connection: Connection, descriptor: int, gpu_reads: bool) -> None:
        self.rounds = 0
        self._connection = connection
        self._descriptor = descriptor
        self._gpu_reads = gpu_reads
        self._arena = Arena(map_bytes(descriptor, REGION_BYTES))
        self._request = self._arena.place(workload("serve", True)) | {"backend": "cuda"}

    def go_round(self) -> None:
        mapped = self._connection.call("region.map", {"size": REGION_BYTES}, [self._descriptor]).unwrap()
        if self._gpu_reads:
            request = {
                name: self._describe(value, mapped["region"]) if isinstance(value, np.ndarray) else value
                for name, value in self._request.items()
            }
            assert_same(self._connection.nms(request), answer("serve", True))
        self._connection.call("region.unmap", {"region": mapped["region"]}).unwrap()
        self.rounds += 1

    def _describe(self, tensor: Array, region: int) -> dict[str, Any]:
        offset = self._arena.offset_of(tensor)
        return {"dtype": DTYPE_NAMES[tensor.dtype], "shape": tensor.shape, "region": region, "offset": offset}


@contextmanager
def open_neighbour(daemon: Daemon, gpu_reads: bool) -> Iterator[Neighbour]:
    with daemon.connect() as connection, memfd(REGION_BYTES) as descriptor:
        yield Neighbour(connection, descriptor, gpu_reads)
