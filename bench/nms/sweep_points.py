"""Runs one NMS point of the sweep. Every answer has to equal the first, and that the reference's."""

import time

import numpy as np

from bench.common.sweep_findings import CPU, Finding, Point
from bench.common.sweep_runs import Runner
from bench.common.timing import Sampler
from bench.nms.c_client import c_sampler
from bench.nms.sweep_scenes import candidates_in
from tests.support import reference
from tests.support.compare import assert_same
from tests.support.layouts import batched
from tests.support.tensors import Request, Result

# The reference takes only milliseconds for this many candidates.
AFFORDABLE_CANDIDATES = 3000

# With one backend and many candidates, the reference finds only the first image's first boxes.
LEADING_BOXES = 300


def run_nms_point(runner: Runner, point: Point) -> tuple[Finding, Result | None]:
    """Also gives the answer, unless every route was given up."""
    placed = runner.arena().place(point.request)
    answers: dict[str | None, Result] = {}

    def start(backend: str | None) -> tuple[float, Sampler]:
        request = placed | {"backend": backend}
        began = time.perf_counter()
        answers[backend] = runner.client.nms(request)
        elapsed_us = 1e6 * (time.perf_counter() - began)
        assert_same(answers[backend], next(iter(answers.values())))
        return elapsed_us, c_sampler(runner.client, request, answers[backend])

    found = Finding(point.label, point.size, runner.run_each_route(start, adapts=True))
    if CPU in found.runs:
        found.runs[CPU].working_bytes = runner.cpu_bytes("nms", point.request, {})
    if answer := next(iter(answers.values()), None):
        found.kept = len(answer["indices"])
        found.checked_by = _check(point.request, answer, len(answers.keys() - {None}))
    return found, answer


def _check(request: Request, answer: Result, backends: int) -> str:
    if candidates_in(request) <= AFFORDABLE_CANDIDATES:
        assert_same(answer, reference.nms(request))
        return "reference"
    if backends > 1:
        return "each other"
    if request["boxes"].ndim == 3:
        request = request | {name: batched(request)[name][:1] for name in ("boxes", "scores")}
    rows = min(int(answer["counts"][0]), LEADING_BOXES)
    leading = {name: column[:rows] for name, column in answer.items()} | {
        "counts": np.array([rows], np.int32)
    }
    cap = min(request.get("max_total", LEADING_BOXES), LEADING_BOXES)
    assert_same(leading, reference.nms(request | {"max_total": cap}))
    return f"reference, first {LEADING_BOXES}"
