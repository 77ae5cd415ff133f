"""Where a call's time goes, as far as the client's timers and the daemon's metrics tell."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.common.call_trips import ClientSteps
from bench.common.timing import Sampler, Timing
from bench.floors.host_probes import socket_us
from tests.support.metrics import Metrics, metrics_of
from tests.support.wire import Connection

BLOCKS = 5
BLOCK_US = 8000


@dataclass(frozen=True)
class Split:
    """The parts of a call's time. They are means, since the daemon's metrics give only sums."""

    backend: str  # that ran most of the calls
    whole_us: float
    client_us: float
    socket_us: float
    queued_us: float
    running_us: float


def split_time(
    socket_path: Path, sampler_with: Callable[[ClientSteps], Sampler], usual: Timing, inline_bytes: int = 0
) -> Split:
    """A stall distorts a mean, so of a few short blocks of calls the one nearest the usual time is taken."""
    count = int(BLOCK_US / usual.median_us) + 1
    with Connection(socket_path) as connection:

        def time_block() -> tuple[float, ClientSteps, Callable[..., float]]:
            steps = ClientSteps()
            sample = sampler_with(steps)
            # The metrics are parsed after the calls, so that the daemon has no time to fall asleep.
            before = connection.call("metrics")
            mean_us = float(np.mean(sample(count)))
            old, new = Metrics(before.unwrap()["text"]), metrics_of(connection)
            return (
                mean_us,
                steps,
                lambda name, **labels: new.total(name, **labels) - old.total(name, **labels),
            )

        blocks = [time_block() for _ in range(BLOCKS if count > 1 else 1)]
    whole_us, steps, added = min(blocks, key=lambda block: abs(block[0] - usual.median_us))
    return Split(
        max(
            ("cpu", "cuda"), key=lambda backend: added("kiln_request_running_seconds_count", backend=backend)
        ),
        whole_us,
        steps.microseconds / count,
        socket_us(inline_bytes, steps.result_bytes),
        1e6 * added("kiln_request_queued_seconds_sum") / count,
        1e6 * added("kiln_request_running_seconds_sum") / count,
    )
