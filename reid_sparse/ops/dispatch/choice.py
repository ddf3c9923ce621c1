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
from reid_sparse.ops.dispatch import amx, race
from reid_sparse.ops.dispatch.first_use import Standard
from reid_sparse.ops.jobs import Job, Launcher, Tensors

_SMALL_BATCH = 64  # all batches up to this size share one race, so a tracker meets no new one in mid-stream


@dataclass(frozen=True)
class _Winners:
    eager: str
    in_graph: str


_winners: dict[Hashable, _Winners] = {}


def _rough_layout(operand: Tensor) -> Hashable:
    if operand.dim() == 3:
        return operand.shape, operand.stride(), operand.dtype
    return (max(len(operand), _SMALL_BATCH) - 1).bit_length(), operand.dtype


def _thinned(mask: Tensor) -> Tensor:
    return mask & (torch.arange(len(mask), device=mask.device) % 4 != 1)


def _drop_faulty(job: Job, names: list[str], operands: Tensors, masks: Tensors) -> None:
    """Training starts with nothing dead, so the kernels must also be right with fewer live slices than now."""
    unrefuted = [name for name in names if name != "matmul"]
    for tried_masks in (masks, [_thinned(mask) for mask in masks]) if masks else (masks,):
        standard = Standard.of(job, operands, tried_masks)
        for name in list(unrefuted):
            if fault := standard.fault(partial(registry.launcher, name)):
                registry.distrust(name, operands[0].device, operands[0].dtype, fault)
                unrefuted.remove(name)


def _fastest(job: Job, names: list[str], operands: Tensors, masks: Tensors, in_graph: bool) -> str:
    def milliseconds(name: str) -> float:
        plan = job.plan(registry.launcher(name, in_graph), operands, masks)
        return race.milliseconds(partial(plan, operands, masks), hide_host=in_graph)

    if len(names) == 1 or torch.are_deterministic_algorithms_enabled():  # timings vary from run to run
        return names[0]
    return min(names, key=milliseconds)


def on_a_gpu(job: Job, backend: str, operands: Tensors, masks: Tensors) -> str:
    """Checks and times the candidates, once for each kind of call. Returns the winner."""
    candidates = partial(registry.candidates, backend, operands[0].device, operands[0].dtype)
    settings = gpu.tf32_allowed(), torch.are_deterministic_algorithms_enabled()
    kind = job, operands[0].device, bool(masks), settings, *map(_rough_layout, operands)
    names = candidates()
    winners = _winners.get((kind, *names))
    if gpu.is_capturing(operands[0]):  # nothing can be checked or timed now; the last candidate needs neither
        return winners.in_graph if winners else names[-1]
    if winners is None:
        _drop_faulty(job, names, operands, masks)
        names = candidates()
        fastest = partial(_fastest, job, names, operands, masks)
        winners = _winners[(kind, *names)] = _Winners(eager=fastest(in_graph=False), in_graph=fastest(in_graph=True))
    return winners.eager


def choose(job: Job, backend: str, operands: Tensors, masks: Tensors) -> Launcher:
    """Returns the launcher that does this call. `backend` is "auto" or a name."""
    first = operands[0]
    names = registry.candidates(backend, first.device, first.dtype)
    if names == ["reference"]:
        raise ValueError("backend 'reference' has no operator; call reid_sparse.core_product")
    if first.is_cpu and backend == "auto" and amx.may_pay(operands):
        return amx.LAUNCHER
    name = on_a_gpu(job, backend, operands, masks) if first.is_cuda and names != ["matmul"] else names[0]
    return registry.launcher(name, in_graph=gpu.is_capturing(first))
