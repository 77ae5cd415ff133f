"""A piece of GPU memory that another process can map."""

from dataclasses import dataclass, field

# The driver packs allocations into blocks of this size, and an IPC handle opens whole blocks.
BLOCK_BYTES = 2 << 20


@dataclass(eq=False)
class Allocation:
    """Compared by identity: there is one for each of the driver's buffer ids, which are never reused."""

    buffer_id: int
    device: int
    base: int
    size: int
    handle: bytes = field(repr=False)
    device_uuid: bytes = field(repr=False)
    is_pooled: bool = False
    is_gone: bool = False
