"""Waits for what the daemon does in its own time."""

import time
from collections.abc import Callable

from tests.support.settings import PATIENCE_S


def eventually(condition: Callable[[], bool]) -> bool:
    give_up = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > give_up:
            return False
        time.sleep(0.002)
    return True
