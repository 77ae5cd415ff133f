"""Decides whether a failed call is sent again, and when. The rules are libkiln's."""

from __future__ import annotations

import os
from time import monotonic

from kiln.errors import DeviceError, Disconnected, KilnError, NoDaemon, Overloaded, ShuttingDown

MAX_RESENDS = 3  # a request that kills the daemon must not go on killing its successors
FIRST_DIAL_PAUSE_S, MAX_DIAL_PAUSE_S = 0.001, 0.032
FIRST_OVERLOAD_PAUSE_S, MAX_OVERLOAD_PAUSE_S = 0.002, 0.256
DEVICE_SPREAD_S = 0.25

RETRY_CAUSES: dict[type[KilnError], str] = {
    DeviceError: "kilnd's GPU failed",
    ShuttingDown: "kilnd shut down",
    Overloaded: "kilnd was overloaded",
    Disconnected: "the connection broke",
}


def _jitter(longest: float) -> float:
    """Uses urandom, which leaves the program's seeded generator alone and differs between forked workers."""
    return longest * os.urandom(1)[0] / 256


class Backoff:
    """A client's exponential backoff, with jitter so that clients refused together do not return together."""

    def __init__(self) -> None:
        self.resume_at = 0.0
        self.overload_pause = 0.0

    def back_off(self) -> None:
        now = monotonic()
        if now >= self.resume_at:
            pause = min(2 * self.overload_pause or FIRST_OVERLOAD_PAUSE_S, MAX_OVERLOAD_PAUSE_S)
            self.overload_pause = pause
            self.resume_at = now + pause / 2 + _jitter(pause / 2)

    def spread_out(self) -> None:
        self.resume_at = monotonic() + _jitter(DEVICE_SPREAD_S)


class RetryState:
    """One call's failures. Each `after_` method returns if the call may be retried, and raises if not."""

    def __init__(self, retry_window: float, backoff: Backoff) -> None:
        self._retry_window = retry_window
        self._backoff = backoff
        self._latest: type[KilnError] | None = None
        self._disconnects = 0
        self._give_up_at: float | None = None
        self._overloaded_until: float | None = None
        self._dial_pause = 0.0
        self.met_device_failure = False

    @property
    def is_suspect(self) -> bool:
        """Whether the call may be what kills the daemon, and so has to be sent alone."""
        return self.met_device_failure or self._disconnects >= 2

    def after_warm_up(self, duration: float) -> None:
        """Extends the time limit, as a daemon that warms up behind systemd's socket is not absent."""
        if self._give_up_at is not None:
            self._give_up_at += duration

    def after_unsent(self, failure: KilnError, path: str, retry_window: float) -> float:
        """Handles a failure before the request was sent, and returns the time of the next attempt."""
        now = monotonic()
        if self._give_up_at is None:
            self._give_up_at = now + retry_window
        if now >= self._give_up_at:
            if isinstance(failure, (Disconnected, ShuttingDown)):
                failure = NoDaemon(
                    f"no daemon at {path} took the call ({failure}); check that kilnd is running"
                )
            if self._latest in (None, type(failure)):
                raise failure from None
            assert self._latest is not None
            raise self._latest(f"{RETRY_CAUSES[self._latest]}, and then {failure}") from None
        pause = self._dial_pause
        self._dial_pause = min(2 * pause or FIRST_DIAL_PAUSE_S, MAX_DIAL_PAUSE_S)
        return min(now + pause, self._give_up_at)

    def after_overload(self, refusal: KilnError, clobbered: bool) -> None:
        now = monotonic()
        if self._overloaded_until is None:
            self._overloaded_until = now + self._retry_window
        if clobbered or now >= self._overloaded_until:
            raise refusal
        self._backoff.back_off()
        self._begin_outage(Overloaded)

    def after_shutdown(self, refusal: KilnError, clobbered: bool) -> None:
        if clobbered or self._retry_window == 0:
            raise refusal
        self._latest = ShuttingDown

    def after_device_failure(self, refusal: KilnError, clobbered: bool) -> None:
        if (
            clobbered
            or self._retry_window == 0
            or self.met_device_failure
            or self._disconnects >= MAX_RESENDS
        ):
            raise refusal
        self.met_device_failure = True
        self._begin_outage(DeviceError)

    def after_disconnect(self, failure: KilnError, clobbered: bool, written: bool) -> None:
        self._disconnects += 1
        if self._retry_window == 0:
            reason = "reconnect_ms is 0"
        elif self._disconnects > MAX_RESENDS:
            reason = "that has happened to it too often; see the daemon's log"
        elif clobbered:
            reason = "its output overlaps an input; fill the input again, and call anew"
        elif written and self.met_device_failure:
            reason = "the GPU had failed on it before; see the daemon's log"
        else:
            self._begin_outage(DeviceError if self.met_device_failure else Disconnected)
            return
        raise Disconnected(f"{failure}, and the call was not sent again because {reason}") from None

    def _begin_outage(self, cause: type[KilnError]) -> None:
        self._latest, self._give_up_at, self._dial_pause = cause, None, 0.0
