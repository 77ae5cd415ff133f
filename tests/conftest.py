"""Fixtures: the shared daemons, and clients of them."""

import tempfile
from collections.abc import Iterator

import pytest

from tests.support import libkiln, settings, workloads
from tests.support.daemon import Daemon, DaemonRefused
from tests.support.daemon_pool import DaemonPool
from tests.support.gpu import Gpu, gpu_of
from tests.support.wire import Connection


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    sizes = "full" if settings.FULL else "reduced (KILN_FULL=1 for full)"
    terminalreporter.write_line(f"daemon: {settings.DAEMON}; sizes: {sizes}; input: {workloads.SOURCE}")


@pytest.fixture(scope="session", autouse=True)
def private_state() -> Iterator[None]:
    """However a test starts a daemon, that one does not see the user's tuning."""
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
    """For what no backend has a part in."""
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
    """Ask for it before a client, which then lets go of the memory before it is freed."""
    with gpu_of(daemon.path) as opened:
        yield opened
