"""Builds the CUDA kernels for the host, against emulator/cuda/device.h."""

import ctypes
import importlib.util
import os
import shlex
import subprocess
import sysconfig
from pathlib import Path

import pybind11

from reid_sparse.ops import gpu
from reid_sparse.ops.backends import native

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
H100_PROCESSORS = 132


class Counts(ctypes.Structure):
    """`Counts` of emulator/cuda/device.h."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            "only_counts",
            "launches",
            "tensor_core_steps",
            "loaded_bytes",
            "multiplying_blocks",
            "multiplying_warps",
        )
    )


def build(binary):
    emulator = HERE / "emulator"
    includes = emulator, CSRC, pybind11.get_include(), sysconfig.get_path("include")
    flags = "-std=c++17 -fPIC -fvisibility=hidden -fno-strict-aliasing " + os.environ.get("CXXFLAGS", "")
    flags += " -DREID_SPARSE_CUDA -D_reid_sparse_C=_emulated -Dreid_sparse=emulated"
    guards = "-include", emulator / "cuda" / "guards.h"
    compiler = ["c++", *shlex.split(flags), *guards, *(f"-I{path}" for path in includes)]
    bindings = binary.with_name("bindings.o")
    subprocess.run([*compiler, "-O0", "-c", CSRC / "bindings.cpp", "-o", bindings], check=True)
    kernel_flags = "-O1", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"
    sources = bindings, "-xc++", CSRC / "cuda" / "kernels.cu"
    subprocess.run([*compiler, *kernel_flags, "-shared", *sources, "-o", binary], check=True)


def load(binary):
    spec = importlib.util.spec_from_file_location("_emulated", binary)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def cleared_counts(module):
    counts = Counts.in_dll(ctypes.CDLL(module.__file__), "emulator_counts")
    ctypes.memset(ctypes.addressof(counts), 0, ctypes.sizeof(counts))
    return counts


class EmulatedLauncher(native.NativeLauncher):
    processors = H100_PROCESSORS

    def kernels(self):
        return native.module().cuda

    def target(self, device):
        return self.processors, 0, gpu.tf32_allowed()
