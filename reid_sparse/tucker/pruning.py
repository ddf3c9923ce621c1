"""Which slices of a layer's core to prune."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from reid_sparse.errors import InputError
from reid_sparse.ops import LiveSlices
from reid_sparse.ops.live import OTHER_MODES
from reid_sparse.tucker.arguments import Shares, to_python
from reid_sparse.tucker.fsdp import unsharded

if TYPE_CHECKING:
    from reid_sparse.tucker.layer import SparseTuckerFusion


def slice_norms(core: Tensor) -> list[Tensor]:
    """Returns the Frobenius norm of each slice, by mode. A zero slice gets a zero gradient."""
    return [unsharded(torch.linalg.vector_norm(core, dim=others)) for others in OTHER_MODES]


def mode_targets(sparsity: Shares) -> tuple[float, ...]:
    """Returns one checked sparsity for each mode, from one number or three."""
    shares = to_python(sparsity)
    targets = tuple(map(to_python, shares)) if isinstance(shares, Sequence) else (shares,)
    if len(targets) not in (1, 3) or not all(0 <= target < 1 for target in targets):
        raise InputError(f"sparsity must be one share or three, each at least 0 and under 1; got {sparsity}")
    return targets * (3 // len(targets))


def dead_counts(layer: "SparseTuckerFusion", sparsity: Shares) -> list[int]:
    """Returns how many slices of each mode are dead at this sparsity. One stays live, as does each output."""
    shares = mode_targets(sparsity)
    counts = [min(round(share * rank), rank - 1) for share, rank in zip(shares, layer.ranks, strict=True)]
    if layer.slices_are_outputs:
        counts[1] = 0
    return counts


def _along(mode: int, values: Tensor) -> Tensor:
    return values.view([-1 if dim == mode else 1 for dim in range(3)])


def _scaled_core(layer: "SparseTuckerFusion") -> Tensor:
    """Returns the core's live entries, each times the size of the inputs and of the outputs that it joins."""
    core = unsharded(layer.core).to(torch.promote_types(layer.core.dtype, torch.float32))
    factors = layer.factor_u, layer.factor_out, layer.factor_v
    for mode, (factor, mask) in enumerate(zip(factors, layer.live.masks, strict=True)):
        scales = core.new_ones(len(mask)) if layer.normalize or factor is None else unsharded(factor).norm(dim=0)
        if mode == 2 and layer.constant:
            scales[0] = layer.constant
        core = (core * _along(mode, scales)).where(_along(mode, mask), 0)
    return core


def strongest_slices(layer: "SparseTuckerFusion", sparsity: Shares) -> LiveSlices:
    """Returns the slices that stay live when the layer is pruned to this sparsity. Those already dead count."""
    counts = dead_counts(layer, sparsity)
    effects = _scaled_core(layer)
    if not effects.isfinite().all():
        raise ValueError("the layer holds NaN or infinity, so its weakest slices are unknown")
    masks = [mask.clone() for mask in layer.live.masks]
    for mode, (mask, count) in enumerate(zip(masks, counts, strict=True)):
        importance = torch.linalg.vector_norm(effects, dim=OTHER_MODES[mode])
        if mode == 2 and layer.constant:
            importance[0] = math.inf
        mask[importance.where(mask, -1).argsort(stable=True)[:count]] = False
        effects = effects * _along(mode, mask)  # the next mode is judged by what is left
    return LiveSlices.from_masks(*masks)
