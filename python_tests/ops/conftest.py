"""With no GPU, tests of the `cuda` backend run its kernels on the host."""

import os

import pytest
import torch
from filelock import FileLock

from reid_sparse.ops.backends import cuda, native, registry
from reid_sparse.ops.dispatch import plans

from . import emulation


@pytest.fixture(scope="session")
def emulated_module(tmp_path_factory):
    """One process builds it for all of this run's."""
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    binary = folder / "_emulated.so"
    with FileLock(folder / "emulator.lock"):
        if not binary.exists():
            emulation.build(binary)
    return emulation.load(binary)


@pytest.fixture
def emulator(emulated_module, monkeypatch):
    """Makes the `cuda` backend take tensors on the CPU. Gives the emulator's counts."""
    monkeypatch.setattr(native, "module", lambda: emulated_module)
    monkeypatch.setattr(cuda, "LAUNCHER", emulation.EmulatedLauncher())
    monkeypatch.setattr(registry, "obstacle", lambda *_: None)
    return emulation.cleared_counts(emulated_module)


@pytest.fixture(autouse=True)
def emulate_cuda_on_the_cpu(request):
    parameters = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    if (parameters.get("backend"), parameters.get("device")) == ("cuda", "cpu"):
        request.getfixturevalue("emulator")


@pytest.fixture(autouse=True, scope="session")
def quick_triton_interpreter():
    with pytest.MonkeyPatch.context() as patch:
        if registry.HAS_TRITON and os.environ.get("TRITON_INTERPRET") == "1":
            from . import triton_interpreter

            triton_interpreter.speed_up(patch)
        yield


@pytest.fixture
def quick_inductor():
    """Inductor writes scalar C++. Trying out each of the processor's vector instruction sets takes it seconds."""
    from torch._inductor import config

    with config.patch({"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False, "compile_threads": 1}):
        yield


@pytest.fixture(autouse=True)
def no_plans_of_other_tests():
    plans.forget()
    yield
    plans.forget()


@pytest.fixture(autouse=True)
def poisoned_allocations():
    """In this mode torch fills new memory with NaN or 0xFF, which shows up any entry that a kernel fails to write."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def matmul_settings():
    before = torch.backends.cuda.matmul.fp32_precision
    yield torch.backends.cuda.matmul
    torch.backends.cuda.matmul.fp32_precision = before


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)
