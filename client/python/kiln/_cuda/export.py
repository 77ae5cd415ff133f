"""Where the daemon finds a tensor during one request."""

from typing import Any

from kiln._cuda.allocation import Allocation


class Export:
    """A tensor that the daemon uses where it lies. `offset` is in bytes, and `strides` are in elements."""

    __slots__ = ("_tensor", "allocation", "offset", "strides")

    def __init__(self, tensor: Any, allocation: Allocation, offset: int, strides: tuple[int, ...]) -> None:
        self._tensor = tensor  # The reference keeps PyTorch from reusing the memory.
        self.allocation = allocation
        self.offset = offset
        self.strides = strides

    def finish(self, succeeded: bool) -> None:
        """Releases the tensor once the daemon has finished with it. Only the first call counts."""
        self._tensor = None
