"""Where the daemon finds a tensor during one request."""

from typing import Any

from kiln._cuda.allocation import Allocation


class Export:
    """A tensor that the daemon uses where it lies. `offset` is in bytes, and `strides` are in elements."""

    __slots__ = ("_tensor", "allocation", "offset", "strides")

    def __init__(self, tensor: Any, allocation: Allocation, offset: int, strides: tuple[int, ...]) -> None:
        self._tensor = tensor  # Keeps PyTorch from giving its memory to another.
        self.allocation = allocation
        self.offset = offset
        self.strides = strides

    def finish(self, succeeded: bool) -> None:
        """For when the daemon no longer touches the memory. Only the first call counts."""
        self._tensor = None
