"""What `auto` does on a processor with matrix units (AMX), which torch's products use and our kernels do not."""

import math

import torch

from reid_sparse.ops.backends import cpu, matmul
from reid_sparse.ops.jobs import Backward, Contraction, Forward, Job, Pairs, Plan, Tensors
from reid_sparse.ops.torch_internals import has_amx_for

# These limits are estimates: nothing has been timed on such a processor.
_MIN_BATCH = 32  # two of AMX's tiles; with fewer samples, reading the core is most of the time
_MIN_MULTIPLY_ADDS = 1 << 26  # with fewer, calling torch is most of the time
_MIN_LIVE_SHARE = 0.6  # of the core's entries; with fewer, gathering them costs more than the matrix units save


def may_pay(operands: Tensors) -> bool:
    """Returns whether there are matrix units for these operands, and enough work for them."""
    first, core = operands[:2]
    rows = first.shape[:-1].numel()
    return rows >= _MIN_BATCH and rows * core.numel() >= _MIN_MULTIPLY_ADDS and has_amx_for(first.dtype)


def _plan(job: Job, operands: Tensors, masks: Tensors) -> Plan:
    mostly_live = job.plan(matmul.LAUNCHER, operands, masks)
    mostly_dead = job.plan(cpu.LAUNCHER, operands, masks)

    def by_live_share(operands: Tensors, masks: Tensors) -> list[torch.Tensor]:
        live_share = math.prod(int(mask.count_nonzero()) / len(mask) for mask in masks)
        return (mostly_live if live_share >= _MIN_LIVE_SHARE else mostly_dead)(operands, masks)

    return by_live_share


class AmxLauncher:
    """Gives a core that is mostly live to `matmul`, and any other to `cpu`."""

    def plan_forward(self, operands: Tensors, masks: Tensors) -> Plan:
        return _plan(Forward(), operands, masks)

    def plan_backward(self, job: Backward, operands: Tensors, masks: Tensors) -> Plan:
        return _plan(job, operands, masks)

    def plan_contraction(self, job: Contraction, operands: Tensors, masks: Tensors) -> Plan:
        return _plan(job, operands, masks)

    def plan_pairs(self, job: Pairs, operands: Tensors, masks: Tensors) -> Plan:
        return _plan(job, operands, masks)


LAUNCHER = AmxLauncher()
