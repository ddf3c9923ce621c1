"""Lets the code that prunes a core treat one that FSDP has sharded like any other. Every process must call it."""

from contextlib import AbstractContextManager, nullcontext

from torch import Tensor


def unsharded(tensor: Tensor) -> Tensor:
    """Returns an ordinary tensor with all the entries of `tensor`."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def replicating_plain_tensors(core: Tensor) -> AbstractContextManager:
    """Returns a context in which `core` can meet ordinary tensors, which must be the same in every process."""
    if not hasattr(core, "full_tensor"):
        return nullcontext()
    from torch.distributed.tensor.experimental import implicit_replication

    return implicit_replication()
