"""The caller's GPU memory cannot be taken back from the daemon, so a call that writes it waits."""

import asyncio
import gc
import threading
import time
import weakref

import pytest

import kiln
from kiln import _session
from tests.support.waiting import eventually

torch = pytest.importorskip("torch")

from tests.python.gpu.fake_torch import posing_on_gpu  # noqa: E402

LABELS = [[1, 2], [3, 3]]
TIMEOUT_S = 0.2


def hasty(client, logits):
    """Maps the memory at leisure first."""
    client.ctc_loss(logits, LABELS, out={"grad": logits})
    client._session.settings = client._session.settings._replace(timeout=TIMEOUT_S)
    return client


def in_flight(daemon):
    with daemon.connect() as connection:
        return connection.stats()["in_flight"]


def test_a_time_out_waits_for_the_daemon(emulated, emulated_client, fake):
    def hang():
        with emulated.fault("hang"):
            hangs.set()
            eventually(lambda: in_flight(emulated) == 1)
            time.sleep(3 * TIMEOUT_S)

    logits, hangs = posing_on_gpu(fake, torch.randn(2, 6, 4), has_handle=True), threading.Event()
    client, hanging = hasty(emulated_client, logits), threading.Thread(target=hang)
    hanging.start()
    hangs.wait()
    with pytest.raises(kiln.Deadline):
        client.ctc_loss(logits, LABELS, out={"grad": logits})
    left = in_flight(emulated)
    hanging.join()
    assert left == 0


def test_a_task_waits_however_often_it_is_cancelled(emulated, emulated_client, fake, monkeypatch):
    async def run():
        with emulated.fault("hang"):
            task = asyncio.create_task(client.ctc_loss(logits, LABELS, out={"grad": logits}))
            while not in_flight(emulated):
                await asyncio.sleep(0.001)
            await asyncio.sleep(TIMEOUT_S)  # a request that is still queued would end at once
            for _ in range(4):
                task.cancel()
                await asyncio.sleep(0.01)
            assert not task.done()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert in_flight(emulated) == 0

    monkeypatch.setattr(_session, "INTERRUPTION_GRACE_S", 0)
    logits = posing_on_gpu(fake, torch.randn(2, 6, 4), has_handle=True)
    with kiln.AsyncClient(emulated.path) as client:
        asyncio.run(run())


def test_a_time_out_is_prompt_where_the_daemon_writes_a_copy(emulated, emulated_client, fake):
    logits = posing_on_gpu(fake, torch.randn(2, 6, 4), has_handle=False)
    client = hasty(emulated_client, logits)
    with emulated.fault("hang"):
        with pytest.raises(kiln.Deadline):
            client.ctc_loss(logits, LABELS, out={"grad": logits})
        fake.run(0, 0)
        logits.fill_(7)
    assert eventually(lambda: in_flight(emulated) == 0)
    client.close()
    fake.run(0, 0)
    assert (logits == 7).all()


def test_a_closed_client_keeps_the_tensors_of_a_call_that_ends_later(emulated, emulated_client, fake):
    async def run(logits):
        client = kiln.AsyncClient(emulated.path)
        task = asyncio.create_task(client.ctc_loss(logits, LABELS))
        while not in_flight(emulated):
            await asyncio.sleep(0.001)
        await asyncio.sleep(TIMEOUT_S)
        client.close()
        task.cancel()
        await asyncio.wait([task])
        return weakref.ref(logits)

    with emulated.fault("hang"):
        held = asyncio.run(run(posing_on_gpu(fake, torch.randn(2, 6, 4), has_handle=True)))
        gc.collect()
        assert held() is not None
    assert eventually(lambda: emulated_client.info() and gc.collect() >= 0 and held() is None)
