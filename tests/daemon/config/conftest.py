import tempfile
from pathlib import Path

import pytest

from tests.daemon.config.checking import Checker


@pytest.fixture
def folder():
    """Short enough for a socket's path, which pytest's own need not be."""
    with tempfile.TemporaryDirectory(prefix="kiln-") as name:
        yield Path(name)


@pytest.fixture
def check(folder):
    return Checker(folder)
