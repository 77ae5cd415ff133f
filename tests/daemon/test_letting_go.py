"""Neither a reply nor the end of the stream comes while a worker or the GPU still has a request's memory."""

import select
import time

from tests.support.serving import KIB, MIB, ballast, small_request
from tests.support.waiting import eventually

QUIET_MS = 100


def is_quiet(client, events=select.POLLIN):
    poller = select.poll()
    poller.register(client.socket, events)
    return not poller.poll(QUIET_MS)


def start_running(client, monitor, **parameters):
    batches = monitor.stats()["batches"]
    request_id = client.submit("nms", client.region(64 * KIB).place(small_request()) | parameters)
    assert eventually(lambda: monitor.stats()["batches"] > batches)
    return request_id


def test_a_cancelled_request_is_answered_after_the_gpu(mock_daemon, connect):
    client = connect(mock_daemon)
    with mock_daemon.fault("hang"):
        running = start_running(client, connect(mock_daemon))
        client.submit("cancel", {"id": running})
        assert is_quiet(client)
    assert client.wait(running).code == "cancelled"


def test_a_late_request_is_answered_after_the_gpu(mock_daemon, connect):
    client = connect(mock_daemon)
    with mock_daemon.fault("hang"):
        running = start_running(client, connect(mock_daemon), timeout_ms=500)
        time.sleep(0.5)
        assert is_quiet(client)
    assert client.wait(running).code == "deadline"


def test_an_evicted_connection_closes_after_the_gpu(start_emulated, connect):
    daemon = start_emulated(max_total_bytes=5 * MIB, max_message_bytes=4 * MIB, stall_ms=1)
    client, other = connect(daemon), connect(daemon)
    with daemon.fault("hang"):
        start_running(client, other)
        client.send(client.pack("nms", ballast(3 * MIB))[1][:-1])
        assert eventually(lambda: other.stats()["message_bytes"] > 2 * MIB) and is_quiet(client)
        other.submit("nms", ballast(3 * MIB))
        assert eventually(lambda: "has stalled" in daemon.log)
        assert is_quiet(client, select.POLLRDHUP)
    assert eventually(lambda: not is_quiet(client, select.POLLRDHUP))
