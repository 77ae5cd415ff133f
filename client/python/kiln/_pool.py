"""A client's connections: idle ones, and those whose abandoned request the daemon may still be running."""

from __future__ import annotations

import threading
import weakref
from time import monotonic
from typing import Any

from kiln._connection import Connection
from kiln._heap import Region
from kiln._request import Request
from kiln._waiting import Steps, run_blocking
from kiln.errors import KilnError

UNMAP_PATIENCE_S = 2.0


class Pool:
    def __init__(self, most_idle: int) -> None:
        self._most_idle = most_idle
        self._exporter: Any = None
        self._lock = threading.RLock()
        self._all: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._idle: list[Connection] = []
        self._mapped: tuple[Any, ...] = ()  # on any connection, so that each is checked once for a call
        self.deaths = 0  # how often one of those was found freed
        self.strays: dict[Connection, Request] = {}
        self.closed = False

    def add(self, connection: Connection) -> None:
        with self._lock:
            self._all.add(connection)
        connection.swept_at = self.deaths

    def take(self) -> Connection | None:
        """The latest used, which has the most mapped."""
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def give_back(self, connection: Connection) -> None:
        if connection.pending or len(self._idle) >= self._most_idle or self._holds_dead_memory(connection):
            connection.close()
            return
        self._idle.append(connection)
        if self.closed:
            self.close_idle()

    def close_idle(self) -> None:
        while connection := self.take():
            connection.close()

    # ---- Mappings ----

    def exporter(self) -> Any:
        if self._exporter is None:
            from kiln._cuda import shared_exporter

            self._exporter = shared_exporter()
            self._exporter.watch(self.unmap_dead_now)
        return self._exporter

    def _is_alive(self, home: Any) -> bool:
        alive: bool = home.alive if type(home) is Region else self._exporter.is_alive(home)
        return alive

    def _holds_dead_memory(self, connection: Connection) -> bool:
        return connection.swept_at != self.deaths and not all(map(self._is_alive, connection.region_ids))

    def note_mappings(self) -> None:
        with self._lock:
            self._mapped = tuple({home for connection in self._all for home in connection.region_ids.copy()})

    def maps_dead_memory(self) -> bool:
        return not all(map(self._is_alive, self._mapped))

    def unmap_dead(self, deadline: float) -> Steps[None]:
        """A mapping keeps freed memory alive. Busy connections see the new count of deaths in their turn."""
        with self._lock:
            self.deaths += 1
            self._mapped = tuple(filter(self._is_alive, self._mapped))
        for connection in self._idle.copy():
            try:
                self._idle.remove(connection)
            except ValueError:  # a call has taken it
                continue
            try:
                yield from self.sweep(connection, deadline)
            except BaseException as failure:
                connection.close()
                if not isinstance(failure, KilnError):
                    raise
            else:
                self.give_back(connection)

    def sweep(self, connection: Connection, deadline: float) -> Steps[None]:
        deaths = self.deaths
        if connection.swept_at != deaths:
            yield from connection.unmap_dead(self._is_alive, deadline)
            connection.swept_at = deaths

    def unmap_dead_now(self) -> None:
        run_blocking(self.unmap_dead(monotonic() + UNMAP_PATIENCE_S))

    # ---- Strays ----

    def abandon(self, connection: Connection, request: Request) -> None:
        """Keeps the request, and with it all its memory, until the daemon has let go."""
        with self._lock:
            self.strays[connection] = request
            connection.cancel()

    def reap(self) -> None:
        with self._lock:
            for connection in [connection for connection in self.strays if connection.has_ended()]:
                request = self.strays.pop(connection)
                connection.close()
                request.release(False)

    def may_be_overwritten(self, homes: list[Any]) -> bool:
        with self._lock:
            self.reap()
            return any(home in stray.written_homes for stray in self.strays.values() for home in homes)

    # ---- Ending ----

    def close(self) -> None:
        self.closed = True
        self._mapped = ()
        self.close_idle()
        self.reap()

    def close_in_child(self) -> None:
        for connection in self._all:
            connection.close_own_copy()
