"""One daemon for each backend, shared by tests because a GPU's takes a second to start."""

from contextlib import ExitStack

from tests.support.daemon import Daemon, DaemonRefused


class DaemonPool:
    def __init__(self) -> None:
        self._daemons: dict[str, Daemon] = {}
        self._refusals: dict[str, DaemonRefused] = {}

    def get(self, backend: str) -> Daemon:
        if backend in self._refusals:
            raise self._refusals[backend].with_traceback(None)
        if backend not in self._daemons:
            try:
                self._daemons[backend] = Daemon("--backend", backend)
            except DaemonRefused as refusal:
                self._refusals[backend] = refusal
                raise
        return self._daemons[backend]

    def check(self, backend: str) -> None:
        """Raises if the daemon has died or hangs, and leaves the next test a new one."""
        daemon = self._daemons[backend]
        try:
            with daemon.connect() as connection:
                connection.call("info").unwrap()
        except OSError:
            del self._daemons[backend]
            daemon.stop()
            raise

    def close(self) -> None:
        with ExitStack() as stack:
            for daemon in self._daemons.values():
                stack.callback(daemon.stop)
