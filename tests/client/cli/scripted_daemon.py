"""A stand-in for the daemon, for replies that the real one does not give."""

import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgpack

# From a method and its parameters to the result, or to the code of an error. None sends nothing.
Script = Callable[[str, dict[str, Any]], dict[str, Any] | str | None]


@contextmanager
def scripted_daemon(script: Script) -> Iterator[Path]:
    """Serves connections one after the other."""
    with tempfile.TemporaryDirectory(prefix="kiln-") as folder, socket.socket(socket.AF_UNIX) as listener:
        path = Path(folder, "kiln.sock")
        listener.bind(str(path))
        listener.listen()
        thread = threading.Thread(target=_serve, args=(listener, script), daemon=True)
        thread.start()
        try:
            yield path
        finally:
            listener.shutdown(socket.SHUT_RDWR)
        thread.join()


def recording(info: dict[str, Any], seen: dict[str, Any]) -> Script:
    """Answers `info` as given, and puts any other method's parameters into `seen`."""
    return lambda method, params: info if method == "info" else seen.update(params) or {}


def _serve(listener: socket.socket, script: Script) -> None:
    with suppress(OSError):  # the listener was shut down
        while True:
            _answer(listener.accept()[0], script)


def _answer(peer: socket.socket, script: Script) -> None:
    with peer, peer.makefile("rb", buffering=0) as stream, suppress(ConnectionError):
        for _, request_id, method, (params,) in msgpack.Unpacker(stream):
            answer = script(method, params)
            if method == "info" and isinstance(answer, dict):
                answer = {"operators": {}} | answer
            if isinstance(answer, str):
                peer.sendall(msgpack.packb([1, request_id, {"code": answer, "message": "as scripted"}, None]))
            elif answer is not None:
                peer.sendall(msgpack.packb([1, request_id, None, answer]))
