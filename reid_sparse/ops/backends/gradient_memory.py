"""Uses the memory of a large core's last gradient again, once nothing holds it. For the CPU.

Fresh memory comes from the system by page faults, which can take longer than the product. And the dead slices of the
last gradient hold zeros already, which need not be written again: with most slices dead, they are most of the work.
"""

import sys
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from reid_sparse.ops.jobs import gradient_order, new_core_gradient
from reid_sparse.ops.writes import address_for_reading, stamp

LEAST_BYTES = 1 << 20  # a smaller gradient is not worth keeping


def _count_holders(memory: Tensor) -> tuple[int, int]:
    """The references to a tensor's storage in C++, and in Python."""
    storage = memory.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata), sys.getrefcount(storage)


@dataclass(frozen=True)
class _Kept:
    memory: Tensor
    order: list[int]
    own_holders: tuple[int, int]
    address: int
    stamp: object
    written: Tensor

    def suits(self, core: Tensor) -> bool:
        is_free = _count_holders(self.memory) == self.own_holders
        has_moved = address_for_reading(self.memory) != self.address  # to memory that other processes share, say
        is_alike = (self.memory.shape, self.memory.dtype, self.order) == (core.shape, core.dtype, gradient_order(core))
        return is_free and is_alike and not has_moved


_kept: WeakKeyDictionary[UntypedStorage, _Kept] = WeakKeyDictionary()  # by the core's storage, while that lives


def take(core: Tensor) -> tuple[Tensor, Tensor]:
    """Returns memory for the core's gradient, and `dcore_written` of csrc/problem.h, which says what it holds."""
    kept = _kept.pop(core.untyped_storage(), None)
    if kept is None or not kept.suits(core):
        return new_core_gradient(core), core.new_ones(sum(core.shape), dtype=torch.bool)
    if stamp(kept.memory) is not kept.stamp:
        kept.written.fill_(True)
    return kept.memory, kept.written


def keep(core: Tensor, memory: Tensor, written: Tensor) -> Tensor:
    """Keeps what `take` gave, now that it is written, for the next call. Returns the gradient to hand out."""
    kept = _Kept(
        memory, gradient_order(core), _count_holders(memory), address_for_reading(memory), stamp(memory), written
    )
    gradient = memory.detach()  # a tensor of its own, which autograd takes without a copy
    _kept[core.untyped_storage()] = kept
    return gradient
