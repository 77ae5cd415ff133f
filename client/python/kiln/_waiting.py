"""Waits, by blocking or in asyncio, for the generators that make a call and yield what they wait for."""

from __future__ import annotations

import math
import os
import select
import time
from collections.abc import Callable, Generator
from typing import NamedTuple, TypeVar

T = TypeVar("T")

MAX_POLL_S = 3600.0
MAX_EXIT_S = 5.0
MAX_CALLS_WITHOUT_POLLING = 63


class Wait(NamedTuple):
    """A wait until a time, or until the descriptor, if any, is readable or, with `writing`, writable."""

    until: float
    descriptor: int = -1
    writing: bool = False


# This wait lets other tasks of an event loop run.
YIELD = Wait(0.0)

Steps = Generator[Wait, None, T]


class Spinner:
    """Polls for a reply, which saves a wake-up, and backs off while polling finds none.

    Polling does not help long work, and where cores are short it keeps the daemon from running.
    The benchmark row `small` gains from it.
    """

    def __init__(self) -> None:
        self._backoff = 0
        self._calls_to_skip = 0

    def finds(self, poll: Callable[[int], object], duration: float) -> bool:
        if self._calls_to_skip:
            self._calls_to_skip -= 1
            return False
        until = time.monotonic() + duration
        while True:
            found = poll(0)
            # The clock comes first: a reply found after losing the core for a while is no success.
            if time.monotonic() >= until:
                self._backoff = self._calls_to_skip = min(2 * self._backoff + 1, MAX_CALLS_WITHOUT_POLLING)
                return bool(found)
            if found:
                self._backoff //= 2
                return True


def seconds(milliseconds: float | None) -> float:
    return math.inf if milliseconds is None else milliseconds / 1000


def _time_left(wait: Wait) -> float:
    return min(max(wait.until - time.monotonic(), 0.0), MAX_POLL_S)


def _block(wait: Wait) -> None:
    if wait.descriptor < 0:
        time.sleep(_time_left(wait))
        return
    poller = select.poll()
    poller.register(wait.descriptor, select.POLLIN | (select.POLLOUT if wait.writing else 0))
    poller.poll(_time_left(wait) * 1000)


def await_exit(pid: int) -> None:
    """Blocks until the process has gone. The wait is bounded, since it may be one that lives on."""
    wait = Wait(time.monotonic() + MAX_EXIT_S)
    try:
        wait = wait._replace(descriptor=os.pidfd_open(pid))
    except ProcessLookupError:
        return
    except (OSError, AttributeError):  # the kernel, or this build of Python, has no pidfd
        pass
    try:
        _block(wait)
    finally:
        if wait.descriptor >= 0:
            os.close(wait.descriptor)


def run_blocking(steps: Steps[T]) -> T:
    try:
        wait = next(steps)
        while True:
            try:
                _block(wait)
            except BaseException as interruption:
                wait = steps.throw(interruption)  # the steps clean up before they raise it
            else:
                wait = next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        steps.close()


async def _suspend(wait: Wait) -> None:
    import asyncio  # slow to import, and most programs never need it

    if wait.descriptor < 0:
        await asyncio.sleep(_time_left(wait))
        return
    loop = asyncio.get_running_loop()
    woken = loop.create_future()

    def wake() -> None:
        if not woken.done():
            woken.set_result(None)

    timer = loop.call_later(_time_left(wait), wake)
    try:
        loop.add_reader(wait.descriptor, wake)
        if wait.writing:
            loop.add_writer(wait.descriptor, wake)
        await woken
    finally:
        timer.cancel()
        loop.remove_reader(wait.descriptor)
        if wait.writing:
            loop.remove_writer(wait.descriptor)


async def run_async(steps: Steps[T]) -> T:
    try:
        wait = next(steps)
        while True:
            try:
                await _suspend(wait)
            except GeneratorExit:
                raise
            except BaseException as interruption:
                wait = steps.throw(interruption)
            else:
                wait = next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
    finally:
        steps.close()
