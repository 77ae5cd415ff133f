"""What kilnd tells its service manager, whose part the test plays."""

import socket
import time

import pytest

from tests.support.scenes import scene
from tests.support.settings import BUILD, PATIENCE_S
from tests.support.wire import Connection
from tests.system.process import Process, listens

WATCHDOG_S = 0.2


class Manager:
    def __init__(self, listener, folder):
        self.listener = listener
        self.path = folder / "kiln.sock"
        self.environment = {
            "NOTIFY_SOCKET": listener.getsockname(),
            "WATCHDOG_USEC": str(int(WATCHDOG_S * 1e6)),
            "KILN_MOCK_FAULTS": str(folder),
        }

    def start(self, program, *flags):
        return Process(BUILD / "bin" / program, "--socket", self.path, *flags, environment=self.environment)

    def hears(self, state, within_s=PATIENCE_S):
        give_up = time.monotonic() + within_s
        while (left := give_up - time.monotonic()) > 0:
            self.listener.settimeout(left)
            try:
                if state in self.listener.recv(4096).decode().splitlines():
                    return True
            except TimeoutError:
                break
        return False


@pytest.fixture
def manager(folder):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(folder / "notify"))
        yield Manager(listener, folder)


def test_it_reports_ready_then_feeds_the_watchdog_then_reports_stopping(manager):
    with manager.start("kilnd", "--backend", "cpu") as daemon:
        assert manager.hears("READY=1")
        assert listens(manager.path)
        assert all(manager.hears("WATCHDOG=1") for _ in range(3))
        daemon.child.terminate()
        assert manager.hears("STOPPING=1")
        assert daemon.child.wait(PATIENCE_S) == 0


def test_it_is_not_ready_until_the_gpu_has_warmed_up(manager, folder):
    (folder / "hang").touch()
    with manager.start("kilnd_emulated", "--backend", "cuda"):
        assert not manager.hears("READY=1", within_s=1.5)
        (folder / "hang").unlink()
        assert manager.hears("READY=1")


def test_the_watchdog_goes_unfed_when_a_kernel_hangs(manager, folder):
    with manager.start("kilnd_emulated", "--backend", "cuda", "--hang-ms", "500") as daemon:
        assert manager.hears("READY=1")
        # Idling for longer than hang_ms is no hang.
        assert all(manager.hears("WATCHDOG=1") for _ in range(10))
        with Connection(manager.path) as connection:
            (folder / "hang").touch()
            connection.submit("nms", scene(images=1, boxes=10))
            give_up = time.monotonic() + PATIENCE_S
            while manager.hears("WATCHDOG=1", within_s=10 * WATCHDOG_S):
                assert time.monotonic() < give_up
            assert connection.call("health").code == "device"
        assert daemon.child.poll() is None
