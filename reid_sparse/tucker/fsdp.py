"""Lets the code that prunes a core treat one that FSDP has sharded like any other. Every process must call it."""

from contextlib import AbstractContextManager, nullcontext

from torch import Tensor


def whole(tensor: Tensor) -> Tensor:
    """An ordinary tensor with all the entries of `tensor`."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def beside_shards(core: Tensor) -> AbstractContextManager:
    """A context in which `core` can be combined with ordinary tensors, which must be the same in every process."""
    if not hasattr(core, "full_tensor"):
        return nullcontext()
    from torch.distributed.tensor.experimental import implicit_replication

    return implicit_replication()
