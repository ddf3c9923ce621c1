"""Which backend can run what, and which one `auto` takes."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch

from reid_sparse.ops import cpu

BACKENDS = ("reference", "cpu", "triton")

_HAS_TRITON = find_spec("triton") is not None


def launcher(backend: str) -> ModuleType:
    """The module with the backend's `forward` and `backward`. Triton loads on first use."""
    return cpu if backend == "cpu" else import_module("reid_sparse.ops.triton_launch")


def obstacle(backend: str, device: torch.device, dtype: torch.dtype) -> str | None:
    """Why `backend` cannot multiply tensors of this kind, or None if it can."""
    if backend == "cpu" and device.type != "cpu":
        return f"it needs tensors on the CPU, not on {device}"
    if backend != "triton":
        return None
    if not _HAS_TRITON:
        return "Triton is not installed"
    if dtype == torch.float64:
        return "it has no float64"
    if device.type == "cuda":
        if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
            return "it needs an NVIDIA GPU of compute capability 8.0 or newer"
    elif device.type != "cpu" or not launcher(backend).INTERPRETED:
        return f"it needs tensors on a GPU, not on {device}"
    if dtype == torch.bfloat16 and launcher(backend).INTERPRETED:
        return "Triton's interpreter computes bfloat16 wrongly"
    return None


@torch.compiler.assume_constant_result
def choose_backend(backend: str, device: torch.device, dtype: torch.dtype) -> str:
    """Resolves "auto", and refuses a backend that cannot run here."""
    if backend == "auto":
        native = {"cpu": "cpu", "cuda": "triton"}.get(device.type, "reference")
        return "reference" if obstacle(native, device, dtype) else native
    if backend not in BACKENDS:
        raise ValueError(f"backend must be auto, {', '.join(BACKENDS)}; got {backend!r}")
    if reason := obstacle(backend, device, dtype):
        raise ValueError(f"backend {backend!r} cannot run: {reason}")
    return backend


def describe_backends() -> dict[str, str]:
    """One line on the state of each backend on this machine."""
    try:
        cpu_state = f"built; {cpu.instruction_set()}, {torch.get_num_threads()} threads"
    except RuntimeError as error:
        cpu_state = f"unusable: {error}"
    if not _HAS_TRITON:
        triton_state = "unusable: Triton is not installed"
    elif not torch.cuda.is_available():
        triton_state = "installed; no GPU found"
    else:
        reason = obstacle("triton", torch.device("cuda"), torch.float32)
        triton_state = f"unusable: {reason}" if reason else "installed; compiles on first use"
    return {"reference": "plain PyTorch; any device", "cpu": cpu_state, "triton": triton_state}
