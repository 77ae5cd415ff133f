"""kiln and the reference keep the boxes that torchvision keeps when it is called for each class."""

import functools

import pytest

from tests.support import reference
from tests.support.peer import kept_rows
from tests.support.scenes import scene
from tests.support.settings import FULL
from tests.support.workloads import workload

pytest.importorskip("torchvision")

from tests.support import torchvision_peer

CASES = ["small", "serve", "eval", "ssd", "crowd", *range(8)]


@functools.cache
def request_and_rows(case):
    # The larger workloads cost torchvision many seconds at full size.
    request = workload(case, FULL and case not in ("eval", "ssd")) if isinstance(case, str) else scene(case)
    unshifted = torchvision_peer.peers(request)[0]
    return request, unshifted.kept_rows(unshifted.run())


@pytest.mark.parametrize("case", CASES)
def test_reference(case):
    request, rows = request_and_rows(case)
    assert kept_rows(reference.nms(request)) == rows


@pytest.mark.parametrize("case", CASES)
def test_kiln(connection, case):
    request, rows = request_and_rows(case)
    assert kept_rows(connection.nms(request)) == rows


@pytest.mark.parametrize(
    "options", [{}, {"max_per_class": 9}, {"max_total": 20}, {"max_total": 5, "cut": 80}]
)
def test_the_benchmarks_strategies_agree_where_shifting_rounds_nothing(options):
    request = scene(images=3) | options
    request["boxes"] = request["boxes"].round()
    peers = torchvision_peer.peers(request)
    assert [peer.kept_rows(peer.run()) for peer in peers] == [kept_rows(reference.nms(request))] * 3
