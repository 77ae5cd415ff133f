"""The ctypes declarations, against the CUDA toolkit's own header."""

import ctypes
import os
import re
from pathlib import Path

import pytest

from kiln._cuda import libcuda

HEADER = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include", "cuda.h")
INTEGER_BYTES = {"int": 4, "unsigned int": 4, "CUresult": 4, "CUdevice": 4, "size_t": 8, "CUdeviceptr": 8}
HANDLES = {"CUcontext", "CUstream", "CUevent"}


@pytest.fixture(scope="module")
def header():
    if not HEADER.exists():
        pytest.skip(f"there is no {HEADER}")
    return HEADER.read_text(errors="replace")


def test_constants(header):
    defined = dict(re.findall(r"^(?:#define)? +(CU\w+) +=? *(0x[\da-f]+|[1-9]\d*)\b", header, re.MULTILINE))
    ours = {name: value for name, value in vars(libcuda).items() if name.startswith("CU")}
    assert ours == {name: int(defined[name], 0) for name in ours}


def test_prototypes(header):
    for symbol, types in libcuda.PROTOTYPES.items():
        name = symbol.removesuffix("_v2")
        if renamed := re.search(rf"#define {name} +(?:\w+\()?(\w+)", header):
            assert renamed[1] == symbol
        parameters = re.search(rf"CUDAAPI {name}\((.*?)\)", header)[1].split(", ")
        for parameter, ours in zip(parameters, types, strict=True):
            theirs = parameter.rpartition(" ")[0]
            if "*" in parameter or theirs in HANDLES:
                assert ours is ctypes.c_void_p or hasattr(ours, "contents"), symbol
            else:
                assert ctypes.sizeof(ours) == INTEGER_BYTES[theirs], symbol
