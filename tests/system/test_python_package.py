"""pip installs the Python client from a wheel and from a git URL, and it then works outside the checkout."""

import sys
from pathlib import Path

import pytest

from tests.support.settings import DAEMON, ROOT
from tests.system.tools import run

PYTHON = Path(sys.executable)
PROGRAM = """
import kiln, sys
assert kiln.__file__.startswith(sys.argv[1]), kiln.__file__
with kiln.private_daemon("--backend", "cpu") as daemon, kiln.Client(daemon.path) as client:
    print(client.nms([[0, 0, 10, 10], [1, 1, 11, 11]], [0.8, 0.9], 0.5).indices)
"""


def pip(*arguments):
    run(PYTHON, "-m", "pip", "--disable-pip-version-check", *arguments, "--no-deps", "--quiet")


@pytest.mark.parametrize("through_a_wheel", [False, True])
def test_the_installed_package_serves_nms(tmp_path, through_a_wheel):
    source = f"git+file://{ROOT}"
    if through_a_wheel:
        pip("wheel", source, "--wheel-dir", tmp_path)
        [source] = tmp_path.glob("kiln-*-py3-none-any.whl")
    target = tmp_path / "site"
    pip("install", source, "--target", target)
    assert (target / "kiln" / "py.typed").exists()
    environment = {"PYTHONPATH": str(target), "KILND": str(DAEMON)}
    assert run(PYTHON, "-c", PROGRAM, target, environment=environment) == "[1]\n"
