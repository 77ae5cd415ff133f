"""Fixtures for the losses."""

import pytest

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
