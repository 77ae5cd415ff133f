"""Asks the real kilnd what it makes of its flags and its file."""

import os
import re
import subprocess
from pathlib import Path

from tests.support.settings import DAEMON, PATIENCE_S

SHOWN = re.compile(r"^([a-z-]+) = (.*?) +# (default|flag|line \d+)$", re.MULTILINE)


class Checker:
    """Works in `folder`, where the file is kilnd.conf and the default socket is default.sock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.file = folder / "kilnd.conf"

    def run(self, *flags: str, file: str | bytes | None = None) -> subprocess.CompletedProcess[str]:
        if file is not None:
            self.file.write_bytes(file.encode() if isinstance(file, str) else file)
            flags = (*flags, "--config", self.file.name)
        return subprocess.run(
            [str(DAEMON), "--check-config", *flags],
            cwd=self.folder,
            env=os.environ | {"KILN_SOCKET": f"{self.folder}/default.sock"},
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
            check=False,
        )

    def shown(self, *flags: str, file: str | bytes | None = None) -> dict[str, tuple[str, str]]:
        """Each setting's value and source."""
        checked = self.run(*flags, file=file)
        assert (checked.returncode, checked.stderr) == (0, "")
        return {name: (value, source) for name, value, source in SHOWN.findall(checked.stdout)}

    def values(self, *flags: str, file: str | bytes | None = None) -> dict[str, str]:
        return {name: value for name, (value, _) in self.shown(*flags, file=file).items()}

    def refusal(self, *flags: str, file: str | bytes | None = None) -> str:
        checked = self.run(*flags, file=file)
        assert (checked.returncode, checked.stdout, checked.stderr.count("\n")) == (2, "", 1), checked.stderr
        return checked.stderr.removeprefix("kilnd: ").rstrip()
