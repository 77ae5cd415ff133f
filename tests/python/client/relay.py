"""Stands between a client and a real daemon, to record requests and to inject faults into chosen ones."""

import os
import socket
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgpack

OPERATORS = ("nms", "ctc_loss", "ctc_align", "rnnt_loss", "rnnt_simple_loss")


class Break(threading.Event):
    """As a fate: the client loses its connection, and the daemon gets the request once this is set."""


class Relay:
    """Operator requests meet `fates` in turn: "drop", an error's code, raw bytes, or an event to wait for.

    Without `descriptors` it is a proxy.
    """

    def __init__(self, daemon: Path, *fates: object, descriptors: bool = True) -> None:
        self.fates = list(fates)
        self.requests: list[tuple[str, dict[str, Any]]] = []
        self.answered: list[str] = []  # the methods that the daemon has replied to
        self.connections: list[socket.socket] = []
        self._daemon = daemon
        self._descriptors = descriptors
        self._folder = tempfile.TemporaryDirectory(prefix="kiln-")
        self.path = f"{self._folder.name}/kiln.sock"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.path)
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._folder.cleanup()

    def sent(self, method: str) -> list[dict[str, Any]]:
        return [parameters for name, parameters in self.requests if name == method]

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, peer: socket.socket) -> None:
        self.connections.append(peer)
        with peer, socket.socket(socket.AF_UNIX) as daemon, suppress(OSError):
            daemon.connect(str(self._daemon))
            requests, replies = msgpack.Unpacker(), msgpack.Unpacker(daemon.makefile("rb", buffering=0))
            while (received := socket.recv_fds(peer, 1 << 16, 1))[0]:
                data, descriptors, _, _ = received
                requests.feed(data)
                for request in requests:
                    _, number, method, (parameters,) = request
                    self.requests.append((method, parameters))
                    fate = self.fates.pop(0) if self.fates and method in OPERATORS else None
                    if fate == "drop":
                        return
                    if isinstance(fate, str):
                        fate = msgpack.packb([1, number, {"code": fate, "message": "as scripted"}, None])
                    if isinstance(fate, bytes):
                        peer.sendall(fate)
                        continue
                    if isinstance(fate, Break):
                        peer.shutdown(socket.SHUT_RDWR)
                    if isinstance(fate, threading.Event):
                        fate.wait()
                    if descriptors and self._descriptors:
                        socket.send_fds(daemon, [msgpack.packb(request)], descriptors)
                    else:
                        daemon.sendall(msgpack.packb(request))
                    reply = next(replies)
                    self.answered.append(method)
                    peer.sendall(msgpack.packb(reply))
                for descriptor in descriptors:
                    os.close(descriptor)
            peer.shutdown(socket.SHUT_RDWR)  # a forked child may have a copy
