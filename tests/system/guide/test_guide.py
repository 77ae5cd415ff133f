"""The operator of docs/internals/adding-an-operator.md gives what that page says, on both backends."""

import json

import pytest

from tests.support.daemon import Daemon
from tests.support.settings import BUILD
from tests.system.tools import run


@pytest.mark.parametrize("backend", ["cpu", "cuda"], ids=["host", "emulator"])
def test_it_finds_the_areas(backend):
    program = BUILD / "bin/kilnd_guide"
    if not program.exists():
        pytest.skip("this build has no emulator")
    with Daemon(command=[str(program)]) as daemon:
        arguments = ["box_area", "boxes=[[0, 0, 2, 3], [1, 1, 5.5, 3]]", f"backend={backend}", "--json"]
        printed = run(BUILD / "bin/kiln", "call", "--socket", daemon.path, *arguments)
    [result] = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    assert result["areas"] == [6.0, 9.0]
