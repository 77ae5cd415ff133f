"""Decides whether a call that has met a setback is sent again, and when. The rules are libkiln's."""

from __future__ import annotations

import os
from time import monotonic

from kiln.errors import DeviceError, Disconnected, KilnError, NoDaemon, Overloaded, ShuttingDown

MAX_RESENDS = 3  # a request that kills the daemon must not go on killing its successors
FIRST_DIAL_PAUSE_S, MAX_DIAL_PAUSE_S = 0.001, 0.032
FIRST_OVERLOAD_PAUSE_S, MAX_OVERLOAD_PAUSE_S = 0.002, 0.256
DEVICE_SPREAD_S = 0.25

SETBACKS: dict[type[KilnError], str] = {
    DeviceError: "kilnd's GPU failed",
    ShuttingDown: "kilnd shut down",
    Overloaded: "kilnd was overloaded",
    Disconnected: "the connection broke",
}


def _jitter(longest: float) -> float:
    """Leaves the program's seeded generator alone, and differs between forked workers."""
    return longest * os.urandom(1)[0] / 256


class Pacing:
    """When a client's calls may go on. Clients that were refused together must not come back together."""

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


class Setbacks:
    """One call's history. Each `after_` method returns if the call may go on, and raises its end if not."""

    def __init__(self, patience: float, pacing: Pacing) -> None:
        self._patience = patience
        self._pacing = pacing
        self._latest: type[KilnError] | None = None
        self._losses = 0
        self._give_up_at: float | None = None
        self._overloaded_until: float | None = None
        self._dial_pause = 0.0
        self.met_device_failure = False

    @property
    def is_suspect(self) -> bool:
        return self.met_device_failure or self._losses >= 2

    def after_warm_up(self, duration: float) -> None:
        """A daemon that was warming up behind a held socket has not been away."""
        if self._give_up_at is not None:
            self._give_up_at += duration

    def after_obstacle(self, obstacle: KilnError, path: str, patience: float) -> float:
        """For a call that did not get as far as being sent. Gives the time of its next try."""
        now = monotonic()
        if self._give_up_at is None:
            self._give_up_at = now + patience
        if now >= self._give_up_at:
            if isinstance(obstacle, (Disconnected, ShuttingDown)):
                obstacle = NoDaemon(
                    f"no daemon at {path} took the call ({obstacle}); check that kilnd is running"
                )
            if self._latest in (None, type(obstacle)):
                raise obstacle from None
            assert self._latest is not None
            raise self._latest(f"{SETBACKS[self._latest]}, and then {obstacle}") from None
        pause = self._dial_pause
        self._dial_pause = min(2 * pause or FIRST_DIAL_PAUSE_S, MAX_DIAL_PAUSE_S)
        return min(now + pause, self._give_up_at)

    def after_overload(self, refusal: KilnError, spoilt: bool) -> None:
        now = monotonic()
        if self._overloaded_until is None:
            self._overloaded_until = now + self._patience
        if spoilt or now >= self._overloaded_until:
            raise refusal
        self._pacing.back_off()
        self._begin_outage(Overloaded)

    def after_shutdown(self, refusal: KilnError, spoilt: bool) -> None:
        if spoilt or self._patience == 0:
            raise refusal
        self._latest = ShuttingDown

    def after_device_failure(self, refusal: KilnError, spoilt: bool) -> None:
        if spoilt or self._patience == 0 or self.met_device_failure or self._losses >= MAX_RESENDS:
            raise refusal
        self.met_device_failure = True
        self._begin_outage(DeviceError)

    def after_loss(self, loss: KilnError, spoilt: bool, written: bool) -> None:
        self._losses += 1
        if self._patience == 0:
            reason = "reconnect_ms is 0"
        elif self._losses > MAX_RESENDS:
            reason = "that has happened to it too often; see the daemon's log"
        elif spoilt:
            reason = "its output overlaps an input; fill the input again, and call anew"
        elif written and self.met_device_failure:
            reason = "the GPU had failed on it before; see the daemon's log"
        else:
            self._begin_outage(DeviceError if self.met_device_failure else Disconnected)
            return
        raise Disconnected(f"{loss}, and the call was not sent again because {reason}") from None

    def _begin_outage(self, cause: type[KilnError]) -> None:
        self._latest, self._give_up_at, self._dial_pause = cause, None, 0.0
