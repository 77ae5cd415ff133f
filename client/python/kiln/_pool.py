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

UNMAP_TIMEOUT_S = 2.0

AnyRequest = Union[Request, DirectRequest]


class Pool:
    def __init__(self, max_idle: int) -> None:
        self._max_idle = max_idle
        self._exporter: Any = None
        self._lock = threading.RLock()
        self._all: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._idle: list[Connection] = []
        # These lists unite all connections' mappings, so that a call checks each segment once.
        self._regions: list[Region] = []
        self._allocations: list[Any] = []
        self.generation = 0  # rises whenever a mapped segment is found freed
        self.orphans: dict[Connection, AnyRequest] = {}
        self.closed = False

    def add(self, connection: Connection) -> None:
        with self._lock:
            self._all.add(connection)
        connection.generation = self.generation

    def take(self) -> Connection | None:
        """Returns the most recently used connection, which has the most mappings."""
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def give_back(self, connection: Connection) -> None:
        if connection.pending or len(self._idle) >= self._max_idle or self._holds_dead_memory(connection):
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

    def _is_alive(self, segment: Any) -> bool:
        alive: bool = segment.alive if type(segment) is Region else self._exporter.is_alive(segment)
        return alive

    def _holds_dead_memory(self, connection: Connection) -> bool:
        return connection.generation != self.generation and not all(
            map(self._is_alive, connection.region_ids)
        )

    def note_mappings(self) -> None:
        with self._lock:
            self._note({segment for connection in self._all for segment in connection.region_ids.copy()})

    def _note(self, segments: Collection[Any]) -> None:
        self._regions = [segment for segment in segments if type(segment) is Region]
        self._allocations = [segment for segment in segments if type(segment) is not Region]

    def maps_dead_memory(self) -> bool:
        for region in self._regions:
            if not region.alive:
                return True
        allocations = self._allocations
        return bool(allocations) and not self._exporter.are_alive(allocations)

    def unmap_dead(self, deadline: float) -> Steps[None]:
        """Unmaps freed memory, which a mapping keeps alive. Busy connections do so at their next call."""
        with self._lock:
            self.generation += 1
            self._note(list(filter(self._is_alive, self._regions + self._allocations)))
        for connection in self._idle.copy():
            try:
                self._idle.remove(connection)
            except ValueError:  # a call has taken it
                continue
            try:
                yield from self.unmap_dead_regions(connection, deadline)
            except BaseException as failure:
                connection.close()
                if not isinstance(failure, KilnError):
                    raise
            else:
                self.give_back(connection)

    def unmap_dead_regions(self, connection: Connection, deadline: float) -> Steps[None]:
        generation = self.generation
        if connection.generation != generation:
            yield from connection.unmap_dead(self._is_alive, deadline)
            connection.generation = generation

    def unmap_dead_now(self) -> None:
        run_blocking(self.unmap_dead(monotonic() + UNMAP_TIMEOUT_S))

    # ---- Orphans: requests whose call has ended without a reply ----

    def abandon(self, connection: Connection, request: AnyRequest) -> None:
        """Keeps the request, and with it all its memory, until the daemon has finished with it."""
        with self._lock:
            if not connection.closed:
                self.orphans[connection] = request
                connection.cancel()

    def reap(self) -> None:
        with self._lock:
            for connection in [connection for connection in self.orphans if connection.has_ended()]:
                connection.close()
                self.orphans.pop(connection).release(False)

    # ---- Ending ----

    def close(self) -> None:
        self.closed = True
        self._note(())
        self.close_idle()
        self.reap()

    def close_in_child(self) -> None:
        for connection in self._all:
            connection.close_own_copy()
