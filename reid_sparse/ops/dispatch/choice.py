"""Picks the backend for a call.

On the CPU a fixed rule does, so results repeat from run to run and a resumed run is exact. On a GPU our kernels must
first give the right values for the call's own operands, and then the fastest backend wins.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from reid_sparse.ops import gpu
from reid_sparse.ops.backends import registry
from reid_sparse.ops.dispatch import amx, gpu_timing
from reid_sparse.ops.dispatch.kernel_check import KernelJob, find_fault
from reid_sparse.ops.jobs import Job, Launcher, Pairs, Tensors

# All batches up to this size are tuned together, so a tracker never waits for tuning in mid-stream.
_MIN_BATCH_BUCKET = 64


@dataclass(frozen=True)
class _FastestBackends:
    eager: str
    in_graph: str


_fastest_backends: dict[Hashable, _FastestBackends] = {}


def _shape_bucket(operand: Tensor) -> Hashable:
    if operand.dim() == 3:
        return operand.shape, operand.stride(), operand.dtype
    return (max(len(operand), _MIN_BATCH_BUCKET) - 1).bit_length(), operand.dtype


def _with_more_dead_slices(mask: Tensor) -> Tensor:
    return mask & (torch.arange(len(mask), device=mask.device) % 4 != 1)


def _drop_faulty(job: KernelJob, names: list[str], operands: Tensors, masks: Tensors) -> None:
    """Switches off those of the named backends that compute this job wrongly.

    Training starts with nothing dead, so the kernels must also be right with fewer live slices than now.
    """
    tried_masks = (masks, [_with_more_dead_slices(mask) for mask in masks]) if masks else (masks,)
    for name in names:
        if name == "matmul":
            continue
        faults = (find_fault(partial(registry.launcher, name), job, operands, tried) for tried in tried_masks)
        if fault := next(filter(None, faults), None):
            registry.disable(name, operands[0].device, operands[0].dtype, fault)


def _fastest(job: Job, names: list[str], operands: Tensors, masks: Tensors, in_graph: bool) -> str:
    def milliseconds(name: str) -> float:
        plan = job.plan(registry.launcher(name), operands, masks)
        return gpu_timing.milliseconds(partial(plan, operands, masks), hide_host=in_graph)

    if len(names) == 1 or torch.are_deterministic_algorithms_enabled():  # timings vary from run to run
        return names[0]
    return min(names, key=milliseconds)


def autotune(job: KernelJob, backend: str, operands: Tensors, masks: Tensors) -> str:
    """Checks and times the candidates, once for each kind of call. Returns the name of the fastest."""
    candidates = partial(registry.candidates, backend, operands[0].device, operands[0].dtype)
    settings = gpu.tf32_allowed(), torch.are_deterministic_algorithms_enabled()
    kind = job, operands[0].device, bool(masks), settings, *map(_shape_bucket, operands)
    names = candidates()
    tuned = _fastest_backends.get((kind, *names))
    if gpu.is_capturing(operands[0]):  # nothing can be checked or timed now; the last candidate needs neither
        return tuned.in_graph if tuned else names[-1]
    if tuned is None:
        _drop_faulty(job, names, operands, masks)
        names = candidates()
        fastest = partial(_fastest, job, names, operands, masks)
        tuned = _FastestBackends(eager=fastest(in_graph=False), in_graph=fastest(in_graph=True))
        _fastest_backends[(kind, *names)] = tuned
    return tuned.eager


def choose(job: Job, backend: str, operands: Tensors, masks: Tensors) -> tuple[str, Launcher]:
    """Returns the name and the launcher of the backend that does this call. `backend` is "auto" or a name."""
    first = operands[0]
    names = registry.candidates(backend, first.device, first.dtype)
    if names == ["reference"]:
        raise ValueError("backend 'reference' has no operator; call reid_sparse.core_product")
    if backend == "auto" and names[0] == "cpu" and amx.may_pay(operands):
        return "matmul or cpu, by the live share", amx.LAUNCHER
    if isinstance(job, Pairs):
        name = "cpu" if names[0] == "cpu" else "matmul"  # so on a GPU there is nothing to check or time
    elif first.is_cuda and names != ["matmul"]:
        name = autotune(job, backend, operands, masks)
    else:
        name = names[0]
    return name, registry.launcher(name)
