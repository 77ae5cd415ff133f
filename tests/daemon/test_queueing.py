"""The order in which waiting requests run, and which of them never do."""

import numpy as np
import pytest

from tests.support.compare import assert_same
from tests.support.memfd import map_bytes, memfd
from tests.support.scenes import endless
from tests.support.serving import assert_serves, frozen, small_answer, small_request
from tests.support.waiting import eventually

BACKLOG = 60
SLOT_BYTES = 8  # scores with gaps between them are slow to count


class Scoreboard:
    """Memory of two clients. Each request of one sets a score there, and a request of the other counts the
    scores that are set. So the count tells the order in the daemon, however late the replies are read."""

    def __init__(self, writer, reader, slots):
        self._slots, size = slots, SLOT_BYTES * slots
        with memfd(size) as descriptor:
            self.scores = map_bytes(descriptor, size).view(np.float32)
            self._written, self._read = (
                {"region": client.call("region.map", {"size": size}, [descriptor]).unwrap()["region"]}
                for client in (writer, reader)
            )

    def marking(self, request, slot):
        place = {"dtype": "f32", "shape": [1], "offset": SLOT_BYTES * slot} | self._written
        return request | {"max_total": 1, "out": {"scores": place}}

    def counting(self):
        place = {"shape": [self._slots], "strides": [SLOT_BYTES // 4], "offset": 0}
        scores = {"dtype": "f32"} | place | self._read
        boxes = np.broadcast_to(np.array([0, 0, 1, 1], np.float32), (self._slots, 4))
        return {"boxes": boxes, "scores": scores, "iou_threshold": 1, "score_threshold": 0}


def submit_backlog(greedy, board, request):
    greedy.submit_all("nms", [board.marking(request, slot) for slot in range(BACKLOG)])


def assert_came_early(reply, board, begun_on_arrival=0):
    assert reply.unwrap()["counts"][0] - begun_on_arrival < BACKLOG // 4
    assert eventually(lambda: np.count_nonzero(board.scores) == BACKLOG)


def test_a_newcomer_passes_a_backlog_on_the_cpu(start, connect):
    daemon = start(threads=1, max_batch=1)
    greedy, newcomer = connect(daemon), connect(daemon)
    # Both clients' requests are long, and so share one seat. Short ones would race on their spare seats.
    board = Scoreboard(greedy, newcomer, 1 << 18)
    long = endless()
    with frozen(daemon):
        submit_backlog(
            greedy, board, long | {"boxes": long["boxes"][0], "scores": long["scores"][0, :, -64:]}
        )
        counted = newcomer.submit("nms", board.counting())
        # The backlog runs while the loop waits for a core, and the newcomer has not arrived until it is read.
        on_arrival = newcomer.submit("stats")
    assert_came_early(newcomer.wait(counted), board, newcomer.wait(on_arrival).unwrap()["cpu_requests"])


def test_a_newcomer_passes_a_backlog_on_a_gpu(mock_daemon, connect):
    greedy, newcomer = connect(mock_daemon), connect(mock_daemon)
    board = Scoreboard(greedy, newcomer, BACKLOG)
    with mock_daemon.fault("hang"):
        submit_backlog(greedy, board, small_request())
        greedy.call("info").unwrap()
        counted = newcomer.submit("nms", board.counting())
        newcomer.call("info").unwrap()
    assert_came_early(newcomer.wait(counted), board)


def test_a_deadline_ends_queued_work_while_the_worker_is_busy(start_emulated, connect):
    daemon = start_emulated(max_batch=1)
    client = connect(daemon)
    before = client.stats()["batches"]
    with daemon.fault("hang"):
        running, later, sooner, patient = client.submit_all(
            "nms", [small_request() | {"timeout_ms": limit} for limit in (None, 150, 20, 3_600_000)]
        )
        assert client.wait(later).code == "deadline"
        assert client.answered(sooner)
        assert client.wait(sooner).code == "deadline"
    for request_id in (running, patient):
        assert_same(client.wait(request_id).unwrap(), small_answer())
    assert client.stats()["batches"] - before == 2


def test_a_deadline_ends_queued_work_on_the_cpu(start, connect):
    client = connect(start(threads=1, max_batch=1))
    running = client.submit_all("nms", [endless()] * 8)
    assert client.call("nms", endless() | {"timeout_ms": 20}).code == "deadline"
    assert not any(map(client.answered, running))


@pytest.mark.parametrize("in_flight", [256, 8], ids=["all read", "some unread"])
def test_the_queued_work_of_a_client_that_has_gone_is_dropped(start_emulated, connect, in_flight):
    daemon = start_emulated(max_batch=1, max_requests_in_flight=in_flight)
    stayer = connect(daemon)
    before = stayer.stats()
    with daemon.fault("hang"):
        first = stayer.submit("nms", small_request())
        with daemon.connect() as leaver:
            leaver.call("info").unwrap()
            leaver.submit_all("nms", [small_request()] * 40)
            stayer.call("info").unwrap()
        assert eventually(lambda: stayer.stats()["connections"] == 1)
    stayer.wait(first).unwrap()
    for _ in range(3):
        assert_serves(stayer)
    # One of the leaver's may have reached the worker first.
    assert stayer.stats()["batches"] - before["batches"] in (4, 5)


def test_the_running_work_of_a_client_that_has_gone_is_stopped(start, connect):
    daemon = start(max_total_requests=2, max_requests_in_flight=2)
    stayer = connect(daemon)
    probe = endless() | {"timeout_ms": 1}
    with daemon.connect() as leaver:
        leaver.call("info").unwrap()
        leaver.submit_all("nms", [endless() | {"timeout_ms": None}] * 2)
        stayer.call("info").unwrap()
        assert stayer.call("nms", probe).code == "overloaded"
    assert eventually(lambda: stayer.call("nms", probe).code == "deadline")
