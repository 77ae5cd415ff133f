"""A task's generic calls through kiln's other interfaces, whose answers are held to the embedded one."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import kiln
from bench.common.drop_in_sides import TURN_S, Makers, verdict
from bench.common.imaging_worker import relative_error
from bench.common.torch_calls import Call, Caller, CallerInC, CallerInPython, poison_outputs
from bench.shapes.suite import C_DAEMON, C_EMBEDDED, COMMAND, PYTHON_DAEMON
from bench.shapes.task import Task
from tests.support.settings import BUILD, PATIENCE_S

MAX_COMMAND_BYTES = 32 << 20

# A daemon without cuDNN rounds a convolution differently, by up to the precision of bf16.
MAX_DIFFERENCE = 2**-7

Results = Sequence[dict[str, Any]]  # of each call


def interface_sides(task: Task, socket_path: Path, clean_up: ExitStack) -> Makers:
    calls = task.calls()
    expected = [kiln.default_client().call(call.method, **call.inputs, **call.settings) for call in calls]
    calls = [
        replace(
            call, outputs={name: torch.empty_like(tensor) for name, tensor in results.items()}, reply=None
        )
        for call, results in zip(calls, expected, strict=True)
    ]
    inputs = [tensor for call in calls for tensor in call.inputs.values()]
    makers: dict[str, Callable[[], Any]] = {
        C_EMBEDDED: lambda: _CallerSide(CallerInC(clean_up, None, calls), expected),
        C_DAEMON: lambda: _CallerSide(CallerInC(clean_up, socket_path, calls), expected),
        PYTHON_DAEMON: lambda: _CallerSide(CallerInPython(clean_up, socket_path, calls), expected),
    }
    if sum(each.nbytes for each in inputs) <= MAX_COMMAND_BYTES and inputs[0].dtype != torch.bfloat16:
        folder = Path(clean_up.enter_context(tempfile.TemporaryDirectory(prefix="kiln-")))
        makers[COMMAND] = partial(_CommandSide, socket_path, folder, calls, expected)
    return makers


def _judge(found: Results, expected: Results) -> tuple[str, bool]:
    differences = [
        relative_error(own[name].to(tensor.device), tensor.double())
        for own, results in zip(found, expected, strict=True)
        for name, tensor in results.items()
        if not torch.equal(own[name].to(tensor.device), tensor)
    ]
    return verdict(float(np.max(differences, initial=0)), MAX_DIFFERENCE)


class _CallerSide:
    def __init__(self, caller: Caller, expected: Results) -> None:
        self._caller, self._expected = caller, expected
        poison_outputs(caller.calls)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

    def take_turn(self, brief: bool = False) -> list[float]:
        first = list(self._caller.sample(1))
        return first if brief else [*self._caller.sample(max(int(TURN_S * 1e6 / first[0]), 1))]

    def judge(self) -> tuple[str, bool]:
        return _judge([dict(call.outputs) for call in self._caller.calls], self._expected)


class _CommandSide:
    def __init__(self, socket_path: Path, folder: Path, calls: Sequence[Call], expected: Results) -> None:
        self._expected, self._folders = expected, [folder / str(number) for number in range(len(calls))]
        self._commands = []
        for call, own in zip(calls, self._folders, strict=True):
            words = [f"{name}={str(value).lower()}" for name, value in call.settings.items()]
            for name, tensor in call.inputs.items():
                np.save(path := f"{own}-{name}.npy", np.ascontiguousarray(tensor.cpu().numpy()))
                words.append(f"{name}={path}")
            options = [f"--socket={socket_path}", f"--save={own}"]
            self._commands.append([str(BUILD / "bin" / "kiln"), "call", call.method, *words, *options])

    def take_turn(self, brief: bool = False) -> list[float]:
        start = time.perf_counter_ns()
        for command in self._commands:
            done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=False)
            if done.returncode != 0:
                raise RuntimeError(done.stderr)
        return [(time.perf_counter_ns() - start) / 1000]

    def judge(self) -> tuple[str, bool]:
        saved = [
            {path.stem: torch.from_numpy(np.load(path)) for path in own.glob("*.npy")}
            for own in self._folders
        ]
        return _judge(saved, self._expected)
