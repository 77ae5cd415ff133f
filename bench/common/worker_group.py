"""Starts worker processes that use PyTorch, and has them all do the same thing at once."""

import importlib
import multiprocessing
import os
import socket
import struct
import time
from collections.abc import Mapping
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

# A worker's first start may read gigabytes of libraries from a cold disk.
START_PATIENCE_S = 90
PATIENCE_S = 20

# PyTorch's other allocators give memory that has no IPC handle.
ALLOCATOR_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")

# PyTorch takes seconds to import and opens no GPU, so one process imports it, and each worker is its fork.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["torch", "torchaudio", "torchvision"])


class WorkerGroup:
    """Each process runs the Worker of `module`, with that many threads for PyTorch."""

    def __init__(
        self, module: str, size: int, environment: Mapping[str, str] | None = None, threads: int = 1
    ) -> None:
        for name in ALLOCATOR_SETTINGS:
            os.environ.pop(name, None)
        self._processes: list[BaseProcess] = []
        self._pipes: list[Connection] = []
        for _ in range(size):
            self._start_one(module, threads, dict(environment or {}))

    def __enter__(self) -> "WorkerGroup":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def ask(self, count: int, method: str, *arguments: Any, patience_s: float = PATIENCE_S) -> list[Any]:
        """Runs a method of the worker in the first `count` processes."""
        if not self._pipes:
            raise RuntimeError("the workers were stopped after an earlier failure")
        try:
            for pipe in self._pipes[:count]:
                pipe.send((method, arguments))
            deadline = time.monotonic() + patience_s
            replies = [self._receive(pipe, deadline) for pipe in self._pipes[:count]]
        except (OSError, EOFError) as error:
            statuses = [process.exitcode for process in self._processes]
            self.stop(patience_s=0)
            raise RuntimeError(f"a worker died or hung in {method}; exit statuses {statuses}") from error
        for failure, _ in replies:
            if failure:
                raise RuntimeError(f"a worker failed in {method}:\n{failure}")
        return [result for _, result in replies]

    def stop(self, patience_s: float = PATIENCE_S) -> None:
        while self._pipes:
            self._pipes.pop().close()
        deadline = time.monotonic() + patience_s
        while self._processes:
            process = self._processes.pop()
            process.join(max(deadline - time.monotonic(), 0))
            if process.is_alive():
                process.kill()
                process.join(PATIENCE_S)

    def _start_one(self, module: str, threads: int, environment: Mapping[str, str]) -> None:
        ours, theirs = socket.socketpair()
        with ours, Connection(theirs.detach()) as far_end:
            process = FORKS.Process(target=_serve, args=(module, far_end, threads, environment), daemon=True)
            process.start()
            self._processes.append(process)
            # A YOLO head is larger than the socket's buffer, so a send can block, and needs a time-out too.
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", START_PATIENCE_S, 0))
            self._pipes.append(Connection(ours.detach()))

    @staticmethod
    def _receive(pipe: Connection, deadline: float) -> Any:
        if not pipe.poll(max(deadline - time.monotonic(), 0)):
            raise TimeoutError
        return pipe.recv()


def _serve(*arguments: Any) -> None:
    """Imports the worker's module in the child, as the parent times kiln without PyTorch's threads."""
    importlib.import_module("bench.common.worker").serve(*arguments)
