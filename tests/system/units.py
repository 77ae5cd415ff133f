"""Reads installed unit files."""

import shlex
from pathlib import Path


def unit_folder(prefix: Path) -> Path:
    return prefix / "lib/systemd/system"


def values(unit: Path, key: str) -> list[str]:
    return [line.partition("=")[2] for line in unit.read_text().splitlines() if line.startswith(f"{key}=")]


def start_command(unit: Path, configuration: Path, instance: str = "") -> list[str]:
    """ExecStart as systemd would expand it, but with a file of the test's in place of the host's."""
    (line,) = values(unit, "ExecStart")
    words = shlex.split(line.replace("%i", instance))
    words.remove("$KILND_OPTIONS")
    words[words.index("/etc/kiln/kilnd.conf")] = str(configuration)
    return words
