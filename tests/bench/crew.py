"""Starts worker processes that use PyTorch, and has them all do the same thing at once."""

import os
import socket
import struct
import subprocess
import sys
import time
import traceback
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any

from tests.support.settings import ROOT

# A first start may read gigabytes of libraries from a cold disk.
START_PATIENCE_S = 90
PATIENCE_S = 20

# PyTorch's other allocators give memory that has no IPC handle.
ALLOCATOR_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


class Crew:
    """Returns at once; the processes load their libraries side by side. Each runs `module`."""

    def __init__(self, module: str, size: int, environment: Mapping[str, str] | None = None) -> None:
        inherited = {name: value for name, value in os.environ.items() if name not in ALLOCATOR_SETTINGS}
        self._environment = inherited | {"OMP_NUM_THREADS": "1"} | dict(environment or {})
        self._processes: list[subprocess.Popen[bytes]] = []
        self._pipes: list[Connection] = []
        for _ in range(size):
            self._start_one(module)

    def __enter__(self) -> "Crew":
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
            statuses = [process.poll() for process in self._processes]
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
            try:
                process.wait(max(deadline - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait(PATIENCE_S)

    def _start_one(self, module: str) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [sys.executable, "-m", module, str(theirs.fileno())]
            self._processes.append(
                subprocess.Popen(
                    command,
                    cwd=ROOT,
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                )
            )
            # A head is larger than the socket's buffer, so sending one waits for the process too.
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", START_PATIENCE_S, 0))
            self._pipes.append(Connection(ours.detach()))

    @staticmethod
    def _receive(pipe: Connection, deadline: float) -> Any:
        if not pipe.poll(max(deadline - time.monotonic(), 0)):
            raise TimeoutError
        return pipe.recv()


def answer_one(parent: Connection, worker: object) -> None:
    """The other end of Crew.ask."""
    method, arguments = parent.recv()
    try:
        parent.send((None, getattr(worker, method)(*arguments)))
    except Exception:
        parent.send((traceback.format_exc(), None))
