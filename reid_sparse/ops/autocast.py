"""What the products do under torch.autocast."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from reid_sparse.ops.torch_internals import constant_when_compiled


@constant_when_compiled  # torch 2.11 cannot trace the call
def _has_autocast(kind: str) -> bool:
    return torch.amp.is_autocast_available(kind)


def is_autocast(kind: str) -> bool:
    """Returns whether autocast is on for this kind of device."""
    return (kind == "cpu" or _has_autocast(kind)) and torch.is_autocast_enabled(kind)


def autocast_dtype(core: Tensor) -> torch.dtype | None:
    """Returns the dtype in which a product with this core is to be computed, or None if autocast leaves it alone."""
    kind = "cpu" if core.is_cpu else core.device.type
    return torch.get_autocast_dtype(kind) if is_autocast(kind) and core.dtype != torch.float64 else None


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Casts what autocast would cast, and leaves the rest for the checks to refuse."""
    eligible = tensor.dtype != dtype and tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(dtype) if eligible else tensor


def without_autocast(kind: str) -> AbstractContextManager:
    """Returns a context that turns autocast off for this kind of device."""
    return torch.autocast(kind, enabled=False) if is_autocast(kind) else nullcontext()
