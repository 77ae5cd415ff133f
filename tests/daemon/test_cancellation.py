"""Cancelling, deadlines, and the loop's life beside long work."""

import pytest

from tests.support import reference
from tests.support.arena import bytes_for
from tests.support.compare import assert_same
from tests.support.scenes import endless, scene


def test_cancel_is_answered_after_the_request_has_ended(cpu_connection):
    running = cpu_connection.submit("nms", endless())
    assert cpu_connection.call("cancel", {"id": running}).unwrap() == {}
    assert cpu_connection.answered(running)
    assert cpu_connection.wait(running).code == "cancelled"
    assert_same(cpu_connection.nms(scene()), reference.nms(scene()))


def test_cancelling_twice_is_answered_twice(cpu_connection):
    running = cpu_connection.submit("nms", endless())
    cancels = cpu_connection.submit_all("cancel", [{"id": running}] * 2)
    assert [cpu_connection.wait(cancel).unwrap() for cancel in cancels] == [{}, {}]
    assert cpu_connection.wait(running).code == "cancelled"


def test_cancelling_an_unknown_or_finished_request_does_nothing(cpu_connection):
    finished = cpu_connection.call("nms", scene()).id
    for request_id in (finished, 123456):
        assert cpu_connection.call("cancel", {"id": request_id}).unwrap() == {}
    assert not cpu_connection.answered(finished)


def test_cancel_reaches_only_its_own_connection(cpu_daemon, cpu_connection):
    running = cpu_connection.submit("nms", endless() | {"timeout_ms": 300})
    cpu_connection.call("info").unwrap()
    with cpu_daemon.connect() as other:
        other.call("info").unwrap()
        assert other.call("cancel", {"id": running}).unwrap() == {}
    assert cpu_connection.wait(running).code == "deadline"


def test_cancelling_some_of_a_queue_spares_the_rest(connection):
    request = scene(boxes=3000)
    expected = reference.nms(request)
    ids = connection.submit_all("nms", [connection.region(bytes_for(request)).place(request)] * 40)
    for cancel in connection.submit_all("cancel", [{"id": request_id} for request_id in ids[::2]]):
        assert connection.wait(cancel).unwrap() == {}
    assert all(connection.answered(request_id) for request_id in ids[::2])
    for request_id in ids:
        reply = connection.wait(request_id)
        if reply.code != "cancelled" or request_id not in ids[::2]:
            assert_same(reply.unwrap(), expected)


def test_a_cancel_in_the_same_write_as_its_request_does_not_wait_for_a_seat(start, connect):
    client = connect(start(threads=1))
    running = client.submit("nms", endless())
    client.call("info").unwrap()
    queued, message = client.pack("nms", endless())
    cancel, cancelling = client.pack("cancel", {"id": queued})
    client.send(message + cancelling)
    assert client.wait(cancel).unwrap() == {}
    assert client.wait(queued).code == "cancelled"
    assert not client.answered(running)


@pytest.mark.parametrize("boxes", [1, 3000])
def test_a_timeout_of_0_has_already_passed(connection, boxes):
    assert connection.call("nms", scene(boxes=boxes) | {"timeout_ms": 0}).code == "deadline"


@pytest.mark.parametrize("timeout_ms", [3_600_000, 2**63 - 1])
def test_a_distant_deadline_changes_nothing(connection, timeout_ms):
    assert_same(connection.nms(scene() | {"timeout_ms": timeout_ms}), reference.nms(scene()))


def test_the_loop_answers_while_long_work_runs(cpu_daemon, cpu_connection):
    running = cpu_connection.submit("nms", endless())
    with cpu_daemon.connect() as other:
        codes = [client.call("stats").code for client in [cpu_connection, other] * 20]
        codes.append(other.call("nms").code)
    cpu_connection.call("cancel", {"id": running}).unwrap()
    assert codes == ["ok"] * 40 + ["bad_argument"]
    assert cpu_connection.wait(running).code == "cancelled"


def test_cancel_gets_past_a_request_that_could_have_a_huge_reply(cpu_connection):
    # With fewer images, as without a cap each counts for more of max_work_ms.
    fewer = {name: endless()[name][:2048] for name in ("boxes", "scores")}
    running = cpu_connection.submit("nms", endless() | fewer | {"max_total": None})
    assert cpu_connection.call("cancel", {"id": running}).unwrap() == {}
    assert cpu_connection.wait(running).code == "cancelled"


def test_a_deadline_ends_running_work(connection):
    assert connection.call("nms", endless() | {"timeout_ms": 30}).code == "deadline"
    assert_same(connection.nms(scene()), reference.nms(scene()))
