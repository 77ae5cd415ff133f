"""Frame times of detectors that share a GPU: the network alone, with kiln, and with torchvision."""

from dataclasses import dataclass

import numpy as np

from bench.common.timing import Timing, summarise
from bench.common.worker_group import WorkerGroup

DETECTOR = "bench.nms.live_detector"
NETWORK, KILN, PEER = "network", "kiln", "torchvision"

ROUNDS = 3
BLOCK_S = 0.08

# A block of frames lasts this much longer for each image in flight.
BLOCK_S_PER_IMAGE = 0.0015


@dataclass(frozen=True)
class Block:
    """One process's frames of one kind, in a row."""

    frames_us: list[float]
    calls_us: list[float]


@dataclass(frozen=True)
class Frames:
    timing: Timing
    per_second: float  # images, of all processes together


@dataclass(frozen=True)
class LiveTimes:
    network: Frames
    kiln: Frames
    kiln_call: Timing
    peer: Frames | None
    peer_images_per_call: int
    peer_verdict: str

    def post_processing_us(self, frames: Frames) -> float:
        """As a difference of whole frames, it includes the GPU's switch to the daemon and back."""
        return frames.timing.median_us - self.network.timing.median_us

    @property
    def speed_up(self) -> float | None:
        own_us = self.post_processing_us(self.kiln)
        return self.post_processing_us(self.peer) / own_us if self.peer and own_us > 0 else None


def time_live(workers: WorkerGroup, processes: int, batch: int, with_peer: bool) -> LiveTimes:
    """The kinds of frame alternate in blocks, so that a drift of the clocks meets them all."""
    modes = [NETWORK, KILN, PEER] if with_peer else [NETWORK, KILN]
    grouping = workers.ask(1, "fastest_grouping", batch)[0] if with_peer else 1
    seconds = BLOCK_S + BLOCK_S_PER_IMAGE * processes * batch
    for mode in modes:
        workers.ask(processes, "run_block", batch, mode, grouping, 0)
    rounds: dict[str, list[list[Block]]] = {mode: [] for mode in modes}
    for _ in range(ROUNDS):
        for mode in modes:
            rounds[mode].append(workers.ask(processes, "run_block", batch, mode, grouping, seconds))

    verdicts = set(workers.ask(processes, "peer_verdict", batch)) if with_peer else set()
    frames = {mode: _frames(rounds[mode], batch) for mode in modes}
    calls = summarise([call for blocks in rounds[KILN] for block in blocks for call in block.calls_us])
    return LiveTimes(
        frames[NETWORK], frames[KILN], calls, frames.get(PEER), grouping, "; ".join(sorted(verdicts))
    )


def _frames(rounds: list[list[Block]], batch: int) -> Frames:
    by_process = [[frame for block in own for frame in block.frames_us] for own in zip(*rounds, strict=True)]
    per_second = sum(batch * 1e6 / float(np.mean(frames)) for frames in by_process)
    return Frames(summarise([frame for frames in by_process for frame in frames]), per_second)
