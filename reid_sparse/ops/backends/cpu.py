"""The `cpu` backend: the C++ kernels, on torch's threads."""

import os
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from reid_sparse.errors import SetupError
from reid_sparse.ops.argument_checks import HALF_DTYPES
from reid_sparse.ops.backends import gradient_memory, native
from reid_sparse.ops.jobs import AdamStep, Backward, Contraction, Pairs, Plan, Tensors


@cache
def instruction_set() -> str:
    """Returns the fastest instruction set that this processor runs, or the one that REID_SPARSE_CPU_ISA names."""
    supported: list[str] = list(native.module().cpu)
    name = os.environ.get("REID_SPARSE_CPU_ISA", supported[0])
    if name not in supported:
        raise SetupError(f"REID_SPARSE_CPU_ISA is {name!r}, but this processor runs only {', '.join(supported)}")
    return name


def _widened(operands: Tensors) -> list[Tensor]:
    """Converts the operands to float32, and keeps the order of each in memory."""
    return [operand.float() for operand in operands]


def _in_float32(
    make_plan: Callable[[Tensors, Tensors], Plan], operands: Tensors, masks: Tensors, dtypes: Sequence[torch.dtype]
) -> Plan:
    """Makes a plan for operands that the kernels cannot read as they are. `dtypes` are those of its results."""
    plan = make_plan(_widened(operands), masks)

    def widening(operands: Tensors, masks: Tensors) -> list[Tensor]:
        results = plan(_widened(operands), masks)
        return [result.to(dtype) for result, dtype in zip(results, dtypes, strict=True)]

    return widening


class CpuLauncher(native.NativeLauncher):
    def kernels(self) -> Any:
        return native.module().cpu[instruction_set()]

    def target(self, device: torch.device) -> native.LaunchTarget:
        return torch.get_num_threads(), 0, False

    def core_gradient_memory(self, core: Tensor) -> Tensor:
        return gradient_memory.allocate(core)

    def plan_forward(self, operands: Tensors, masks: Tensors) -> Plan:
        if operands[0].dtype == torch.float16:
            return _in_float32(super().plan_forward, operands, masks, [torch.float16])
        return super().plan_forward(operands, masks)

    def plan_backward(self, job: Backward, operands: Tensors, masks: Tensors) -> Plan:
        if operands[0].dtype == torch.float16:
            dtypes = [operand.dtype for operand in job.differentiated(operands)]
            return _in_float32(partial(super().plan_backward, job), operands, masks, dtypes)
        return super().plan_backward(job, operands, masks)

    def plan_contraction(self, job: Contraction, operands: Tensors, masks: Tensors) -> Plan:
        if operands[0].dtype in HALF_DTYPES:
            return _in_float32(partial(super().plan_contraction, job), operands, masks, [operands[0].dtype])
        return super().plan_contraction(job, operands, masks)

    def plan_pairs(self, job: Pairs, operands: Tensors, masks: Tensors) -> Plan:
        if operands[0].dtype == torch.float16:
            dtypes = [result.dtype for result in job.new_results(operands)]
            return _in_float32(partial(super().plan_pairs, job), operands, masks, dtypes)
        return super().plan_pairs(job, operands, masks)

    def update(self, tensors: Tensors, masks: Tensors, scales: Tensors, step: AdamStep) -> Tensor:
        """Does what `reference.update` does, on contiguous float32 tensors."""
        core, grad, mean, square = tensors
        squared_norms = core.new_empty(sum(core.shape))
        addresses = core.data_ptr(), grad.data_ptr(), mean.data_ptr(), square.data_ptr()
        scale_addresses = [scale.data_ptr() for scale in scales]
        kernel = native.EntryPoint(self.kernels().update, self, core.device)
        kernel(core.shape, native.mask_addresses(masks), addresses, scale_addresses, squared_norms.data_ptr(), step)
        return squared_norms


LAUNCHER = CpuLauncher()
