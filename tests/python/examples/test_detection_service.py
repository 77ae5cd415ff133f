import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest

from tests.support import reference
from tests.support.daemon import Daemon
from tests.support.settings import PATIENCE_S
from tests.support.workloads import workload

SMALL_HEAD = np.ones((84, 2), np.float32).tobytes()


@pytest.fixture
def serve(start_example):
    def start(daemon):
        url = urlsplit(start_example("detection_service", daemon, "--port", "0").stdout.readline())
        assert url.hostname == "127.0.0.1"

        def post(path, body, headers=()):
            with closing(HTTPConnection(url.hostname, url.port, timeout=PATIENCE_S)) as connection:
                connection.request("POST", path, body, dict(headers))
                reply = connection.getresponse()
                return reply.status, json.load(reply)

        return post

    return start


def test_concurrent_requests_each_get_their_own_detections(serve, cpu_daemon):
    post, found = serve(cpu_daemon), workload("eval", False)
    low, high = found["boxes"][..., :2], found["boxes"][..., 2:]
    by_box = np.concatenate([(low + high) / 2, high - low, found["scores"]], axis=2, dtype=np.float32)
    jobs = [(by_box[job % len(by_box)], 0.2 + job / 32) for job in range(16)]

    with ThreadPoolExecutor(8) as threads:
        replies = list(
            threads.map(lambda job: post(f"/detect?iou={job[1]}&score=0.1", job[0].T.tobytes()), jobs)
        )

    settings = {"box_format": "cxcywh", "best_class": True, "max_total": 300, "return_boxes": True}
    for (rows, iou), (status, reply) in zip(jobs, replies, strict=True):
        request = {"boxes": rows[:, :4], "scores": rows[:, 4:], "iou_threshold": iou, "score_threshold": 0.1}
        expected = reference.nms(request | settings)
        assert status == 200
        assert len(expected["scores"]) > 0
        for key, name in (("box", "boxes"), ("class", "classes"), ("score", "scores")):
            assert [detection[key] for detection in reply["detections"]] == expected[name].tolist()


def test_bad_requests_are_explained_and_the_service_goes_on(serve, cpu_daemon):
    post = serve(cpu_daemon)
    for request, status, words in [
        (("/other", b""), 404, "/detect"),
        (("/detect", b""), 400, "0 bytes"),
        (("/detect", b"", {"Content-Length": str(1 << 30)}), 400, "expected 1 to"),
        (("/detect", SMALL_HEAD[4:]), 400, "[84, N]"),
        (("/detect?iou=high", SMALL_HEAD), 400, "high"),
        (("/detect?iou=2", SMALL_HEAD), 400, "iou_threshold"),
    ]:
        got, reply = post(*request)
        assert got == status
        assert words in reply["error"]
    assert post("/detect", SMALL_HEAD) == (200, {"detections": [{"box": [1] * 4, "class": 0, "score": 1}]})


def test_it_is_unavailable_without_its_daemon(serve, tmp_path):
    with Daemon("--backend", "cpu", path=tmp_path / "kiln.sock") as daemon:
        post = serve(daemon)
    status, reply = post("/detect", SMALL_HEAD)
    assert status == 503
    assert "kilnd" in reply["error"]
