"""Which backend can run what."""

import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import torch

from reid_sparse.ops.backends import cpu, cuda, matmul, native
from reid_sparse.ops.jobs import Launcher
from reid_sparse.ops.torch_internals import constant_when_compiled

BACKENDS = ("reference", "matmul", "cpu", "cuda", "triton")
HAS_TRITON = find_spec("triton") is not None

# Our own kernels, by the kind of device, in order of preference. Where none can run, `matmul` does.
_KERNELS = {"cpu": ("cpu",), "cuda": ("cuda", "triton")}

_faults: dict[tuple[str, torch.device, torch.dtype], str] = {}


def launcher(backend: str) -> Launcher:
    """Returns the backend's launcher. Triton loads on first use."""
    if backend == "matmul":
        return matmul.LAUNCHER
    if backend == "triton":
        return import_module("reid_sparse.ops.backends.triton.launch").LAUNCHER
    return cpu.LAUNCHER if backend == "cpu" else cuda.LAUNCHER


def check_name(backend: str) -> None:
    if backend != "auto" and backend not in BACKENDS:
        raise ValueError(f"backend must be auto, {', '.join(BACKENDS)}; got {backend!r}")


def obstacle(backend: str, device: torch.device, dtype: torch.dtype) -> str | None:
    """Returns why `backend` cannot take tensors of this kind here, or None if it can."""
    if (backend, device, dtype) in _faults:
        return _faults[backend, device, dtype]
    if backend in ("reference", "matmul"):
        return None
    if backend in ("cpu", "cuda") and (fault := native.load_error()):
        return fault
    if backend == "cpu":
        return None if device.type == "cpu" else f"it needs tensors on the CPU, not on {device}"
    if backend == "triton" and not HAS_TRITON:
        return "Triton is not installed"
    if backend == "cuda" and native.module().cuda is None:
        return "it was not built, which takes nvcc"
    if dtype == torch.float64:
        return "it has no float64"
    if backend == "triton" and import_module("triton").knobs.runtime.interpret:
        return "Triton's interpreter computes bfloat16 wrongly" if dtype == torch.bfloat16 else None
    if device.type != "cuda":
        return f"it needs tensors on a GPU, not on {device}"
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return "it needs an NVIDIA GPU of compute capability 8.0 or newer"
    return None


def disable(backend: str, device: torch.device, dtype: torch.dtype, fault: str) -> None:
    """Switches a backend off for this device and dtype, and warns of the fault."""
    _faults[backend, device, dtype] = fault
    warnings.warn(f"reid_sparse will not use its {backend} backend for {dtype} on {device}: {fault}", stacklevel=2)


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def candidates(backend: str, device: torch.device, dtype: torch.dtype) -> list[str]:
    """Returns the backends that "auto" stands for, or the named one. Refuses a named one that cannot run."""
    check_name(backend)
    if backend == "auto":
        kernels = _KERNELS.get(device.type, ())
        if kernels and (fault := native.load_error()):
            _warn_once(f"reid_sparse runs without its compiled kernels, so more slowly: {fault}")
        return [*(name for name in kernels if not obstacle(name, device, dtype)), "matmul"]
    if reason := obstacle(backend, device, dtype):
        raise ValueError(f"backend {backend!r} cannot run: {reason}")
    return [backend]


@cache
def _only_candidate_is_matmul(backend: str, device: torch.device, dtype: torch.dtype) -> bool:
    return candidates(backend, device, dtype) == ["matmul"]


@constant_when_compiled
def has_only_matmul(backend: str, device: torch.device, dtype: torch.dtype) -> bool:
    """Returns whether none of our own kernels is a candidate. It is asked at every call, so it is cached."""
    return _only_candidate_is_matmul(backend, device, dtype)
