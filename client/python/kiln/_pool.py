"""A client's connections: idle ones, and those whose abandoned request the daemon may still be running."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Collection
from time import monotonic
from typing import Any, Union

from kiln._connection import Connection
from kiln._direct_request import DirectRequest
from kiln._region import Region
from kiln._request import Request
from kiln._waiting import Steps, run_blocking
from kiln.errors import KilnError

UNMAP_PATIENCE_S = 2.0

AnyRequest = Union[Request, DirectRequest]


class Pool:
    def __init__(self, most_idle: int) -> None:
        self._most_idle = most_idle
        self._exporter: Any = None
        self._lock = threading.RLock()
        self._all: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._idle: list[Connection] = []
        # What any connection has mapped, so that each is checked once for a call.
        self._regions: list[Region] = []
        self._allocations: list[Any] = []
        self.deaths = 0  # how often one of those was found freed
        self.strays: dict[Connection, AnyRequest] = {}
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
            self._note({home for connection in self._all for home in connection.region_ids.copy()})

    def _note(self, homes: Collection[Any]) -> None:
        self._regions = [home for home in homes if type(home) is Region]
        self._allocations = [home for home in homes if type(home) is not Region]

    def maps_dead_memory(self) -> bool:
        for region in self._regions:
            if not region.alive:
                return True
        allocations = self._allocations
        return bool(allocations) and not self._exporter.are_alive(allocations)

    def unmap_dead(self, deadline: float) -> Steps[None]:
        """A mapping keeps freed memory alive. Busy connections see the new count of deaths in their turn."""
        with self._lock:
            self.deaths += 1
            self._note(list(filter(self._is_alive, self._regions + self._allocations)))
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

    def abandon(self, connection: Connection, request: AnyRequest) -> None:
        """Keeps the request, and with it all its memory, until the daemon has let go."""
        with self._lock:
            if not connection.closed:
                self.strays[connection] = request
                connection.cancel()

    def reap(self) -> None:
        with self._lock:
            for connection in [connection for connection in self.strays if connection.has_ended()]:
                connection.close()
                self.strays.pop(connection).release(False)

    # ---- Ending ----

    def close(self) -> None:
        self.closed = True
        self._note(())
        self.close_idle()
        self.reap()

    def close_in_child(self) -> None:
        for connection in self._all:
            connection.close_own_copy()
