"""The GPU's time for one padded NMS in a CUDA graph, by kiln or by a peer."""

from collections.abc import Callable
from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np
import torch

from bench.common.outside_peers import Prepared
from bench.common.timing import measure
from bench.embedded import gpu_memory, typed_calls
from bench.embedded.cases import GraphCase
from bench.embedded.figures import GraphFigures, PeerTime
from tests.support import libkiln
from tests.support.peer import kept_rows, verdict_on
from tests.support.tensors import Result

CALLS_PER_GRAPH = 32
BUDGET_S = 0.2


def time_kiln(case: GraphCase) -> GraphFigures:
    call = typed_calls.padded_nms(gpu_memory.place(case.head), case.settings)
    allocator = gpu_memory.BumpAllocator()
    with libkiln.Client.embedded() as client:
        call_us = _time_in_graph(lambda: call.enqueue(client), call.results, call.check)
        gpu_memory.set_allocator(client, allocator)
        with_allocator_us = _time_in_graph(lambda: call.enqueue(client), call.results, call.check)
        client.synchronize()
    allocator.check()
    return GraphFigures(call_us, with_allocator_us, case.speed_up)


def time_peer(case: GraphCase, module: ModuleType) -> PeerTime | None:
    if not hasattr(module, "padded_nms"):
        return None
    peer: Prepared = module.padded_nms(gpu_memory.place(case.head), case.settings)
    answers: list[Result] = []
    call_us = _time_in_graph(peer.enqueue, dict(peer.results), answers.append)
    return PeerTime(module.NAME, call_us, peer_verdict(case, answers[-1]))


def peer_verdict(case: GraphCase, padded: Result) -> str:
    expected = _named_by_coordinates(typed_calls.padded_answer(case.head, case.settings))
    return verdict_on(kept_rows(_named_by_coordinates(padded)), expected)


def _time_in_graph(
    enqueue: Callable[[], None], results: dict[str, Any], check: Callable[[Result], object]
) -> float:
    enqueue()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_PER_GRAPH):
            enqueue()

    def sample(count: int) -> list[float]:
        """Each timed replay is launched while an earlier one runs, so the GPU never waits for the host."""
        gpu_memory.poison(results.values())
        ends = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
        for end in ends:
            graph.replay()
            end.record()
        torch.cuda.synchronize()
        check(gpu_memory.fetch(results))
        return [1000 * start.elapsed_time(end) for start, end in pairwise(ends)]

    return measure(sample, BUDGET_S).median_us / CALLS_PER_GRAPH


def _named_by_coordinates(padded: Result) -> Result:
    """Drops the padding. A peer need not give indices, so the bits of a box's four f16 values stand in."""
    counts = padded["counts"]
    kept = np.arange(padded["classes"].shape[1]) < counts[:, None]
    names = np.ascontiguousarray(padded["boxes"][kept], np.float16).view(np.int64)[:, 0]
    return {"counts": counts, "indices": names, "classes": padded["classes"][kept]}
