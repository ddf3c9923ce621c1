"""With no GPU, tests of the `cuda` backend run its kernels on the host, against emulator/cuda/device.h."""

import importlib.util
import os
import shlex
import subprocess
import sysconfig
from pathlib import Path

import pybind11
import pytest
import torch

from reid_sparse.ops import backends, cuda, native

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"


@pytest.fixture(scope="session")
def emulated_module(tmp_path_factory):
    binary = tmp_path_factory.mktemp("emulator") / "_emulated.so"
    includes = HERE / "emulator", CSRC, pybind11.get_include(), sysconfig.get_path("include")
    flags = "-std=c++17 -O1 -shared -fPIC -fvisibility=hidden -fno-strict-aliasing -Wno-unknown-pragmas"
    flags += " -fsanitize=alignment -fsanitize-undefined-trap-on-error " + os.environ.get("CXXFLAGS", "")
    flags += " -DREID_SPARSE_CUDA -D_reid_sparse_C=_emulated -Dreid_sparse=emulated"
    sources = CSRC / "bindings.cpp", "-xc++", CSRC / "cuda" / "kernels.cu"
    subprocess.run(
        ["c++", *shlex.split(flags), *(f"-I{path}" for path in includes), *sources, "-o", binary], check=True
    )
    spec = importlib.util.spec_from_file_location("_emulated", binary)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class EmulatedLauncher(native.NativeLauncher):
    def target(self, device):
        return native.Target(native.module().cuda, workers=5, tf32=cuda.tf32_allowed())


@pytest.fixture(autouse=True)
def emulate_cuda(request):
    parameters = getattr(request.node, "callspec", None) and request.node.callspec.params
    with pytest.MonkeyPatch.context() as patch:
        if parameters and (parameters.get("backend"), parameters.get("device")) == ("cuda", "cpu"):
            module = request.getfixturevalue("emulated_module")
            patch.setattr(native, "module", lambda: module)
            patch.setattr(cuda, "LAUNCHER", EmulatedLauncher())
            patch.setattr(backends, "obstacle", lambda *_: None)
        yield


@pytest.fixture(autouse=True)
def poisoned_allocations():
    """In this mode torch fills new memory with NaN or 0xFF, which shows up any entry that a kernel fails to write."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)
