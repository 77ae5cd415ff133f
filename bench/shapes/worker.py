"""The worker process that owns the tensors of the rows against the strongest peers."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

import kiln
from bench.common import outside_peers
from bench.common.drop_in_cases import Row, is_peer
from bench.common.drop_in_sides import CallSide, KernelSide, time_sides
from bench.common.stage import CPU_ONLY_THREADS
from bench.common.worker import BaseWorker
from bench.shapes import detection, imaging, shapes, speech
from bench.shapes.cases import EVERY_INTERFACE, KERNELS, ShapeCase
from bench.shapes.interfaces import interface_sides
from bench.shapes.task import Setting, Task

TASKS: dict[type[shapes.Shape], Callable[[Any, Setting], Task]] = {
    shapes.Boxes: detection.boxes_task,
    shapes.HostBoxes: detection.host_boxes_task,
    shapes.Masks: detection.masks_task,
    shapes.Speech: speech.speech_task,
    shapes.Scan: imaging.scan_task,
    shapes.Layer: imaging.layer_task,
}


class Worker(BaseWorker):
    def time_row(
        self, socket_path: Path, case: ShapeCase, with_peers: bool, peer_files: Sequence[str]
    ) -> Row:
        kiln.use(kiln.embedded(threads=None if case.on_gpu else CPU_ONLY_THREADS))
        torch.manual_seed(0)
        torch.cuda.empty_cache()
        peers = [outside_peers.load(file) for file in peer_files]
        setting = Setting(
            "cuda" if case.on_gpu else "cpu", peers, KernelSide if case.job == KERNELS else CallSide
        )
        task = TASKS[type(case.shape)](case.shape, setting)
        with ExitStack() as clean_up:
            makers = {name: make for name, make in task.makers.items() if with_peers or not is_peer(name)}
            row = time_sides(makers)
            if case.job == EVERY_INTERFACE:
                # Each is timed alone, since a daemon on the same GPU would slow the others' turns.
                for name, make in interface_sides(task, socket_path, clean_up).items():
                    own = time_sides({name: make})
                    row.sides |= own.sides
                    row.failures |= own.failures
        kiln.default_client().synchronize()
        return row
