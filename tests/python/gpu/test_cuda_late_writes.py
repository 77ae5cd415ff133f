"""A daemon that is stopped or killed, with the caller's memory on the GPU or pinned for it."""

import os
import signal
import threading
import time

import pytest

import kiln
from tests.support.daemon import Daemon
from tests.support.waiting import eventually

torch = pytest.importorskip("torch")

TIMEOUT_S, STOPPED_S = 0.2, 1.0
LABELS = [[1, 2, 3]] * 32


@pytest.mark.parametrize("place", ["gpu", "host"])
@pytest.mark.parametrize("stop_after_s", [0, 0.0005])
def test_nothing_is_written_after_a_time_out(gpu_daemon, gpu_client, real_gpu, place, stop_after_s):
    def in_place():
        gpu_client.ctc_loss(logits, LABELS, out={"grad": logits}, backend="cuda")

    def stop():
        os.kill(gpu_daemon.pid, signal.SIGSTOP)

    values = torch.randn(32, 400, 2000, generator=torch.Generator().manual_seed(6))
    logits = (
        values.to(real_gpu) if place == "gpu" else gpu_client.empty(values.shape, torch.float32).copy_(values)
    )
    in_place()
    expected = logits.clone()

    session = gpu_client._session
    patient, session.settings = session.settings, session.settings._replace(timeout=TIMEOUT_S)
    timers = [
        threading.Timer(stop_after_s, stop),
        threading.Timer(STOPPED_S, os.kill, (gpu_daemon.pid, signal.SIGCONT)),
    ]
    for timer in timers:
        timer.start()
    with pytest.raises(kiln.Deadline):
        while timers[-1].is_alive():
            in_place()
    logits.fill_(7)
    timers[-1].join()
    session.settings = patient
    assert eventually(lambda: gpu_client.stats()["in_flight"] == 0)
    assert (logits == 7).all()

    logits.copy_(values)
    in_place()
    assert torch.equal(logits, expected)


@pytest.mark.parametrize("kill_after_s", [0.01, 0.02, 0.03])
def test_nothing_is_written_after_the_daemon_is_killed(real_gpu, kill_after_s):
    shapes = (64, 256, 56, 56), (256, 256, 3, 3), (64, 256, 54, 54)
    x, w, y = (torch.ones(shape, dtype=torch.float64, device=real_gpu) for shape in shapes)
    daemon = Daemon("--backend", "cuda")
    with kiln.Client(daemon.path, reconnect_ms=0) as client:
        client.conv2d(x, w, out={"y": y})
        threading.Timer(kill_after_s, os.kill, (daemon.pid, signal.SIGKILL)).start()
        with pytest.raises((kiln.Disconnected, kiln.NoDaemon)):
            while True:
                client.conv2d(x, w, out={"y": y})
        y.fill_(7)
        time.sleep(0.3)
        assert (y == 7).all()
    daemon.kill()
