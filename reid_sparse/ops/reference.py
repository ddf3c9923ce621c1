"""The products in plain PyTorch: their specification, and the oracle of the tests.

`masks` is empty when all slices are live. Dead entries are replaced, not multiplied by 0, so NaN there is harmless.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from reid_sparse.ops.live import live_entries


def core_product(u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor]) -> Tensor:
    """[B, r1], [r1, r2, r3], [B, r3] -> [B, r2], in the dtype of `u`."""
    if masks:
        u, core, v = u.where(masks[0], 0), core.where(live_entries(masks), 0), v.where(masks[2], 0)
    partial = (u @ core.flatten(1).to(u.dtype)).unflatten(1, core.shape[1:])
    z = (partial @ v[:, :, None]).squeeze(2)
    return z.where(masks[1], 0) if masks else z


def mode_product(core: Tensor, factor: Tensor, mode: int, masks: Sequence[Tensor]) -> Tensor:
    """[r1, r2, r3], [d, r_mode] -> the core's shape with d in place of r_mode, in the dtype of `factor`."""
    if masks:
        core, factor = core.where(live_entries(masks), 0), factor.where(masks[mode], 0)
    product = torch.tensordot(factor, core.to(factor.dtype), dims=([1], [mode])).movedim(0, mode)
    if masks:
        kept = [mask.new_ones(1) if n == mode else mask for n, mask in enumerate(masks)]
        product = product.where(live_entries(kept), 0)
    return product.contiguous()
