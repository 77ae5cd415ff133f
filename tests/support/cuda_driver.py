"""The few calls of the CUDA driver that share memory, on the first GPU's primary context."""

import ctypes
import functools
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from tests.support.gpu_block import Allocation
from tests.support.tensors import Array, address

HANDLE_BYTES = 64
UUID_BYTES = 16

# cuda.h renames some functions to _v2. The symbols without it are other, older functions.
SIGNATURES: dict[str, list[Any]] = {
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
    "cuInit": [c_uint],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetUuid_v2": [c_void_p, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxSetCurrent": [c_void_p],
    "cuCtxSynchronize": [],
    "cuMemAlloc_v2": [POINTER(c_uint64), c_size_t],
    "cuMemFree_v2": [c_uint64],
    "cuMemGetAddressRange_v2": [POINTER(c_uint64), POINTER(c_size_t), c_uint64],
    "cuMemcpyHtoD_v2": [c_uint64, c_void_p, c_size_t],
    "cuMemcpyDtoH_v2": [c_void_p, c_uint64, c_size_t],
    "cuIpcGetMemHandle": [c_void_p, c_uint64],
}


class CudaDriver:
    """A Driver works only on the thread that made it."""

    def __init__(self) -> None:
        library = ctypes.CDLL("libcuda.so.1")
        self._functions = {name: getattr(library, name) for name in SIGNATURES}
        for name, function in self._functions.items():
            function.argtypes = SIGNATURES[name]
        device, context, uuid = c_int(), c_void_p(), ctypes.create_string_buffer(UUID_BYTES)
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(device), 0)
        self._call("cuDeviceGetUuid_v2", uuid, device)
        self._call("cuDevicePrimaryCtxRetain", byref(context), device)
        self._call("cuCtxSetCurrent", context)
        self.uuid = uuid.raw

    def allocate(self, size: int) -> int:
        pointer = c_uint64()
        self._call("cuMemAlloc_v2", byref(pointer), size)
        return pointer.value

    def free(self, pointer: int) -> None:
        self._call("cuMemFree_v2", pointer)

    def allocation_holding(self, pointer: int) -> Allocation:
        base, size, handle = c_uint64(), c_size_t(), ctypes.create_string_buffer(HANDLE_BYTES)
        self._call("cuMemGetAddressRange_v2", byref(base), byref(size), pointer)
        self._call("cuIpcGetMemHandle", handle, base)
        return Allocation(handle.raw, self.uuid, base.value)

    def write(self, pointer: int, source: Array) -> None:
        self._call("cuMemcpyHtoD_v2", pointer, address(source), source.nbytes)
        # A copy from pageable memory returns once it is staged, which may be before it arrives.
        self._call("cuCtxSynchronize")

    def read(self, pointer: int, target: Array) -> None:
        self._call("cuMemcpyDtoH_v2", address(target), pointer, target.nbytes)

    def _call(self, name: str, *arguments: Any) -> None:
        if status := self._functions[name](*arguments):
            text = c_char_p()
            self._functions["cuGetErrorName"](status, byref(text))
            raise RuntimeError(f"{name} failed with {status}, {(text.value or b'unknown').decode()}")


@functools.cache
def driver() -> CudaDriver:
    return CudaDriver()
