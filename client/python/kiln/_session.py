"""Takes a call from its parameters to its results, with retries. Both clients drive these steps."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep
from typing import Any, NamedTuple

from kiln import _address
from kiln._connection import Connection, out_of_time
from kiln._heap import Heap
from kiln._pool import AnyRequest, Pool
from kiln._request import Request
from kiln._retry import Backoff, RetryState
from kiln._schema import NO_SCHEMA, Operator, operators_of
from kiln._waiting import Steps, Wait
from kiln.errors import (
    DeviceError,
    Disconnected,
    KilnError,
    NoDaemon,
    Overloaded,
    ShuttingDown,
    SystemFailure,
    TooLarge,
    Unsupported,
)

# How long a cancelled request has to end by itself, before its access to the caller's memory is revoked.
DEADLINE_GRACE_S, INTERRUPTION_GRACE_S = 0.1, 1.0
RECHECK_S = 0.001
# A call on GPU tensors polls this many times longer, since the GPU idles while a sleeping caller wakes.
GPU_SPINS = 20
RETRYABLE = (Disconnected, ShuttingDown, Overloaded, DeviceError, NoDaemon, SystemFailure)


class Settings(NamedTuple):
    """A client's options, with times in seconds."""

    timeout: float
    connect: float
    reconnect: float
    spin: float
    inline_bytes: int
    pool_bytes: int
    connections: int
    yields: bool


class _Call:
    connection: Connection | None = None
    retries: RetryState | None = None
    sending = False  # the connection's latest request is the call's own

    def __init__(self, request: AnyRequest, deadline: float) -> None:
        self.request = request
        self.deadline = deadline

    @property
    def unanswered(self) -> Connection | None:
        """The connection, if the daemon may still be using the call's memory."""
        connection = self.connection
        is_pending = connection and self.sending and connection.pending
        return connection if is_pending and self.request.shares_memory else None


class Session:
    def __init__(self, path: str | os.PathLike[str] | None, settings: Settings) -> None:
        self._given_path = path
        self.address = _address.find(path)
        self.settings = settings
        self.heap = Heap(settings.pool_bytes)
        self.inline_bytes = settings.inline_bytes
        self.operators = operators_of({})  # only `info`, until the first handshake
        self._schemas: object = ()
        self._has_connected = False
        self._reset()
        _sessions.add(self)

    def _reset(self) -> None:
        self._pool = Pool(self.settings.connections)
        self.exporter: Callable[[], Any] = self._pool.exporter
        self._backoff = Backoff()
        self._active: set[_Call] = set()
        self._suspects: list[_Call] = []  # the first is sent alone, and the other calls wait

    def call(self, request: AnyRequest, began: float) -> Steps[dict[str, Any]]:
        settings, pool = self.settings, self._pool
        if pool.closed:
            raise Disconnected("the client is closed")
        if pool.orphans:
            pool.reap()
        if _closed_pools:
            _reap_closed_pools()
        if self.heap.unreferenced:
            self.heap.collect()
        if request.method not in self.operators:
            yield from self.describe(request.method, began)
        call = _Call(request, began + settings.timeout)
        # Unmapping comes before the request waits for the caller's kernels, after which the GPU idles.
        if pool.maps_dead_memory():
            yield from pool.unmap_dead(call.deadline)
        try:
            try:
                if query := request.build(self):
                    question, resume = query
                    resume((yield from self.call(question, began)))
                while True:
                    try:
                        if call.retries or self._suspects or self._backoff.resume_at > began:
                            yield from self._wait_until_allowed(call)
                        self._active.add(call)
                        connection = call.connection = pool.take()
                        if connection is None:
                            connection = yield from self._connect(call)
                        shared = True
                        if connection.generation != pool.generation or not connection.has_mapped(
                            request.segments
                        ):
                            shared = yield from self._update_mappings(connection, call)
                        encoded = request.encode(connection.region_ids, shared)
                        # Threads that poll would only take the interpreter from each other.
                        spin = settings.spin if len(self._active) == 1 else 0
                        spin *= GPU_SPINS if request.on_gpu and not settings.yields else 1
                        connection.started, call.sending = False, True
                        results = yield from connection.exchange(
                            request.method, encoded, call.deadline, spin, on_sent=request.on_sent
                        )
                        break
                    except RETRYABLE as cause:
                        retry_at = self._prepare_retry(call, cause)
                    yield Wait(min(retry_at, call.deadline))
                self._backoff.overload_pause = 0.0
                self._leave(call)
                if request.on_gpu:
                    request.release(True)
            except BaseException as failure:
                yield from self._end_early(call, failure)
                yield from self._revoke(call, failure)
                raise
        except BaseException as failure:  # the clean-up may itself have been interrupted
            yield from self._revoke(call, failure)
            raise
        return request.decode(results)

    def describe(self, method: str, began: float) -> Steps[Operator]:
        """Asks for the schemas, as the first call must, and one of a method that the daemon did not list."""
        self._learn((yield from self.call(Request("info", {}, None), began)))
        if self._schemas is None and method not in ("health", "stats"):
            raise Unsupported("this kilnd is too old to publish its operators' schemas; upgrade it")
        return self.operators.get(method, NO_SCHEMA)

    def _learn(self, info: dict[str, Any]) -> None:
        """The remembered plans stay unless the schemas have changed, as after an upgrade."""
        if (schemas := info.get("operators")) != self._schemas:
            self.operators, self._schemas = operators_of(info), schemas

    def _wait_until_allowed(self, call: _Call) -> Steps[None]:
        while True:
            now = monotonic()
            if self._pool.closed:
                raise Disconnected("the client is closed")
            if now >= call.deadline:
                raise out_of_time()
            first = self._suspects[:1]
            if now < self._backoff.resume_at:
                yield Wait(min(self._backoff.resume_at, call.deadline))
            elif first and (first[0] is not call or self._active):
                yield Wait(now + RECHECK_S)
            else:
                return

    def _connect(self, call: _Call) -> Steps[Connection]:
        if not self._has_connected:
            self.address = _address.find(self._given_path)
        dialled_at = monotonic()
        connection = Connection(_address.dial(self.address), self.address.path, self.settings.yields)
        call.connection = connection
        self._pool.add(connection)
        self._learn((yield from connection.handshake(call.deadline)))
        self._has_connected = True
        if call.retries:
            call.retries.after_warm_up(monotonic() - dialled_at)
            if call.retries.met_device_failure:
                self._backoff.spread_out()
                yield Wait(min(self._backoff.resume_at, call.deadline))
        return connection

    def _update_mappings(self, connection: Connection, call: _Call) -> Steps[bool]:
        before = set(connection.region_ids)
        try:
            yield from self._pool.unmap_dead_regions(connection, call.deadline)
            return (yield from connection.map(call.request.segments, call.deadline))
        finally:
            if before != set(connection.region_ids):
                self._pool.note_mappings()

    def _prepare_retry(self, call: _Call, cause: KilnError) -> float:
        # kilnd closes a connection only after its request has ended, but something else may have broken it.
        orphan = call.unanswered
        lost = orphan is not None and orphan.written and not orphan.replied
        if lost:
            call.request.revoke()
        retry_at = self._recover(call, cause)
        if lost:
            call.request.rebuild(self)
        return retry_at

    def _recover(self, call: _Call, cause: KilnError) -> float:
        """Returns the time of the next attempt, or raises if there is to be none."""
        settings, connection = self.settings, call.connection
        if self._pool.closed:
            raise cause
        retries = call.retries = call.retries or RetryState(settings.reconnect, self._backoff)
        sent = call.sending and connection is not None and connection.started
        written = sent and connection is not None and connection.written
        clobbered = sent and call.request.clobbers_input
        if sent and isinstance(cause, SystemFailure):
            raise cause
        call.connection, call.sending = None, False
        call.request.on_sent = None
        self._active.discard(call)
        if connection and isinstance(cause, Overloaded):
            self._pool.give_back(connection)
        elif connection:
            # The idle connections lead to the same daemon.
            connection.close()
            self._pool.close_idle()

        retry_at = 0.0
        if connection and isinstance(cause, Overloaded):
            retries.after_overload(cause, clobbered)
        elif sent and isinstance(cause, DeviceError):
            if call.request.method == "health":
                raise cause  # a failed device is the answer to `health`
            retries.after_device_failure(cause, clobbered)
        elif sent and isinstance(cause, Disconnected):
            retries.after_disconnect(cause, clobbered, written)
        else:
            if sent and isinstance(cause, ShuttingDown):
                retries.after_shutdown(cause, clobbered)
            retry_window = settings.reconnect if self._has_connected else settings.connect
            # A connection that broke while it lay idle says nothing of the daemon that is there now.
            if not (connection and connection.has_served and not sent):
                retry_at = retries.after_unsent(cause, self.address.path, retry_window)
        if retries.is_suspect and call not in self._suspects:
            self._suspects.append(call)
        return retry_at

    def _leave(self, call: _Call) -> None:
        connection, call.connection = call.connection, None
        if connection:
            connection.has_served = True
            self._pool.give_back(connection)
        self._deactivate(call)

    def _deactivate(self, call: _Call) -> None:
        self._active.discard(call)
        if call.retries and call in self._suspects:
            self._suspects.remove(call)

    def _end_early(self, call: _Call, failure: BaseException) -> Steps[None]:
        connection = call.connection
        if orphan := call.unanswered:
            self._pool.abandon(orphan, call.request)
            self._deactivate(call)
            waits_longer = call.request.caller_outputs and not isinstance(failure, KilnError)
            until = monotonic() + (INTERRUPTION_GRACE_S if waits_longer else DEADLINE_GRACE_S)
            while not (orphan.closed or isinstance(failure, GeneratorExit)) and (now := monotonic()) < until:
                yield Wait(now + RECHECK_S)
                self._pool.reap()
            return
        if connection and (isinstance(failure, TooLarge) or not isinstance(failure, KilnError)):
            # The daemon may be closing it, or the record of its mappings may have been cut short.
            call.connection = None
            connection.close()
        self._leave(call)
        call.request.release(False)

    def _revoke(self, call: _Call, failure: BaseException) -> Steps[None]:
        """Ends once the daemon cannot change the caller's memory, and holds interruptions until then."""
        interruption, must_block = None, isinstance(failure, GeneratorExit)
        while orphan := call.unanswered:
            try:
                self._pool.abandon(orphan, call.request)
                self._deactivate(call)
                self._pool.reap()
                self._keep_orphans_if_closed()
                if (orphan.closed and orphan.replied) or call.request.revoke() or orphan.closed:
                    call.connection = None
                elif must_block:
                    sleep(RECHECK_S)
                else:
                    yield Wait(monotonic() + RECHECK_S)
            except BaseException as another:
                must_block |= isinstance(another, GeneratorExit)
                interruption = another
        if interruption:
            raise interruption

    def close(self) -> None:
        self._pool.close()
        self.heap.close()
        self._keep_orphans_if_closed()

    def _keep_orphans_if_closed(self) -> None:
        if self._pool.closed and self._pool.orphans and self._pool not in _closed_pools:
            _closed_pools.append(self._pool)

    def after_fork_in_child(self) -> None:
        closed = self._pool.closed
        self._pool.close_in_child()
        self._reset()
        self._pool.closed = closed


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()

# Closed clients' pools stay here while they have orphans, whose GPU memory the daemon may still write.
_closed_pools: list[Pool] = []


def _reap_closed_pools() -> None:
    for pool in _closed_pools.copy():
        pool.reap()
        if not pool.orphans:
            with suppress(ValueError):  # another thread was first
                _closed_pools.remove(pool)


def _after_fork_in_child() -> None:
    for session in list(_sessions):
        session.after_fork_in_child()
    for pool in _closed_pools:
        pool.close_in_child()
    _closed_pools.clear()


os.register_at_fork(after_in_child=_after_fork_in_child)
