"""The `cuda` backend: the CUDA C++ kernels, on torch's current stream."""

from functools import cache
from typing import Any

import torch

from reid_sparse.ops import native


@cache
def multiprocessors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count


def tf32_allowed() -> bool:
    """torch's switch for matrix products. This reading of it follows the older ways to set it too."""
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


class CudaLauncher(native.NativeLauncher):
    def target(self, device: torch.device) -> native.Target:
        stream = torch.cuda.current_stream(device).cuda_stream
        return native.Target(native.module().cuda, multiprocessors(device), stream, device.index, tf32_allowed())

    def run(self, problem: Any, device: torch.device) -> None:
        with torch.cuda.device(device):  # the kernels select their device, and this puts the caller's back
            super().run(problem, device)


LAUNCHER = CudaLauncher()
