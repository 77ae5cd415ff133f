"""A private instance of NVIDIA's Multi-Process Service. Only processes given its environment join it."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

CONTROL = "nvidia-cuda-mps-control"

# Where container runtimes mount the driver's programs.
DRIVER_PROGRAMS = "/usr/local/nvidia/bin"

PATIENCE_S = 15
GRACE_S = 5


def find_control() -> str | None:
    return shutil.which(CONTROL) or shutil.which(CONTROL, path=DRIVER_PROGRAMS)


class Mps:
    def __init__(self, control: str, folder: Path) -> None:
        self._control = control
        self._pipes, self._logs = folder / "pipes", folder / "logs"
        self._pipes.mkdir()
        self._logs.mkdir()
        self.environment = {
            "CUDA_MPS_PIPE_DIRECTORY": str(self._pipes),
            "CUDA_MPS_LOG_DIRECTORY": str(self._logs),
            "PATH": os.pathsep.join([str(Path(control).parent), os.environ.get("PATH", os.defpath)]),
        }

    def start(self) -> None:
        self._run(["-d"], "")

    def check_in_use(self) -> None:
        """A process that cannot reach the service runs without it, and says nothing."""
        if not any(word.isdigit() for word in self._run([], "get_server_list\n").split()):
            raise RuntimeError(f"no process has joined MPS:\n{self.log()}")

    def stop(self) -> None:
        try:
            self._run([], f"quit -t {GRACE_S}\n")
        except (RuntimeError, subprocess.TimeoutExpired):
            with suppress(OSError, ValueError):
                os.kill(int((self._pipes / f"{CONTROL}.pid").read_text()), signal.SIGTERM)

    def log(self) -> str:
        return "".join(path.read_text(errors="replace")[-1000:] for path in sorted(self._logs.iterdir()))

    def _run(self, options: list[str], commands: str) -> str:
        # The output goes to a file, since the service would inherit a pipe and keep it open.
        with tempfile.TemporaryFile("w+") as output:
            status = subprocess.run(
                [self._control, *options],
                input=commands,
                text=True,
                stdout=output,
                stderr=output,
                env=os.environ | self.environment,
                timeout=PATIENCE_S,
                check=False,
            ).returncode
            output.seek(0)
            printed = output.read()
        if status != 0:
            raise RuntimeError(f"{CONTROL} exited with {status}: {printed}\n{self.log()}")
        return printed


@contextmanager
def private_mps(control: str) -> Iterator[Mps]:
    with tempfile.TemporaryDirectory(prefix="kiln-mps-", ignore_cleanup_errors=True) as folder:
        service = Mps(control, Path(folder))
        try:
            service.start()
            yield service
        finally:
            service.stop()
