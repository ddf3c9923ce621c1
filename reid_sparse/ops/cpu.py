"""The `cpu` backend. It works in float32 or float64; half precision is widened on the way in."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from reid_sparse.ops import native
from reid_sparse.ops.problems import AdamStep, Contraction


@cache
def instruction_set() -> str:
    """The fastest that this processor runs, or the one that REID_SPARSE_CPU_ISA names."""
    supported: list[str] = list(native.module().cpu)
    name = os.environ.get("REID_SPARSE_CPU_ISA", supported[0])
    if name not in supported:
        raise RuntimeError(f"REID_SPARSE_CPU_ISA is {name!r}, but this processor runs only {', '.join(supported)}")
    return name


def _widen(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.element_size() < 4 else tensor


class CpuLauncher(native.NativeLauncher):
    def target(self, device: torch.device) -> native.Target:
        return native.Target(native.module().cpu[instruction_set()], torch.get_num_threads())

    def forward(self, u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor]) -> Tensor:
        return super().forward(_widen(u), _widen(core), _widen(v), masks).to(u.dtype)

    def backward(
        self, dz: Tensor, u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor], for_inputs: bool, for_core: bool
    ) -> list[Tensor]:
        grads = super().backward(_widen(dz), _widen(u), _widen(core), _widen(v), masks, for_inputs, for_core)
        return [grad.to(core.dtype if grad.dim() == 3 else u.dtype) for grad in grads]

    def contract(self, problem: Contraction) -> None:
        a, b, c = map(_widen, problem.tensors)
        super().contract(replace(problem, tensors=(a, b, c)))
        problem.tensors[2].copy_(c)  # does nothing where they are one tensor

    def update(
        self, tensors: Sequence[Tensor], masks: Sequence[Tensor], scales: Sequence[Tensor], step: AdamStep
    ) -> Tensor:
        core = tensors[0]
        norms = core.new_empty(sum(core.shape))
        views = *map(native.view, tensors), [native.view(scale) for scale in scales], native.view(norms)
        self.run(native.module().Update(native.extents(core.shape, masks), *views, *step), core.device)
        return norms


LAUNCHER = CpuLauncher()
