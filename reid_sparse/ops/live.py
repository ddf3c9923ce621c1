"""Which slices of a core take part in a product."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from reid_sparse.ops.argument_checks import check_masks, check_tensor

OTHER_MODES = ((1, 2), (0, 2), (0, 1))


@dataclass(frozen=True, eq=False)
class LiveSlices:
    """One bool mask for each mode of a core; True is live.

    The masks are held, not copied, and the kernels read them on the device at each call. So a mask that is changed
    in place takes effect with no host sync and no recompilation, in a captured CUDA graph too.
    """

    masks: tuple[Tensor, Tensor, Tensor]

    def __post_init__(self) -> None:
        check_masks(self.masks)

    @classmethod
    def from_masks(cls, m1: Tensor, m2: Tensor, m3: Tensor) -> "LiveSlices":
        """Makes it from bool tensors of shapes [r1], [r2] and [r3]."""
        return cls((m1, m2, m3))

    @classmethod
    def of(cls, core: Tensor) -> "LiveSlices":
        """Returns the slices of `core` [r1, r2, r3] that are not all zero."""
        check_tensor("core", core, 3)
        if core.isnan().any():
            raise ValueError("core holds NaN, so its live slices are unknown; name them with LiveSlices.from_masks")
        nonzero = core != 0
        return cls.from_masks(*(nonzero.any(dim=others) for others in OTHER_MODES))

    @property
    def counts(self) -> tuple[int, ...]:
        """Live slices in each mode. Waits for the device."""
        return tuple(int(mask.sum()) for mask in self.masks)

    @property
    def sparsity(self) -> tuple[float, ...]:
        """The share of dead slices in each mode. Waits for the device."""
        return tuple((len(mask) - n) / max(len(mask), 1) for mask, n in zip(self.masks, self.counts, strict=True))

    def to(self, device: torch.device | str) -> "LiveSlices":
        """Returns the same masks on another device."""
        return LiveSlices.from_masks(*(mask.to(device) for mask in self.masks))

    def select(self, core: Tensor) -> Tensor:
        """Returns a copy of `core` without its dead slices. Waits for the device."""
        return core[self.masks[0]][:, self.masks[1]][:, :, self.masks[2]].contiguous()


def live_entries(masks: Sequence[Tensor]) -> Tensor:
    """Returns a bool tensor [r1, r2, r3] of the entries that lie in no dead slice."""
    return masks[0][:, None, None] & masks[1][:, None] & masks[2]
