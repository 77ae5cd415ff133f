"""Failures on this side of the socket, as the exceptions that the daemon's would be."""

from kiln.errors import DeviceError, OutOfMemory, Unsupported

__all__ = ["DriverError", "OutOfMemory", "Unsupported"]


class DriverError(DeviceError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status
