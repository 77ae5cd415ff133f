from pathlib import Path

import pytest

from tests.client.cli.command import Kiln
from tests.support.daemon import Daemon


@pytest.fixture
def kiln(cpu_daemon: Daemon, tmp_path: Path) -> Kiln:
    return Kiln(tmp_path, cpu_daemon.path)
