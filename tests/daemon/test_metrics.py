"""What the metrics count, and that no client can write them or the log."""

import time

import msgpack
import pytest

from tests.support.loss_batches import full_batch
from tests.support.metrics import assert_promtool_accepts, metrics_of
from tests.support.serving import assert_serves, small_request
from tests.support.waiting import eventually

FORGERIES = [
    'x"} 1\nkiln_forged_total{a="b',
    "x\nkilnd: forged",
    "x\r<2>forged",
    "x\x1b[2Kforged",
    "x\u2028forged",
    "x\0\nforged",
    "%s%s%s%n\nforged",
    "x" * 5000 + "\nforged",
]


def growth(before, after):
    return lambda name, **labels: after.total(name, **labels) - before.total(name, **labels)


def send_forgeries(client):
    request = small_request()
    tensor = client.describe(request["scores"])
    for text in FORGERIES:
        assert client.call(text).code == "unknown_method"
        assert client.call("info", {text: 1}).code == "bad_argument"
        for changes in (
            {text: 1},
            {"box_format": text},
            {"backend": text},
            {"iou_threshold": text},
            {"scores": tensor | {"dtype": text}},
            {"scores": tensor | {text: 1}},
            {"out": {text: tensor}},
        ):
            assert client.call("nms", request | changes).code == "bad_argument"
        client.send(msgpack.packb(text))
        assert client.receive().code == "bad_request"


def test_promtool_accepts_them_from_the_start(start, connect):
    assert_promtool_accepts(metrics_of(connect(start())).text)


def test_promtool_accepts_them_after_work_on_a_gpu(mock_daemon, connect):
    client = connect(mock_daemon)
    assert_serves(client)
    send_forgeries(client)
    assert_promtool_accepts(metrics_of(client).text)


def test_requests_and_errors_are_counted_by_method(cpu_connection):
    before = metrics_of(cpu_connection)
    for changes in [{}] * 5 + [{"iou_threshold": 2}] * 2 + [{"timeout_ms": 0}]:
        cpu_connection.call("nms", small_request() | changes)
    full_batch("ctc").run(cpu_connection)
    cpu_connection.call("no such method")
    grown = growth(before, metrics_of(cpu_connection))

    assert grown("kiln_requests_total", method="nms") == 8
    assert grown("kiln_requests_total", method="ctc_loss") == 1
    assert grown("kiln_requests_total") == 11  # with one call for the metrics
    assert grown("kiln_errors_total", method="nms", code="bad_argument") == 2
    assert grown("kiln_errors_total", method="nms", code="deadline") == 1
    assert grown("kiln_errors_total", code="unknown_method") == 1
    assert grown("kiln_errors_total") == 4


def test_time_queued_is_told_from_time_running_and_batches_are_sized(mock_daemon, connect):
    client = connect(mock_daemon)
    before = metrics_of(client)
    with mock_daemon.fault("hang"):
        ids = client.submit_all("nms", [small_request()] * 9)
        client.call("info").unwrap()
        time.sleep(0.2)
    assert [client.wait(request_id).code for request_id in ids] == ["ok"] * 9
    grown = growth(before, metrics_of(client))

    assert grown("kiln_request_queued_seconds_count", method="nms") == 9
    assert grown("kiln_request_running_seconds_count", method="nms") == 9
    assert grown("kiln_request_queued_seconds_sum", method="nms") >= 5 * 0.2
    assert grown("kiln_request_running_seconds_sum", method="nms") > 0
    assert (grown("kiln_batch_size_count"), grown("kiln_batch_size_sum")) == (3, 9)
    assert grown("kiln_batch_size_bucket", le="4") == grown("kiln_batch_size_bucket", le="+Inf") == 3
    assert grown("kiln_batch_size_bucket", le="2") <= 1


def test_gauges_follow_connections_and_regions(cpu_daemon, cpu_connection):
    def current():
        metrics = metrics_of(cpu_connection)
        return [metrics.total(f"kiln_{name}") for name in ("connections", "regions", "region_bytes")]

    assert eventually(lambda: current() == [1, 0, 0])
    with cpu_daemon.connect() as other:
        other.region(4096)
        other.region(8192)
        assert current() == [2, 2, 12288]
    assert eventually(lambda: current() == [1, 0, 0])


def test_a_clients_text_reaches_no_metric(cpu_connection):
    def series():
        return {(name, *labels.items()) for name, labels, _ in metrics_of(cpu_connection).samples}

    send_forgeries(cpu_connection)
    assert "forged" not in metrics_of(cpu_connection).text
    before = series()
    for number in range(50):
        cpu_connection.call(f"method{number}")
    assert series() == before


@pytest.mark.parametrize("level", ["info", "debug"])
def test_a_clients_text_forges_no_log_line(start, level):
    daemon = start(log_level=level)
    with daemon.connect() as client:
        send_forgeries(client)
    daemon.stop()
    for line in daemon.log.removesuffix("\n").split("\n"):
        assert line.startswith("kilnd: ")
        assert not line.startswith("kilnd: forged")
        assert line.isprintable()
    assert ("forged" in daemon.log) == (level == "debug")
