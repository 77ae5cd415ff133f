from collections.abc import Iterator

import pytest

import kiln
from tests.support.daemon import Daemon


@pytest.fixture
def client(cpu_daemon: Daemon) -> Iterator[kiln.Client]:
    with kiln.Client(cpu_daemon.path) as opened:
        yield opened
