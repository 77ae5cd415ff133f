"""One NMS request timed by each way of calling kiln."""

from dataclasses import dataclass
from functools import partial

import kiln
from bench.common.split import Split, split_time
from bench.common.timing import Timing, measure
from bench.nms.c_client import c_sampler
from bench.nms.python_client import python_sampler
from tests.support import libkiln
from tests.support.arena import bytes_for
from tests.support.daemon import Daemon
from tests.support.tensors import Request, Result

C_BUDGET_S = 0.2
PYTHON_BUDGET_S = 0.1


@dataclass(frozen=True)
class KilnTimes:
    results_in_reply: Timing
    results_in_region: Timing
    from_python: Timing
    split: Split


def time_kiln(daemon: Daemon, request: Request, expected: Result, inline: bool) -> KilnTimes:
    """Raises if any answer differs from `expected`."""
    with libkiln.Client(daemon.path) as client:
        region = client.region(bytes_for(request, expected))
        placed = request if inline else region.place(request)
        in_reply = measure(c_sampler(client, placed, expected), C_BUDGET_S)
        inline_bytes = request["boxes"].nbytes + request["scores"].nbytes if inline else 0
        split = split_time(daemon.path, partial(c_sampler, client, placed, expected), in_reply, inline_bytes)
        with_outputs = placed | {"out": region.outputs_like(expected)}
        in_region = measure(c_sampler(client, with_outputs, expected), C_BUDGET_S)
    with kiln.Client(daemon.path) as package:
        from_python = measure(python_sampler(package, request, expected, inline), PYTHON_BUDGET_S)
    return KilnTimes(in_reply, in_region, from_python, split)


def time_from_region(daemon: Daemon, request: Request, expected: Result) -> Timing:
    """From C, with the results in the reply."""
    with libkiln.Client(daemon.path) as client:
        placed = client.region(bytes_for(request)).place(request)
        return measure(c_sampler(client, placed, expected), C_BUDGET_S)
