"""The extension in client/python/native. A link is one client of libkiln with at most one call.

A parameter is a bool, int, float, str, bytes, a pair of integers, MessagePack in a bytearray, or a tensor.
A tensor is a View of _views.py, a DLPack capsule, or has the buffer protocol or DLPack's exchange API.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

_Stream: TypeAlias = tuple[int, Callable[[int, int], int], Callable[[int], None]]  # with allocate and release

version: str

def operators() -> bytes:
    """The schemas of `info`, in MessagePack."""

def survey(method: str, parameters: Mapping[str, Any], types: list[type], /) -> tuple[Any, bool, int] | None:
    """Gives None unless `prepare` can take each parameter as it is, and each tensor has one of `types`.

    It then gives the first tensor or None for a NumPy array, whether any is PyTorch's, and their GPU or -1.
    """

class EmbeddedLink:
    def __new__(cls, backend: int, threads: int, /) -> EmbeddedLink: ...
    def prepare(self, method: str, parameters: Mapping[str, Any], stream: _Stream | None, /) -> None: ...
    def plan(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        """The type and shape of each result whose size does not depend on the data."""

    def run(self, outputs: dict[str, Any], /) -> Any:
        """Ends the call. Gives each output's rows or result's type, shape and bytes, or `info` packed."""

    def finish(self) -> None:
        """Drops a call that was prepared."""

    def check(self) -> None:
        """Raises the error that the GPU has found in the data of an enqueued call, if there is one."""

class RemoteLink:
    path: str
    copies: bool
    """The connection leads through a proxy."""
    is_held_as_suspect: bool
    """The call may be what kills the daemon, and waits for `send_suspect`."""
    is_turned_away: bool
    """The call is unsent, since the daemon has no room for the connection."""
    may_be_written: bool
    """A daemon may yet write the call's outputs."""
    refused_slot: int | None
    """The region that the daemon would not map, if that failed the call."""

    def __new__(
        cls, path: bytes | None, connect_ms: int, reconnect_ms: int, spin_us: int, /
    ) -> RemoteLink: ...
    def twin(self) -> RemoteLink:
        """Another link to the same daemon. What one twin learns of an outage, all know."""

    def follow(self, other: RemoteLink, /) -> None:
        """Keeps to the socket that the other link has found."""

    def adopt(self, address: int, size: int, memfd: int, handle: bytes = ..., uuid: bytes = ..., /) -> int:
        """Gives a slot to a memfd's mapping, or to a GPU's allocation."""

    def drop(self, slot: int, timeout_ms: int, /) -> bool:
        """Has the daemon unmap a region. With a time-out, tells whether it has confirmed that."""

    def submit(
        self, method: str, parameters: dict[str, Any], outputs: dict[str, Any], seconds_left: float, /
    ) -> None: ...
    def wait(self, seconds: float, /) -> bool:
        """Whether the daemon has finished with the call. It returns early, so that signals are handled."""

    def abandon(self) -> None:
        """Cancels the call, and drops its reply."""

    def send_suspect(self) -> None: ...
    def result(self) -> bytes: ...
    def finish(self) -> None: ...
    def fileno(self) -> int: ...
    def close(self) -> None: ...
