"""Finds the daemon's socket, and opens it."""

from __future__ import annotations

import os
import socket
import struct
from typing import NamedTuple

from kiln.errors import BadArgument, KilnError, NoDaemon, Overloaded, SystemFailure

SYSTEM_SOCKET = "/run/kiln/kiln.sock"
SHARED_TMP = "/tmp"
MAX_PATH = 107
CREDENTIALS = struct.Struct("iII")
OWN_DAEMON = "start your own daemon with `kilnd --socket PATH` and set KILN_SOCKET to that path"


class Address(NamedTuple):
    path: str
    in_shared_tmp: bool = False  # where anyone could have made the socket


def _system_service_exists() -> bool:
    try:
        os.stat(SYSTEM_SOCKET)
    except OSError as failure:
        # A folder that is closed to this user counts, so that the error says which group to join.
        return isinstance(failure, PermissionError)
    return True


def find(path: str | os.PathLike[str] | None) -> Address:
    if chosen := (os.environ.get("KILN_SOCKET") if path is None else os.fspath(path)):
        address = Address(chosen)
    elif path is not None:
        raise BadArgument("path: found an empty string, expected a socket's path or None")
    else:
        runtime = os.environ.get("XDG_RUNTIME_DIR")
        address = Address(f"{runtime or f'{SHARED_TMP}/kiln-{os.geteuid()}'}/kiln.sock", not runtime)
        if not os.path.exists(address.path) and _system_service_exists():
            address = Address(SYSTEM_SOCKET)
    if (length := len(os.fsencode(address.path))) > MAX_PATH:
        raise BadArgument(f"the socket's path has {length} bytes, expected at most {MAX_PATH}")
    return address


def _refusal(path: str, failure: OSError) -> KilnError:
    if isinstance(failure, BlockingIOError):
        return Overloaded(f"kilnd at {path} is not accepting connections; try again later")
    if isinstance(failure, PermissionError):
        return SystemFailure(f"this user may not open {path}; join the socket's group, or {OWN_DAEMON}")
    return NoDaemon(
        f"no daemon answers at {path} ({failure.strerror}); start one with `kilnd --socket {path}`, "
        "set KILN_SOCKET, or use `with kiln.private_daemon() as daemon: "
        "kiln.use(kiln.Client(daemon.path))`"
    )


def _peer_user(connected: socket.socket) -> int:
    credentials = connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    return int(CREDENTIALS.unpack(credentials)[1])


def _check_peer(connected: socket.socket, path: str) -> None:
    user = _peer_user(connected)
    if user not in (0, os.geteuid()):
        raise NoDaemon(f"{path} is served by user {user}, who is neither you nor root; {OWN_DAEMON}")


def dial(address: Address) -> socket.socket:
    """Returns a connected, non-blocking socket."""
    try:
        fresh = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    except OSError as failure:
        raise SystemFailure(f"socket: {failure.strerror}") from None
    try:
        fresh.setblocking(False)
        fresh.connect(address.path)
        if address.in_shared_tmp:
            _check_peer(fresh, address.path)
    except BaseException as failure:
        fresh.close()
        if isinstance(failure, OSError):
            raise _refusal(address.path, failure) from None
        raise
    return fresh
