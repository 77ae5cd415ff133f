"""A thread that gives GPU memory back when no call comes to do so."""

import logging
import threading
from collections.abc import Callable


class Sweeper:
    """Calls `sweep` now and then, and has a thread only while `has_work` is true."""

    def __init__(self, sweep: Callable[[], None], has_work: Callable[[], bool], period_s: float) -> None:
        self._sweep = sweep
        self._has_work = has_work
        self._period_s = period_s
        self._lock = threading.RLock()  # A client's finalizer may finish an export at any point.
        self._is_running = False
        self._woken = threading.Event()

    def keep_running(self) -> None:
        with self._lock:
            if not self._is_running:
                threading.Thread(target=self._run, name="kiln-gpu-sweeper", daemon=True).start()
                self._is_running = True

    def wake(self) -> None:
        self._woken.set()

    def _run(self) -> None:
        while True:
            self._woken.wait(self._period_s)
            self._woken.clear()
            try:
                self._sweep()
            except Exception:
                logging.getLogger("kiln").exception("GPU memory could not be given back")
            with self._lock:
                if not self._has_work():
                    self._is_running = False
                    return
