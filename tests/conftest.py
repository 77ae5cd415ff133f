"""What all the Python tests share: how they are collected, the daemons, and clients of those."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support import collection, libkiln, settings, workloads
from tests.support.daemon import Daemon, DaemonRefused
from tests.support.daemon_pool import DaemonPool
from tests.support.gpu import Gpu, gpu_of
from tests.support.wire import Connection


def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.Module:
    return collection.Module.from_parent(parent, path=module_path)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Marks the tests that `-m gpu` selects. One that could not be imported may be among them."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if (
            "cuda" in (parameters.get("backend"), parameters.get("device"))
            or "real_gpu" in getattr(item, "fixturenames", ())
            or isinstance(item, collection.SkippedTest)
        ):
            item.add_marker(pytest.mark.gpu)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    sizes = "full" if settings.FULL else "reduced (KILN_FULL=1 for full)"
    terminalreporter.write_line(f"daemon: {settings.DAEMON}; sizes: {sizes}; input: {workloads.SOURCE}")


@pytest.fixture(scope="session", autouse=True)
def private_state() -> Iterator[None]:
    """Hides the user's tuning files from every daemon, however a test starts it."""
    with tempfile.TemporaryDirectory(prefix="kiln-") as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("STATE_DIRECTORY", folder)
        yield


@pytest.fixture(scope="session")
def pool() -> Iterator[DaemonPool]:
    daemons = DaemonPool()
    yield daemons
    daemons.close()


@pytest.fixture(params=["cpu", "cuda"])
def backend(request: pytest.FixtureRequest, pool: DaemonPool) -> str:
    try:
        pool.get(request.param)
    except DaemonRefused as refusal:
        if request.param == "cuda" and not settings.REQUIRE_GPU:
            pytest.skip(f"kilnd --backend cuda does not start: {refusal.log.strip()}")
        raise
    return str(request.param)


@pytest.fixture
def daemon(pool: DaemonPool, backend: str) -> Iterator[Daemon]:
    yield pool.get(backend)
    pool.check(backend)


@pytest.fixture
def connection(daemon: Daemon) -> Iterator[Connection]:
    with daemon.connect() as opened:
        yield opened


@pytest.fixture
def cpu_daemon(pool: DaemonPool) -> Iterator[Daemon]:
    """The shared CPU daemon, for tests whose outcome does not depend on the backend."""
    yield pool.get("cpu")
    pool.check("cpu")


@pytest.fixture
def cpu_connection(cpu_daemon: Daemon) -> Iterator[Connection]:
    with cpu_daemon.connect() as opened:
        yield opened


@pytest.fixture(params=["socket", "libkiln"])
def client(request: pytest.FixtureRequest, daemon: Daemon) -> Iterator[Connection | libkiln.Client]:
    if request.param == "libkiln" and libkiln.is_sanitized():
        pytest.skip("Python cannot load a sanitized libkiln; KILN_LIBRARY names a plain one")
    with daemon.connect() if request.param == "socket" else libkiln.Client(daemon.path) as opened:
        yield opened


@pytest.fixture
def gpu(daemon: Daemon) -> Iterator[Gpu]:
    """Allocates GPU memory. A test names this before its client, which then unmaps before the free."""
    with gpu_of(daemon.path) as opened:
        yield opened
