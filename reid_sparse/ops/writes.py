"""Tells whether a tensor's memory may have been written, without reading it.

A tensor's version counter misses writes through `.data`, NumPy or a pointer. So this uses torch's copy-on-write flag,
which torch clears before it hands out any address that could be written to. It works on the CPU and with CUDA.
"""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

_stamps: WeakKeyDictionary[UntypedStorage, object] = WeakKeyDictionary()


def stamp(tensor: Tensor) -> object:
    """Returns the same object as the last call did only if the tensor's storage has not been written since."""
    storage = tensor.untyped_storage()
    if torch._C._is_cow_tensor(tensor) and storage in _stamps:  # type: ignore[attr-defined]
        return _stamps[storage]
    try:
        torch._lazy_clone(tensor)  # sets the flag; the clone is dropped, so nothing is ever copied
    except RuntimeError:  # memory that torch does not own, which others can write unseen
        return object()
    _stamps[storage] = object()
    return _stamps[storage]


def address_for_reading(tensor: Tensor) -> int:
    """Returns what `data_ptr` does, but does not count as a write."""
    storage_address = torch._C._data_address(tensor)  # type: ignore[attr-defined]
    return storage_address + tensor.storage_offset() * tensor.element_size()
