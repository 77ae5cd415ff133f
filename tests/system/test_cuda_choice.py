"""Which GPUs a build is for, given stand-ins for nvcc and nvidia-smi."""

import os

import pytest

from tests.support.settings import ROOT
from tests.system.tools import run

NVCC = """case $1 in
--version) echo 'Cuda compilation tools, release 12.4, V12.4.131' ;;
--list-gpu-code) printf 'sm_%s\\n' 50 70 75 80 86 87 89 90 ;;
esac"""

# A script cannot enable a language, so it shows the choice and ends there.
SCRIPT = f"""cmake_minimum_required(VERSION 3.18)
macro(enable_language)
    message(NOTICE "chosen: ${{CMAKE_CUDA_ARCHITECTURES}}")
    return()
endmacro()
include("{ROOT}/cmake/Cuda.cmake")
"""


def configure(folder, nvidia_smi, asked=""):
    for name, body in {"nvcc": NVCC, "nvidia-smi": nvidia_smi}.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    (folder / "choose.cmake").write_text(SCRIPT)
    return run(
        "cmake",
        *("-DKILN_CUDA=ON", f"-DKILN_CUDA_ARCHITECTURES={asked}", "-P", folder / "choose.cmake"),
        environment={"PATH": f"{folder}:{os.environ['PATH']}", "CUDACXX": str(folder / "nvcc")},
    )


@pytest.mark.parametrize(
    ("nvidia_smi", "asked", "chosen"),
    [
        ("echo 9.0", "", "90"),
        ("echo 8.6; echo 6.1; echo 7.5; echo 8.6", "", "86;75"),
        ("echo 12.0", "", "90"),
        ("exit 9", "all", "75-real;80-real;87-real;90"),
        ("echo 8.6", "75-real;90", "75-real;90"),
    ],
)
def test_the_chosen_architectures(tmp_path, nvidia_smi, asked, chosen):
    assert configure(tmp_path, nvidia_smi, asked) == f"chosen: {chosen}\n"


@pytest.mark.parametrize("nvidia_smi", ["echo 7.0", "echo NVML library version: 580.95; exit 18"])
def test_without_a_usable_gpu_it_says_why_and_how_to_get_cuda(tmp_path, nvidia_smi):
    printed = configure(tmp_path, nvidia_smi)
    assert printed.startswith("Building for the CPU alone, since nvidia-smi shows no GPU")
    assert "-DKILN_CUDA_ARCHITECTURES=all" in printed
    assert "chosen" not in printed
