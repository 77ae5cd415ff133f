"""One socket, which carries one request at a time, and the segments that are mapped on it.

A segment is memory that the daemon can map: a host `Region` or a CUDA `Allocation`.
"""

from __future__ import annotations

import array
import select
import socket
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

import msgpack

from kiln._region import Region
from kiln._waiting import YIELD, Spinner, Steps, Wait, await_exit
from kiln.errors import (
    BadArgument,
    BadReply,
    Deadline,
    Disconnected,
    OutOfMemory,
    Overloaded,
    SystemFailure,
    TooLarge,
    Unsupported,
    error_of,
)

MAX_MAPPINGS = 64
RECEIVE_BYTES = 256 << 10
MAX_KEPT_BUFFER_BYTES = 1 << 20
MAX_ID = 2**32 - 1
NO_SIGNAL = int(socket.MSG_NOSIGNAL)


def out_of_time() -> Deadline:
    return Deadline("kilnd did not answer within the client's timeout_ms")


class Connection:
    def __init__(self, connected: socket.socket, path: str, yields: bool) -> None:
        self._socket = connected
        self._path = path
        self._yields = yields
        self._poller = select.poll()
        self._poller.register(connected, select.POLLIN)
        self._buffer = memoryview(bytearray(RECEIVE_BYTES))
        self._renew_codecs()
        self._spinner = Spinner()
        self._id = 0
        self._max_mappings = MAX_MAPPINGS
        self.region_ids: dict[Any, int] = {}  # by host region or CUDA allocation, least recently used first
        self.copies = False  # host regions are copied, as file descriptors do not reach the daemon
        self._daemon_pid = 0  # a daemon with a GPU reports it when it maps a region
        self.has_served = False
        self.closed = False
        self.generation = 0  # the pool's generation when this connection's mappings were last checked

        # The state of the latest request:
        self.started = False  # some of it may have been written
        self.written = False
        self.pending = False  # the stream is not at the start of an exchange
        self.replied = False  # some of the reply has come, so kilnd has finished with the request

    def _renew_codecs(self) -> None:
        self._packer = msgpack.Packer()
        self._unpacker = msgpack.Unpacker(max_buffer_size=0, read_size=16 << 10)

    def exchange(
        self,
        method: str,
        parameters: dict[str, Any],
        deadline: float,
        spin: float = 0,
        descriptor: int = -1,
        on_sent: Callable[[], None] | None = None,
    ) -> Steps[dict[str, Any]]:
        self._id = self._id % MAX_ID + 1
        self.started = self.written = self.replied = False
        try:
            message = self._packer.pack((0, self._id, method, (parameters,)))
        except (TypeError, ValueError, OverflowError) as fault:
            raise BadArgument(f"a parameter of {method} cannot be sent: {fault}") from None
        self.pending = True
        sent = self._send(message, descriptor)
        if 0 <= sent < len(message):
            yield from self._send_rest(memoryview(message), sent, descriptor, deadline)
        else:
            self.written = sent > 0
        if self._yields:
            yield YIELD
        if on_sent:
            on_sent()

        poll, unpacker, received = self._poller.poll, self._unpacker, 0
        ready = spin > 0 and self._spinner.finds(poll, spin)
        while True:
            while not (ready or poll(0)):
                if monotonic() >= deadline:
                    raise out_of_time()
                yield Wait(deadline, self._socket.fileno())
            ready = False
            try:
                count = self._socket.recv_into(self._buffer)
            except BlockingIOError:
                continue
            except ConnectionError:
                count = 0
            if count == 0:
                self._await_daemon_exit()
                raise Disconnected("kilnd closed the connection")
            self.replied = True
            received += count
            try:
                unpacker.feed(self._buffer[:count])
                reply = unpacker.unpack()
                break
            except msgpack.OutOfData:
                continue
            except (ValueError, TypeError, msgpack.UnpackException) as fault:
                raise self._bad_reply(f"it is no MessagePack ({fault!r})") from None
        if received + len(message) > MAX_KEPT_BUFFER_BYTES:
            self._renew_codecs()
        return self._result_of(reply)

    def _send(self, data: bytes | memoryview, descriptor: int) -> int:
        """Returns the bytes sent, or -1 if the peer has stopped reading, whose reply can still be read."""
        started, self.started = self.started, True
        try:
            if descriptor < 0:
                return self._socket.send(data, NO_SIGNAL)
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor]))
            return self._socket.sendmsg([data], [rights], NO_SIGNAL)
        except OSError as failure:
            if failure.errno is None:  # from a signal handler
                raise
            self.started = started
            if isinstance(failure, BlockingIOError):
                return 0
            if isinstance(failure, ConnectionError):
                return -1
            raise SystemFailure(f"send: {failure.strerror}") from None

    def _send_rest(self, message: memoryview, sent: int, descriptor: int, deadline: float) -> Steps[None]:
        while sent < len(message):
            if monotonic() >= deadline:
                raise out_of_time()
            yield Wait(deadline, self._socket.fileno(), writing=True)
            refused_early = self._poller.poll(0)
            if refused_early or (count := self._send(message[sent:], -1 if sent else descriptor)) < 0:
                return
            sent += count
        self.written = True

    def _result_of(self, reply: Any) -> dict[str, Any]:
        if type(reply) is not list or len(reply) != 4 or reply[0] != 1:
            raise self._bad_reply("it is not [1, id, error, result]")
        _, number, error, result = reply
        if error is None and number == self._id and type(result) is dict and self.written:
            self.pending = False
            return result
        if type(error) is not dict or number not in (0, self._id):
            raise self._bad_reply("it answers no request")
        failure = error_of(str(error.get("code")), str(error.get("message")))
        if number == 0:
            raise failure if isinstance(failure, Overloaded) else Disconnected(str(failure))
        self.pending = not self.written
        raise failure

    def _bad_reply(self, fault: str) -> BadReply:
        return BadReply(f"a bad reply came from {self._path}: {fault}; check that this is kilnd's socket")

    def handshake(self, deadline: float) -> Steps[dict[str, Any]]:
        """Returns `info`. Connecting proves little: a dying daemon, or a proxy with none, accepts too."""
        info = yield from self.exchange("info", {}, deadline)
        self._max_mappings = min(MAX_MAPPINGS, info.get("limits", {}).get("max_regions", MAX_MAPPINGS))
        return info

    # ---- Regions ----

    def has_mapped(self, segments: list[Any]) -> bool:
        ids = self.region_ids
        for segment in segments:
            if segment not in ids:
                return False
            ids[segment] = ids.pop(segment)
        return True

    def map(self, segments: list[Any], deadline: float) -> Steps[bool]:
        """Maps segments in the daemon. Returns False if the host regions have to be copied instead."""
        shared = True
        for segment in segments:
            if segment in self.region_ids:
                continue
            if isinstance(segment, Region):
                shared = (
                    shared and not self.copies and (yield from self._map_host(segment, segments, deadline))
                )
            elif self.copies:
                raise Unsupported("GPU tensors cannot be shared through a proxy")
            else:
                yield from self._evict_if_full(segments, deadline)
                handle = {"handle": segment.handle, "device": segment.device_uuid}
                self._note_mapping(segment, (yield from self.exchange("region.map_cuda", handle, deadline)))
        return shared

    def _map_host(self, region: Region, needed: list[Any], deadline: float) -> Steps[bool]:
        yield from self._evict_if_full(needed, deadline)
        try:
            mapped = yield from self.exchange(
                "region.map", {"size": region.size}, deadline, 0, region.descriptor
            )
        except (Unsupported, TooLarge, OutOfMemory) as refusal:
            self.copies = isinstance(refusal, Unsupported)
            return False
        self._note_mapping(region, mapped)
        return True

    def _note_mapping(self, segment: Any, reply: dict[str, Any]) -> None:
        self.region_ids[segment] = reply["region"]
        self._daemon_pid = reply.get("pid", 0)

    def _evict_if_full(self, needed: list[Any], deadline: float) -> Steps[None]:
        spare = [segment for segment in self.region_ids if segment not in needed]
        if spare and len(self.region_ids) >= self._max_mappings:
            yield from self._unmap(spare[0], deadline)

    def unmap_dead(self, is_alive: Callable[[Any], bool], deadline: float) -> Steps[None]:
        for segment in [segment for segment in self.region_ids if not is_alive(segment)]:
            yield from self._unmap(segment, deadline)

    def _unmap(self, segment: Any, deadline: float) -> Steps[None]:
        yield from self.exchange("region.unmap", {"region": self.region_ids[segment]}, deadline)
        del self.region_ids[segment]

    # ---- Ending ----

    def cancel(self) -> None:
        """Ends the connection so that `has_ended` tells when the daemon has finished with the request.

        An interruption may have lost bytes of the reply, so this goes by the end of the stream, which follows
        the last answer.
        """
        with suppress(OSError):
            if self.written:
                self._socket.send(msgpack.packb((0, self._id + 1, "cancel", ({"id": self._id},))), NO_SIGNAL)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def has_ended(self) -> bool:
        try:
            while not self.closed and self._socket.recv_into(self._buffer):
                self.replied = True
        except BlockingIOError:
            return False
        except ConnectionError:
            pass
        if not self.closed:
            self._await_daemon_exit()
        return True

    def _await_daemon_exit(self) -> None:
        """A killed daemon's socket closes before the driver stops its kernels, so this waits for its exit."""
        if self._daemon_pid and self.written and not self.replied:
            await_exit(self._daemon_pid)
            self._daemon_pid = 0

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # reaches the daemon whatever copies a fork has made
        self.close_own_copy()

    def close_own_copy(self) -> None:
        self.closed = True
        self._socket.close()
        self.region_ids = {}
