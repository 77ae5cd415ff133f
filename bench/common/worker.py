"""One process of a WorkerGroup, which runs the methods of its Worker until the group hangs up."""

import importlib
import os
import traceback
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection

import torch


class BaseWorker:
    def __init__(self, clean_up: ExitStack) -> None:
        self.clean_up = clean_up

    def check_device(self) -> None:
        """Raises after a GPU fault, which lasts as long as the process."""
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

    def idle_step(self) -> bool:
        """The worker calls this between requests, for as long as it gives True."""
        return False


def serve(module: str, parent: Connection, threads: int, environment: Mapping[str, str]) -> None:
    os.environ.update(environment)
    torch.set_num_threads(threads)
    with ExitStack() as clean_up, suppress(EOFError, ConnectionError):
        worker = importlib.import_module(module).Worker(clean_up)
        while True:
            while not parent.poll() and worker.idle_step():
                pass
            method, arguments = parent.recv()
            try:
                parent.send((None, getattr(worker, method)(*arguments)))
            except Exception:
                parent.send((traceback.format_exc(), None))
