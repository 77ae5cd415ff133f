"""Reads the daemon's metrics, by its method or over HTTP."""

import http.client
import re
import shutil
import socket
import subprocess
from contextlib import closing

import pytest

from tests.support.settings import PATIENCE_S, REQUIRE_TOOLS
from tests.support.wire import Connection

LOOPBACK = "127.0.0.1"
SAMPLE = re.compile(r"(\w+)(?:\{(.*)\})? (\S+)")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Metrics:
    def __init__(self, text: str) -> None:
        self.text = text
        self.samples: list[tuple[str, dict[str, str], float]] = []
        for line in text.splitlines():
            if not line.startswith("#"):
                sample = SAMPLE.fullmatch(line)
                assert sample, f"not a sample: {line!r}"
                self.samples.append((sample[1], dict(LABEL.findall(sample[2] or "")), float(sample[3])))

    def total(self, name: str, **labels: str) -> float:
        """Of the series that have these labels."""
        assert f"# TYPE {re.sub('_(bucket|sum|count)$', '', name)} " in self.text, f"no metric {name}"
        return sum(
            value for each, has, value in self.samples if each == name and labels.items() <= has.items()
        )


def metrics_of(connection: Connection) -> Metrics:
    return Metrics(connection.call("metrics").unwrap()["text"])


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def fetch(port: int, path: str = "/metrics", method: str = "GET") -> tuple[http.client.HTTPResponse, str]:
    with closing(http.client.HTTPConnection(LOOPBACK, port, timeout=PATIENCE_S)) as client:
        client.request(method, path)
        response = client.getresponse()
        return response, response.read().decode()


def assert_promtool_accepts(text: str) -> None:
    if not shutil.which("promtool"):
        (pytest.fail if REQUIRE_TOOLS else pytest.skip)(
            "promtool, of the package prometheus, is not installed"
        )
    checked = subprocess.run(
        ["promtool", "check", "metrics"],
        input=text,
        capture_output=True,
        text=True,
        timeout=PATIENCE_S,
        check=False,
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
