"""The probes of host_probes.h."""

from ctypes import c_bool, c_double, c_size_t

import numpy as np

from bench.common.call_trips import timing_loops

# Every request and reply has at least this many bytes beside its tensors' values.
ENVELOPE_BYTES = 32

SOCKET_TRIALS = 3
MAX_TRIPS = 300
TRIAL_BYTES = 16 << 20

# The probed sizes go from within the first-level cache to past the last.
MEMORY_SIZES = [1 << power for power in range(15, 29)]


def socket_us(request_bytes: int = 0, reply_bytes: int = 0) -> float:
    """The best of a few medians."""
    probe = timing_loops().probe_socket
    probe.restype = c_bool
    sizes = request_bytes + ENVELOPE_BYTES, max(reply_bytes, ENVELOPE_BYTES)
    times = (c_double * min(TRIAL_BYTES // sum(sizes) + 3, MAX_TRIPS))()

    def trial() -> float:
        if not probe(*map(c_size_t, sizes), c_size_t(len(times)), times):
            raise OSError("the socket's probe failed")
        return float(np.median(list(times)))

    return min(trial() for _ in range(SOCKET_TRIALS))


def memory_rates(kind: str) -> list[tuple[int, float]]:
    """For "read" or "copy": sizes, and the bytes a second at which one thread gets through that many."""
    probe = getattr(timing_loops(), f"probe_{kind}_us")
    probe.restype = c_double
    times = [probe(c_size_t(size), c_size_t(TRIAL_BYTES // size + 2)) for size in MEMORY_SIZES]
    if min(times) < 0:
        raise MemoryError(f"no memory for the {kind} probe")
    return [(size, 1e6 * size / time) for size, time in zip(MEMORY_SIZES, times, strict=True)]


def multiply_adds_per_second() -> float:
    probe = timing_loops().probe_multiply_adds_per_second
    probe.restype = c_double
    return float(probe())
