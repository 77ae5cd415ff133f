"""Shares PyTorch's GPU memory with the daemon, through libcuda.so.1 alone. Nothing here knows a socket."""

from kiln._cuda.allocation import Allocation
from kiln._cuda.export import Export
from kiln._cuda.exporter import Exporter, release_gpu_memory, shared_exporter

__all__ = ["Allocation", "Export", "Exporter", "release_gpu_memory", "shared_exporter"]
