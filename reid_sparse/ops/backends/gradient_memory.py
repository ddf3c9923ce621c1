"""Uses the memory of a large core's last gradient again, once nothing holds it. For the CPU.

Fresh memory comes from the system by page faults, which can take longer than the product.
"""

import sys
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from torch import Tensor, UntypedStorage

from reid_sparse.ops.jobs import gradient_order, new_core_gradient
from reid_sparse.ops.torch_internals import storage_use_count

LEAST_BYTES = 1 << 20  # a smaller gradient is not worth keeping


def _count_holders(memory: Tensor) -> tuple[int, int]:
    """Returns the numbers of references to a tensor's storage in C++, and in Python."""
    storage = memory.untyped_storage()
    return storage_use_count(storage), sys.getrefcount(storage)


def _span(memory: Tensor) -> tuple[int, int]:
    """Returns the address and the bytes of a tensor's storage. They change if it is resized, or shared."""
    storage = memory.untyped_storage()
    return storage.data_ptr(), storage.nbytes()


@dataclass(frozen=True)
class _Kept:
    memory: Tensor
    order: list[int]
    own_holders: tuple[int, int]
    span: tuple[int, int]

    def suits(self, core: Tensor) -> bool:
        is_free = _count_holders(self.memory) == self.own_holders
        is_alike = (self.memory.shape, self.memory.dtype, self.order) == (core.shape, core.dtype, gradient_order(core))
        return is_free and is_alike and _span(self.memory) == self.span


_kept: WeakKeyDictionary[UntypedStorage, _Kept] = WeakKeyDictionary()  # by the core's storage, while that lives


def take(core: Tensor) -> Tensor:
    """Returns memory for the core's gradient, in its `gradient_order`."""
    if core.nbytes < LEAST_BYTES:
        return new_core_gradient(core)
    kept = _kept.pop(core.untyped_storage(), None)  # so that no other thread takes it too
    if kept is None or not kept.suits(core):
        memory = new_core_gradient(core)
        kept = _Kept(memory, gradient_order(core), _count_holders(memory), _span(memory))
    gradient = kept.memory.detach()  # a tensor of its own, which autograd takes without a copy
    _kept[core.untyped_storage()] = kept
    return gradient
