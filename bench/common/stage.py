"""The daemon under measurement, and the terms of the comparison."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.daemon import Daemon

CPU_ONLY_THREADS = 2
CPU_ONLY_ARGUMENTS = ("--backend", "cpu", "--threads", str(CPU_ONLY_THREADS))


@dataclass(frozen=True)
class Stage:
    daemon: Daemon
    arguments: Sequence[str]
    version: str
    gpu: bool
    with_peers: bool = True
    outside_peers: Sequence[str] = ()  # see outside_peers.py
    seed: int = 0  # of the drawn shapes

    @property
    def peer_threads(self) -> int | None:
        return None if self.gpu else CPU_ONLY_THREADS


@contextmanager
def open_stage(arguments: Sequence[str], with_peers: bool = True) -> Iterator[Stage]:
    """Only the daemon knows whether it has a GPU. One without is started again, with fewer threads."""
    with Daemon(*arguments) as daemon:
        with daemon.connect() as connection:
            info = connection.call("info").unwrap()
        stage = Stage(daemon, arguments, info["version"], "cuda" in info["backends"], with_peers)
        if stage.gpu or any(argument.startswith("--threads") for argument in arguments):
            yield stage
            return
    with open_stage([*arguments, "--threads", str(CPU_ONLY_THREADS)], with_peers) as stage:
        yield stage
