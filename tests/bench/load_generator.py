"""Loads a daemon through `kiln bench`, and holds its answer to the reference."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.support.compare import assert_same
from tests.support.daemon import Daemon
from tests.support.settings import BUILD, PATIENCE_S
from tests.support.workloads import answer, workload

WARM_UP_SHARE = 0.25
DURATION_S = 1.0


@dataclass(frozen=True)
class Load:
    replies: int
    replies_per_second: float
    p50_us: float
    p99_us: float
    max_us: float


def run_load(
    daemon: Daemon,
    name: str,
    clients: int = 1,
    depth: int = 1,
    meanwhile: Callable[[], None] | None = None,
    seconds: float = DURATION_S,
) -> Load:
    """`meanwhile` is called over and over while the load lasts. Raises unless every reply is right."""
    expected = answer(name, True)
    with tempfile.TemporaryDirectory(prefix="kiln-") as folder:
        options = {
            "socket": daemon.path,
            "clients": clients,
            "depth": depth,
            "warm-up": WARM_UP_SHARE * seconds,
            "duration": seconds,
            "transport": "inline" if name == "small" else "region",
            "save": Path(folder, "answer"),
        }
        command = [str(BUILD / "bin" / "kiln"), "bench", "--json", *_request_words(name, Path(folder))]
        figures = json.loads(
            _run(command + [f"--{key}={value}" for key, value in options.items()], meanwhile)
        )
        assert_same({path.stem: np.load(path) for path in Path(folder, "answer").glob("*.npy")}, expected)
    latency = figures["latency_us"]
    return Load(
        figures["replies"], figures["replies_per_second"], latency["p50"], latency["p99"], latency["max"]
    )


def _request_words(name: str, folder: Path) -> list[str]:
    settings = dict(workload(name, True))
    paths = [folder / "boxes.npy", folder / "scores.npy"]
    for path in paths:
        np.save(path, settings.pop(path.stem))
    return [*map(str, paths), *(f"--{parameter}={value}" for parameter, value in settings.items())]


def _run(command: list[str], meanwhile: Callable[[], None] | None) -> str:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            while meanwhile and process.poll() is None:
                meanwhile()
            output, complaint = process.communicate(timeout=PATIENCE_S)
        finally:
            process.kill()
    if process.returncode != 0:
        raise RuntimeError(f"kiln bench exited with {process.returncode}: {complaint.strip()}")
    return output
