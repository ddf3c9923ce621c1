"""The products in plain PyTorch: their specification, and the oracle of the tests.

`masks` is empty when all slices are live. Dead entries are replaced, not multiplied by 0, so NaN there is harmless.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from reid_sparse.ops.jobs import AdamStep
from reid_sparse.ops.live import OTHER_MODES, live_entries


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
    return (product.where(_live_outputs(masks, mode), 0) if masks else product).contiguous()


def _live_outputs(masks: Sequence[Tensor], mode: int) -> Tensor:
    return live_entries([mask.new_ones(1) if n == mode else mask for n, mask in enumerate(masks)])


def _permuted(masks: Sequence[Tensor], *order: int) -> list[Tensor]:
    return [masks[mode] for mode in order] if masks else []


def core_product_backward(
    dz: Tensor, u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """du, dcore and dv, which can be differentiated in turn."""
    du = core_product(dz, core.permute(1, 0, 2), v, _permuted(masks, 1, 0, 2))
    dv = core_product(u, core.permute(0, 2, 1), dz, _permuted(masks, 0, 2, 1))
    if masks:
        u, dz, v = (matrix.where(mask, 0) for matrix, mask in zip((u, dz, v), masks, strict=True))
    dcore = torch.tensordot(u, dz[:, :, None] * v[:, None], dims=([0], [0])).to(core.dtype)
    return du, dcore.where(live_entries(masks), 0) if masks else dcore, dv


def mode_product_backward(
    dout: Tensor, core: Tensor, factor: Tensor, mode: int, masks: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """dcore and dfactor, which can be differentiated in turn."""
    if masks:
        core, factor = core.where(live_entries(masks), 0), factor.where(masks[mode], 0)
        dout = dout.where(_live_outputs(masks, mode), 0)
    dcore = mode_product(dout, factor.T, mode, ())
    dfactor = torch.tensordot(dout, core, dims=(list(OTHER_MODES[mode]),) * 2)
    return (dcore.where(live_entries(masks), 0), dfactor.where(masks[mode], 0)) if masks else (dcore, dfactor)


def update(tensors: Sequence[Tensor], masks: Sequence[Tensor], scales: Sequence[Tensor], step: AdamStep) -> Tensor:
    """See `update_core`. `tensors` are the core, its gradient and its two moments. Returns squared norms."""
    core, grad, mean, square = tensors
    scale = (scales[0][:, None] * scales[1])[:, :, None] * scales[2]
    mean.lerp_(grad, 1 - step.beta1)
    square.lerp_(grad.square(), 1 - step.beta2)
    core.addcdiv_(mean, square.sqrt() * step.root_scale + step.eps, value=-step.step_size).mul_(scale)
    for tensor in (core, mean, square):
        tensor.masked_fill_(~live_entries(masks) | (scale == 0), 0)
    return torch.cat([core.square().sum(others) for others in OTHER_MODES])
