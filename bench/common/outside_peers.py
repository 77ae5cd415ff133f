"""Peers that no registry has. Each is built elsewhere, and `--peer` names its Python module.

The module is imported in a worker process. It defines NAME, which the tables show, and a function for each
job that it can do. A row leaves out a peer that lacks its function. The function is not timed, so it may
convert its input to the peer's best layout, and allocate. It gives a Prepared. The jobs are:

padded_nms(head, settings)
    `head` is a [B, 4 + C, N] f16 tensor of PyTorch's on the GPU, whose boxes are x1, y1, x2, y2. `settings`
    holds score_threshold, iou_threshold and max_total, M. The results are `counts` [B], `classes` [B, M] and
    `boxes` [B, M, 4].

These jobs give a library's own calls in place of a Prepared, or None for a device that it lacks:

k2_losses(device)
    An object with k2's rnnt_loss_smoothed, get_rnnt_prune_ranges, do_rnnt_pruning and rnnt_loss_pruned.

tdt_loss(device, blank, durations, sigma)
    A function of the logits, labels, input lengths and label lengths, which gives the sum of the losses.

rnnt_loss(device, blank)
    A function of the same four, which gives each item's loss.

radon(side, angles, detectors)
    For a parallel beam on the GPU, an object with `forward(images)` and `backward(sinograms)`. They give None
    for a batch that they do not take.
"""

import argparse
import importlib.util
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol


class Prepared(Protocol):
    results: Mapping[str, Any]  # contiguous tensors of PyTorch's, which each call overwrites

    def enqueue(self) -> None:
        """Puts one call on PyTorch's current stream, which may be under capture, and does not wait."""


def locate(module_or_file: str) -> str:
    """Gives the module's file, without running it."""
    if Path(module_or_file).is_file() and module_or_file.endswith(".py"):
        return str(Path(module_or_file).resolve())
    with suppress(ImportError, ValueError):
        if (found := importlib.util.find_spec(module_or_file)) and found.origin:
            return found.origin
    raise argparse.ArgumentTypeError(f"found {module_or_file}, expected a .py file or a module on PYTHONPATH")


def load(file: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"outside_peer_{Path(file).stem}", file)
    if not spec or not spec.loader:
        raise ImportError(f"{file} is no Python module")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
