"""Fixtures for the losses, and for daemons with settings of their own."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.daemon import Daemon, options
from tests.support.emulated import EMULATED, EmulatedDaemon
from tests.support.gpu import MockGpu
from tests.support.loss_places import Place


@pytest.fixture
def place(request, gpu, connection):
    """Its `connection` closes before the GPU's memory is freed."""
    return Place(request.param, gpu, connection)


@pytest.fixture
def emulated(gpu):
    return isinstance(gpu, MockGpu)


@pytest.fixture
def at_speed(emulated):
    if emulated:
        pytest.skip("too slow on the emulator")


@pytest.fixture
def clean_up():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(clean_up):
    """Starts a daemon on the CPU. It has to stop cleanly after the test."""
    return lambda **settings: clean_up.enter_context(Daemon(*options(backend="cpu", **settings)))


@pytest.fixture
def start_emulated(clean_up, tmp_path):
    """The same on mock GPUs, unless the test has taken its exit status."""
    if not EMULATED.exists():
        pytest.skip("this build has no kilnd_emulated")
    return lambda **settings: clean_up.enter_context(
        EmulatedDaemon(Path(tempfile.mkdtemp(dir=tmp_path)), **settings)
    )


@pytest.fixture
def connect(clean_up):
    """Gives a connection that closes before its daemon stops."""
    return lambda daemon: clean_up.enter_context(daemon.connect())
