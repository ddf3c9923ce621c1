"""Uses the memory of a large core's last gradient again, once nothing holds it. For the CPU.

Fresh memory comes from the system by page faults, which can take longer than the product.
"""

import sys
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from torch import Tensor, UntypedStorage

from reid_sparse.ops.jobs import gradient_order, new_core_gradient
from reid_sparse.ops.torch_internals import storage_use_count

MIN_CACHED_BYTES = 1 << 20  # a smaller gradient is not worth keeping


def _refcounts(memory: Tensor) -> tuple[int, int]:
    """Returns the numbers of references to a tensor's storage in C++, and in Python."""
    storage = memory.untyped_storage()
    return storage_use_count(storage), sys.getrefcount(storage)


def _address_and_bytes(memory: Tensor) -> tuple[int, int]:
    """Returns the address and the bytes of a tensor's storage. They change if it is resized, or shared."""
    storage = memory.untyped_storage()
    return storage.data_ptr(), storage.nbytes()


@dataclass(frozen=True)
class _CachedGradient:
    memory: Tensor
    order: list[int]
    idle_refcounts: tuple[int, int]
    address_and_bytes: tuple[int, int]

    def is_reusable_for(self, core: Tensor) -> bool:
        is_free = _refcounts(self.memory) == self.idle_refcounts
        is_alike = (self.memory.shape, self.memory.dtype, self.order) == (core.shape, core.dtype, gradient_order(core))
        return is_free and is_alike and _address_and_bytes(self.memory) == self.address_and_bytes


# By the core's storage, while that lives.
_cache: WeakKeyDictionary[UntypedStorage, _CachedGradient] = WeakKeyDictionary()


def allocate(core: Tensor) -> Tensor:
    """Returns memory for the core's gradient, in its `gradient_order`."""
    if core.nbytes < MIN_CACHED_BYTES:
        return new_core_gradient(core)
    cached = _cache.pop(core.untyped_storage(), None)  # so that no other thread takes it too
    if cached is None or not cached.is_reusable_for(core):
        memory = new_core_gradient(core)
        cached = _CachedGradient(memory, gradient_order(core), _refcounts(memory), _address_and_bytes(memory))
    gradient = cached.memory.detach()  # a tensor of its own, which autograd takes without a copy
    _cache[core.untyped_storage()] = cached
    return gradient
