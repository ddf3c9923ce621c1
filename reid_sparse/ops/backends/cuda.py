"""The `cuda` backend: the CUDA C++ kernels, on torch's current stream."""

from typing import Any

import torch

from reid_sparse.ops import gpu
from reid_sparse.ops.backends import matmul, native
from reid_sparse.ops.jobs import Pairs, Plan, Tensors
from reid_sparse.ops.torch_internals import raw_stream


class CudaLauncher(native.NativeLauncher):
    def kernels(self) -> Any:
        return native.module().cuda

    def target(self, device: torch.device) -> native.LaunchTarget:
        return gpu.multiprocessors(device), device.index, gpu.tf32_allowed()

    def stream(self, device: torch.device) -> int:
        return raw_stream(device)

    def plan_pairs(self, job: Pairs, operands: Tensors, masks: Tensors) -> Plan:
        return matmul.LAUNCHER.plan_pairs(job, operands, masks)


LAUNCHER = CudaLauncher()
