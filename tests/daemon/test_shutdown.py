"""SIGTERM loses no request."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import reference
from tests.support.arena import bytes_for
from tests.support.compare import assert_same
from tests.support.daemon import LAST_LOG_LINE, Daemon, options
from tests.support.emulated import EMULATED
from tests.support.scenes import endless, scene
from tests.support.serving import assert_serves
from tests.support.settings import DAEMON, PATIENCE_S
from tests.support.waiting import eventually


def test_every_request_already_sent_is_answered(backend, tmp_path):
    request = scene(boxes=3000)
    expected = reference.nms(request)
    # On a busy machine the emulator outlasts the usual drain.
    patient = options(backend=backend, drain_ms=int(PATIENCE_S * 1000))
    with Daemon(*patient, path=tmp_path / "s") as daemon, daemon.connect() as connection:
        placed = connection.region(bytes_for(request)).place(request)
        admitted = connection.submit_all("nms", [placed] * 20)
        connection.call("info").unwrap()
        racing = connection.submit_all("nms", [placed] * 200)
        daemon.terminate()

        for request_id in admitted + racing:
            reply = connection.wait(request_id)
            if reply.code != "shutting_down" or request_id in admitted:
                assert_same(reply.unwrap(), expected)
        assert connection.receive_until_closed() == []
    assert not daemon.path.exists()


def test_later_requests_are_turned_away_while_admitted_ones_run():
    with Daemon("--backend", "cpu") as daemon, daemon.connect() as connection:
        running = connection.submit("nms", endless())
        connection.call("info").unwrap()
        daemon.terminate()
        probe = scene(boxes=1) | {"timeout_ms": 0}
        assert eventually(lambda: connection.call("nms", probe).code == "shutting_down")
        assert not connection.answered(running)
        assert connection.call("cancel", {"id": running}).unwrap() == {}
        assert connection.wait(running).code == "cancelled"


def test_idle_clients_do_not_keep_the_daemon_alive():
    with Daemon("--backend", "cpu") as daemon, daemon.connect() as idle:
        idle.region(4096)
        daemon.stop()
        assert idle.receive_until_closed() == []
    own_lines = [line for line in daemon.log.splitlines() if line.startswith("kilnd")]
    assert LAST_LOG_LINE.match(own_lines[-1])


def test_work_that_outlasts_the_drain_is_answered_too(backend):
    with Daemon("--backend", backend, "--drain-ms", "50") as daemon, daemon.connect() as connection:
        running = connection.submit_all("nms", [endless()] * 6)
        connection.call("info").unwrap()
        daemon.terminate()
        assert [connection.wait(request_id).code for request_id in running] == ["shutting_down"] * 6


def test_sighup_drains():
    command = ["env", "--default-signal=HUP", str(DAEMON)]  # the tests themselves may run under nohup
    with (
        Daemon("--backend", "cpu", "--drain-ms", "50", command=command) as daemon,
        daemon.connect() as connection,
    ):
        running = connection.submit("nms", endless())
        connection.call("info").unwrap()
        os.kill(daemon.pid, signal.SIGHUP)
        assert connection.wait(running).code == "shutting_down"
        daemon.wait()
    assert "shutting down on SIGHUP" in daemon.log


def test_sighup_stays_ignored_under_nohup():
    with Daemon("--backend", "cpu", command=["nohup", str(DAEMON)]) as daemon, daemon.connect() as connection:
        os.kill(daemon.pid, signal.SIGHUP)
        for _ in range(3):
            assert_serves(connection)
    assert "shutting down on SIGTERM" in daemon.log


@pytest.mark.usefixtures("make_emulated")
@pytest.mark.parametrize("gpu", ["hangs", "goes on"])
def test_sigterm_ends_a_warm_up(tmp_path, gpu):
    (tmp_path / "hang").touch()
    command = [EMULATED, "--socket", tmp_path / "s", "--state-dir", "none"]
    environment = os.environ | {"KILN_MOCK_FAULTS": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as daemon:
        try:
            threads = Path(f"/proc/{daemon.pid}/task")
            assert eventually(lambda: any("stream" in name.read_text() for name in threads.glob("*/comm")))
            daemon.terminate()
            if gpu == "goes on":
                (tmp_path / "hang").unlink()
            log = daemon.communicate(timeout=PATIENCE_S)[1]
        finally:
            daemon.kill()
    assert daemon.returncode == 0, log
    assert re.search("stopped", log)
    assert "listening" not in log
