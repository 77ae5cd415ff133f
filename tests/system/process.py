"""A server that a test starts, and that never outlives it."""

import os
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.support.settings import PATIENCE_S
from tests.support.waiting import eventually


def listens(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


class Process:
    def __init__(
        self,
        *command: str | Path,
        environment: Mapping[str, str] | None = None,
        descriptors: Sequence[int] = (),
    ) -> None:
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115 (closed on exit)
        self.child = subprocess.Popen(
            command,
            env=os.environ | dict(environment or {}),
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            pass_fds=descriptors,
        )

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        print(self.log)  # pytest shows it if the test failed
        self._log.close()

    @property
    def log(self) -> str:
        return Path(self._log.name).read_text(errors="replace")

    def wait_for_socket(self, path: Path) -> None:
        if not eventually(lambda: self.child.poll() is not None or listens(path)) or not listens(path):
            raise AssertionError(f"nothing listens on {path}:\n{self.log}")

    def wait_for_log(self, text: str) -> None:
        if not eventually(lambda: self.child.poll() is not None or text in self.log) or text not in self.log:
            raise AssertionError(f"{text!r} was not logged:\n{self.log}")

    def stop(self) -> int:
        self.child.terminate()
        return self.child.wait(PATIENCE_S)

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()
