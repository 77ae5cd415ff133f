"""Fixtures: an exporter on the fake driver, and a daemon on the real GPU."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import pytest

import kiln
from kiln._cuda import Exporter
from tests.python.gpu.fake_libcuda import FakeLibcuda
from tests.support import settings
from tests.support.daemon import Daemon

NEVER_S = 3600.0


@pytest.fixture
def fake() -> Iterator[FakeLibcuda]:
    with ExitStack() as clean_up:
        yield FakeLibcuda(clean_up)


@pytest.fixture
def runtime(fake: FakeLibcuda) -> Any:
    pytest.importorskip("torch")
    from tests.python.gpu.fake_torch import FakeRuntime

    return FakeRuntime(fake)


@pytest.fixture
def exporter(fake: FakeLibcuda, runtime: Any) -> Iterator[Exporter]:
    made = Exporter(idle_s=NEVER_S, sweep_s=NEVER_S, load_library=fake.load, runtime=runtime)
    yield made
    fake.failing.clear()
    for block in fake.blocks:
        fake.free_and_allocate_again(block)
    made.release_memory()
    assert not fake.thread.contexts and not fake.thread.capture_mode


@pytest.fixture(scope="session")
def real_gpu() -> Any:
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        if settings.REQUIRE_GPU:
            pytest.fail("PyTorch sees no GPU")
        pytest.skip("PyTorch sees no GPU")
    return torch.device("cuda", 0)


@pytest.fixture(scope="session")
def has_handles() -> bool:
    """Whether the allocator that this process was started with gives IPC handles."""
    chosen = os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "") + os.environ.get("PYTORCH_ALLOC_CONF", "")
    return "expandable_segments:True" not in chosen and "cudaMallocAsync" not in chosen


@pytest.fixture(scope="module")
def gpu_daemon(real_gpu: Any) -> Iterator[Daemon]:
    with Daemon("--backend", "auto") as daemon:
        yield daemon


@pytest.fixture
def gpu_client(gpu_daemon: Daemon) -> Iterator[kiln.Client]:
    """Also the one that kiln.torch uses."""
    with kiln.Client(gpu_daemon.path) as client:
        kiln.use(client)
        yield client
        kiln.use(None)
