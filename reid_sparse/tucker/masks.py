"""How a layer keeps its masks.

They are int8 buffers, because `AveragedModel` subtracts buffers and torch does not subtract bools. Everywhere else, the
`state_dict` included, they are bool views of the same memory.
"""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from reid_sparse.ops import LiveSlices
from reid_sparse.ops.dispatch.tracing import is_traced

MASK_NAMES = ("live_0", "live_1", "live_2")


def as_mask(flags: Tensor) -> Tensor:
    """Returns a buffer as a bool tensor. It shares the buffer's memory, unless a tool is tracing the call."""
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript leaves out only a branch with this test alone)
        if flags.element_size() == 1 and not is_traced([flags]):
            return flags.view(torch.bool)
    return flags != 0


def zero_dead(vectors: Tensor, flags: Tensor) -> Tensor:
    """Returns `vectors` [..., rank] with 0 in the dead channels."""
    return torch.where(as_mask(flags), vectors, 0.0)


class MaskedModule(nn.Module):
    """A module with a mask for each mode of its core."""

    live_0: Tensor
    live_1: Tensor
    live_2: Tensor

    def register_masks(self, core: Tensor) -> None:
        """Gives each mode of the core a mask, with all slices live."""
        for name, rank in zip(MASK_NAMES, core.shape, strict=True):
            self.register_buffer(name, core.new_ones(rank, dtype=torch.int8))

    @property
    def live(self) -> LiveSlices:
        """The module's own masks, which are part of its `state_dict`."""
        return LiveSlices.from_masks(*(getattr(self, name).view(torch.bool) for name in MASK_NAMES))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        for name in MASK_NAMES:  # `.type(dtype)` converts integers too
            setattr(self, name, getattr(self, name).to(torch.int8))
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not keep_vars:
            for name in MASK_NAMES:
                destination[prefix + name] = destination[prefix + name].view(torch.bool)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any) -> None:
        for key in (prefix + name for name in MASK_NAMES):
            if isinstance(state_dict.get(key), Tensor):
                state_dict[key] = state_dict[key].to(torch.int8)  # `assign=True` would keep the dtype
        super()._load_from_state_dict(state_dict, prefix, *arguments)
