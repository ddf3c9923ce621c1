"""Which backend can run what, and which ones `auto` may take."""

import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from reid_sparse.ops import cpu, cuda, native
from reid_sparse.ops.first_use import first_use_fault

BACKENDS = ("reference", "cpu", "cuda", "triton")

_HAS_TRITON = find_spec("triton") is not None
_KERNELS = {"cpu": ("cpu",), "cuda": ("cuda", "triton")}  # by the kind of device, in order of preference
_faults: dict[tuple[str, torch.device, torch.dtype], str | None] = {}


def launcher(backend: str) -> Any:
    """The backend's `problems.Launcher`. Triton loads on first use."""
    if backend == "triton":
        return import_module("reid_sparse.ops.triton_launch")
    return {"cpu": cpu, "cuda": cuda}[backend].LAUNCHER


def obstacle(backend: str, device: torch.device, dtype: torch.dtype) -> str | None:
    """Why `backend` is not meant for tensors of this kind here, or None if it is."""
    if backend == "reference":
        return None
    if backend == "cpu":
        return None if device.type == "cpu" else f"it needs tensors on the CPU, not on {device}"
    if backend == "triton" and not _HAS_TRITON:
        return "Triton is not installed"
    if backend == "cuda" and native.module().cuda is None:
        return "it was not built, which takes nvcc"
    if dtype == torch.float64:
        return "it has no float64"
    if backend == "triton" and launcher(backend).INTERPRETED:
        return "Triton's interpreter computes bfloat16 wrongly" if dtype == torch.bfloat16 else None
    if device.type != "cuda":
        return f"it needs tensors on a GPU, not on {device}"
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return "it needs an NVIDIA GPU of compute capability 8.0 or newer"
    return None


def _fault(backend: str, device: torch.device, dtype: torch.dtype) -> str | None:
    """What a GPU backend got wrong when it was first used. A fault is said once."""
    key = backend, device, dtype
    if key not in _faults:
        if device.type != "cuda" or backend == "reference" or torch.cuda.is_current_stream_capturing():
            return None
        _faults[key] = first_use_fault(launcher(backend), device, dtype)
        if _faults[key]:
            warnings.warn(f"reid_sparse will not use its {backend} backend on {device}: {_faults[key]}", stacklevel=2)
    return _faults[key]


def candidates(backend: str, device: torch.device, dtype: torch.dtype) -> list[str]:
    """The sound backends that "auto" stands for, or the named one. Refuses a named one that cannot run."""
    if backend == "auto":
        kernels = _KERNELS.get(device.type, ())
        return [n for n in kernels if not (obstacle(n, device, dtype) or _fault(n, device, dtype))] or ["reference"]
    if backend not in BACKENDS:
        raise ValueError(f"backend must be auto, {', '.join(BACKENDS)}; got {backend!r}")
    if reason := obstacle(backend, device, dtype) or _fault(backend, device, dtype):
        raise ValueError(f"backend {backend!r} cannot run: {reason}")
    return [backend]


@torch.compiler.assume_constant_result
def uses_reference(backend: str, device: torch.device, dtype: torch.dtype) -> bool:
    return candidates(backend, device, dtype) == ["reference"]


def describe_choice(backend: str, device: torch.device, dtype: torch.dtype = torch.float32) -> str:
    names = candidates(backend, device, dtype)
    return names[0] if len(names) == 1 else f"the faster of {' and '.join(names)}"


def describe_backends() -> dict[str, str]:
    """One line on the state of each backend on this machine."""
    states = {"reference": "plain PyTorch; any device"}
    states["cpu"] = f"built; {cpu.instruction_set()}, {torch.get_num_threads()} threads"
    present = {"cuda": native.module().cuda is not None, "triton": _HAS_TRITON}
    for backend, word in (("cuda", "built"), ("triton", "installed")):
        if not present[backend]:
            states[backend] = f"not {word}" + (" (nvcc was missing or switched off)" if backend == "cuda" else "")
        elif not torch.cuda.is_available():
            states[backend] = f"{word}; no GPU found"
        else:
            where = backend, torch.device("cuda", torch.cuda.current_device()), torch.float32
            states[backend] = f"{word}; {obstacle(*where) or _fault(*where) or 'agrees with the reference'}"
    return states
