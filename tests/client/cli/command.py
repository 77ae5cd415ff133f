"""Runs the real kiln command, in a folder of its own."""

import itertools
import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tests.support.settings import BUILD, PATIENCE_S
from tests.support.tensors import Request, Result

COMMAND = BUILD / "bin" / "kiln"

# By default a sanitizer's report exits with 1, as a proper failure does.
SANITIZER_EXIT = {f"{name}_OPTIONS": "exitcode=66" for name in ("ASAN", "UBSAN")}


class Kiln:
    """An argument that is an array, or bytes, is passed as a file that holds it."""

    def __init__(self, folder: Path, socket: Path) -> None:
        self.folder = folder
        self.environment = os.environ | SANITIZER_EXIT | {"KILN_SOCKET": str(socket)}
        self._numbers = itertools.count()

    def file(self, contents: Any) -> str:
        path = self.folder / f"input{next(self._numbers)}.npy"
        if isinstance(contents, bytes):
            path.write_bytes(contents)
        else:
            np.save(path, contents)
        return path.name

    @contextmanager
    def start(self, *arguments: Any, **streams: Any) -> Iterator[subprocess.Popen[bytes]]:
        words = [self.file(word) if isinstance(word, np.ndarray | bytes) else str(word) for word in arguments]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        with subprocess.Popen([COMMAND, *words], cwd=self.folder, env=self.environment, **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *arguments: Any, status: int = 0, feed: bytes = b"", **streams: Any) -> tuple[str, str]:
        with self.start(*arguments, **streams) as process:
            output, complaint = process.communicate(feed, PATIENCE_S)
        assert process.returncode == status, complaint
        return (output or b"").decode(), (complaint or b"").decode()

    def json(self, *arguments: Any, feed: bytes = b"") -> Any:
        return json.loads(self.run(*arguments, "--json", feed=feed)[0], parse_constant=_refuse_constant)

    def refusal(self, *arguments: Any, status: int = 1) -> str:
        output, complaint = self.run(*arguments, status=status)
        assert output == ""
        return complaint

    def saved(self, folder: str) -> Result:
        return {path.stem: np.load(path) for path in (self.folder / folder).glob("*.npy")}


def nms_words(request: Request) -> list[Any]:
    words = [request["boxes"], request["scores"]]
    for name, value in request.items():
        if name == "score_threshold":
            words += ["--class-thresholds" if isinstance(value, np.ndarray) else "--score", value]
        elif name not in ("boxes", "scores"):
            option = "--iou" if name == "iou_threshold" else "--" + name.replace("_", "-")
            words += [option] if value is True else [option, value]
    return words


def result_of(printed: dict[str, Any]) -> Result:
    return {
        name: np.array(values, np.float32 if name in ("scores", "boxes") else np.int32)
        for name, values in printed.items()
    }


def _refuse_constant(name: str) -> None:
    raise AssertionError(f"{name} is not JSON")
