"""The state of the backends, in words."""

import torch

from reid_sparse.ops.backends import cpu, native, registry
from reid_sparse.ops.function import core_product


def describe_choice(backend: str, device: torch.device, dtype: torch.dtype = torch.float32) -> str:
    """Says what `backend` stands for on this device. Refuses a named one that cannot run."""
    *others, last = registry.candidates(backend, device, dtype)
    if not others:
        return last
    if device.type == "cpu":
        return "cpu"
    return f"the fastest of {', '.join(others)} and {last}"


def _try_on_the_gpu(backend: str) -> str:
    if not torch.cuda.is_available():
        return "no GPU found"
    u, core, v = (torch.zeros(shape, device="cuda") for shape in ((19, 11), (11, 37, 35), (19, 35)))
    try:
        core_product(u, core, v, backend=backend)
    except ValueError as error:
        return str(error)
    return "agrees with plain products"


def describe_backends() -> dict[str, str]:
    """Returns one line on the state of each backend on this machine."""
    fault = native.load_error()
    states = {
        "reference": "plain PyTorch; any device",
        "matmul": "torch's matrix products; any device",
        "cpu": fault or f"built; {cpu.instruction_set()}, {torch.get_num_threads()} threads",
        "cuda": fault or "not built (nvcc was missing or switched off)",
        "triton": "not installed",
    }
    if not fault and native.module().cuda is not None:
        states["cuda"] = f"built; {_try_on_the_gpu('cuda')}"
    if registry.HAS_TRITON:
        states["triton"] = f"installed; {_try_on_the_gpu('triton')}"
    return states
