"""A daemon and a worker. Each is started when it is needed, and again after it has failed."""

from collections.abc import Mapping, Sequence
from typing import Any

from bench.common.stage import CPU_ONLY_THREADS
from bench.common.worker_group import START_PATIENCE_S, WorkerGroup
from tests.support.daemon import Daemon
from tests.support.settings import PATIENCE_S


class Session:
    def __init__(
        self,
        daemon_arguments: Sequence[str],
        worker: str,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """`worker` names the module of the Worker. Both processes get `environment`."""
        self._worker, self._environment = worker, environment
        self._arguments = daemon_arguments
        self._daemon: Daemon | None = None
        self._workers: WorkerGroup | None = None

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_worker()
        if self._daemon:
            self._daemon.stop()

    @property
    def daemon(self) -> Daemon:
        self._daemon = self._daemon or Daemon(*self._arguments, environment=self._environment)
        return self._daemon

    def ask(self, method: str, *arguments: Any) -> Any:
        """Runs a method of the module's Worker."""
        self._workers = self._workers or self._start_worker()
        try:
            self._workers.ask(1, "check_device", patience_s=START_PATIENCE_S)
        except RuntimeError:
            self._stop_worker()
            self._workers = self._start_worker()
            self._workers.ask(1, "check_device", patience_s=START_PATIENCE_S)
        return self._workers.ask(1, method, *arguments, patience_s=PATIENCE_S)[0]

    def ask_with_daemon(self, method: str, *arguments: Any) -> Any:
        """For a method that takes the socket's path first."""
        daemon = self.daemon
        try:
            return self.ask(method, daemon.path, *arguments)
        except RuntimeError as error:
            daemon.kill()
            self._daemon = None
            raise RuntimeError(f"{error}\nThe daemon's log:\n{daemon.log}") from None

    def _start_worker(self) -> WorkerGroup:
        return WorkerGroup(self._worker, 1, self._environment, CPU_ONLY_THREADS)

    def _stop_worker(self) -> None:
        if self._workers:
            self._workers.stop()
            self._workers = None
