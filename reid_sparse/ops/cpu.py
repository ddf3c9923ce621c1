"""The `cpu` backend. It works in float32 or float64; half precision is widened on the way in."""

import os
import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from reid_sparse.errors import SetupError
from reid_sparse.ops import native
from reid_sparse.ops.problems import AdamStep, Contraction

# A gradient this large is fresh from the system at each call. At 32 MiB and batch 64, faulting it in took 3 to 60 ms
# in a virtual machine, and computing it 4.
_RECYCLED_BYTES = 8 << 20
_spare_blocks = (
    WeakIdKeyDictionary()
)  # for as long as a tensor lives: the memory of its last gradient, once that is free


@cache
def instruction_set() -> str:
    """The fastest that this processor runs, or the one that REID_SPARSE_CPU_ISA names."""
    supported: list[str] = list(native.module().cpu)
    name = os.environ.get("REID_SPARSE_CPU_ISA", supported[0])
    if name not in supported:
        raise SetupError(f"REID_SPARSE_CPU_ISA is {name!r}, but this processor runs only {', '.join(supported)}")
    return name


def _widen(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.element_size() < 4 else tensor


class CpuLauncher(native.NativeLauncher):
    def target(self, device: torch.device) -> native.Target:
        return native.Target(native.module().cpu[instruction_set()], torch.get_num_threads())

    def new_gradient(self, like: Tensor) -> Tensor:
        if like.nbytes < _RECYCLED_BYTES:
            return super().new_gradient(like)
        spare = _spare_blocks.setdefault(like, {})
        kind = like.shape, like.dtype
        if (block := spare.pop(kind, None)) is None:
            block = super().new_gradient(like)
        lease = block.numpy()  # lives exactly as long as the gradient's storage, whatever views of it there are
        weakref.finalize(lease, spare.__setitem__, kind, block)
        return torch.from_numpy(lease)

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
