"""The client takes operators' parameters from `info` and their results' shapes from `plan`."""

import numpy as np
import pytest

import kiln
from tests.client.cli.scripted_daemon import scripted_daemon
from tests.python.client.problems import normal
from tests.python.client.relay import Relay
from tests.support.novel import novel_daemon


def test_an_operator_that_the_client_has_never_heard_of():
    with novel_daemon("cpu") as daemon, kiln.Client(daemon.path) as client:
        small = client.call("tabulate", levels=[1, 2], shifts=[10.0], copies=np.array([1]), with_last=[True])
        assert {name: each.tolist() for name, each in small.items()} == {
            "table": [[[11], [12]]],
            "last": [12],
        }
        large = client.call("tabulate", levels=np.float16([0.5]), shifts=range(4), copies=10_000)["table"]
        np.testing.assert_array_equal(large, np.tile(np.arange(4) + 0.5, (10_000, 1, 1)), strict=True)
        assert client._session.heap.region_holding(large.ctypes.data)
        with pytest.raises(kiln.BadArgument, match=r"^shifts: found 0.5, expected whole"):
            client.call("tabulate", levels=[1], shifts=[0.5], copies=1)
        with pytest.raises(kiln.BadArgument, match=r"^levels: expected \[N\]"):
            client.call("tabulate", levels=[[1]], shifts=[0], copies=1)


@pytest.fixture
def relayed(cpu_daemon):
    with Relay(cpu_daemon.path) as relay, kiln.Client(relay.path) as client:
        client.info()
        relay.requests.clear()
        yield relay, client


def test_changing_lengths_cost_no_round_trips(relayed):
    relay, client = relayed
    for length in range(2, 6):
        client.ctc_loss(normal(1, length, 3), [[1]])
        client.ctc_align(normal(1, length, 3), [[1]])
        client.nms(normal(length, 4), normal(length), 0.5, padded=True, max_total=length)
    assert [query["method"] for query in relay.sent("plan")] == ["ctc_align", "nms"]
    assert len(relay.requests) == 2 + 3 * 4


def test_a_bounded_number_of_plans_is_remembered(relayed, monkeypatch):
    monkeypatch.setattr("kiln._schema.MAX_PLANS", 2)
    relay, client = relayed
    for timeout_ms, width in enumerate((1, 2, 1, 2, 3, 1), 60_000):
        y = client.conv2d(normal(1, 1, 1, width), normal(1, 1, 1, 1), stride=[1, 1], timeout_ms=timeout_ms)
        assert y.shape == (1, 1, 1, width)
    assert [query["parameters"]["x"]["shape"][3] for query in relay.sent("plan")] == [1, 2, 3, 1]


def test_a_daemon_without_schemas_is_blamed_until_it_is_upgraded():
    info = {"protocol": 1, "methods": ["nms", "health"], "operators": None}
    daemon = scripted_daemon(lambda method, _: info if method == "info" else {"of": method})
    with daemon as path, kiln.Client(path) as client:
        assert client.health() == {"of": "health"}
        with pytest.raises(kiln.Unsupported, match="kilnd is too old"):
            client.call("nms")
        info["operators"] = {}
        assert client.call("nms") == {"of": "nms"}
