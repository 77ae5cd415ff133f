"""A daemon that is stopped across a time-out, with the caller's memory on the GPU or pinned for it."""

import os
import signal
import threading

import pytest

import kiln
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
