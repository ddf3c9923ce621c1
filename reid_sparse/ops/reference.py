"""The products in plain PyTorch: their specification, and the oracle of the tests.

`masks` is empty when all slices are live. Dead entries are replaced, not multiplied by 0, so NaN there is harmless.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from reid_sparse.ops.jobs import AdamStep
from reid_sparse.ops.live import OTHER_MODES, live_entries


def _contract_u_first(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    for _ in range(v.dim() - u.dim()):  # ONNX wants both to have as many dimensions
        u = u.unsqueeze(0)
    for _ in range(u.dim() - v.dim()):
        v = v.unsqueeze(0)
    half = torch.einsum("...i,ikj->...kj", u, core.to(u.dtype))
    return torch.einsum("...kj,...j->...k", half, v).contiguous()  # unlike matmul, it does not expand what broadcasts


def core_product(u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor]) -> Tensor:
    """Contracts the core with u [..., r1], and then with v [..., r3]. Returns z [..., r2] in the dtype of `u`."""
    if not masks:
        return _contract_u_first(u, core, v)
    z = _contract_u_first(u.where(masks[0], 0.0), core.where(live_entries(masks), 0.0), v.where(masks[2], 0.0))
    return z.where(masks[1], 0.0)


def scriptable_product(u: Tensor, core: Tensor, v: Tensor) -> Tensor:
    """Computes the core product with nothing dead, for TorchScript. It contracts the side with fewer rows first."""
    if v.numel() * u.shape[-1] <= u.numel() * v.shape[-1]:
        return _contract_u_first(v, core.permute(2, 1, 0), u)
    return _contract_u_first(u, core, v)


def mode_product(core: Tensor, factor: Tensor, mode: int, masks: Sequence[Tensor]) -> Tensor:
    """Multiplies the core by `factor` [d, r_mode] along `mode`. The result has the dtype of `factor`."""
    if masks:
        core = core.where(live_entries(masks), 0)
        factor = factor.where(masks[mode], 0)
    product = torch.tensordot(factor, core.to(factor.dtype), dims=([1], [mode])).movedim(0, mode)
    return (product.where(_live_outputs(masks, mode), 0) if masks else product).contiguous()


def _live_outputs(masks: Sequence[Tensor], mode: int) -> Tensor:
    return live_entries([mask.new_ones(1) if n == mode else mask for n, mask in enumerate(masks)])


def pairs_partials(u: Tensor, dz: Tensor, v: Tensor, core: Tensor, masks: Sequence[Tensor]) -> list[Tensor]:
    """Takes u [g, p, r1], dz [g, p, q, r2] and v [g, q, r3]. Returns du, z, dv and dcore.

    It uses no einsum, which `torch.autograd.grad(is_grads_batched=True)` cannot batch.
    """
    if masks:
        u, dz, v = (vectors.where(mask, 0) for vectors, mask in zip((u, dz, v), masks, strict=True))
        core = core.where(live_entries(masks), 0)
    groups, u_rows, v_rows, r2 = dz.shape
    r1, _, r3 = core.shape
    u_matrix = u.reshape(groups * u_rows, r1)
    core_matrix = core.to(u.dtype).reshape(r1, r2 * r3)
    dz_by_v_row = dz.transpose(1, 2).reshape(groups, v_rows, u_rows * r2)
    half = (u_matrix @ core_matrix).reshape(groups, u_rows * r2, r3)
    dhalf = (dz_by_v_row.transpose(1, 2) @ v).reshape(groups * u_rows, r2 * r3)
    du = (dhalf @ core_matrix.t()).reshape(u.shape)
    z = (half @ v.transpose(1, 2)).reshape(groups, u_rows, r2, v_rows).transpose(2, 3)
    dv = dz_by_v_row @ half
    dcore = (u_matrix.t() @ dhalf).reshape(core.shape).to(core.dtype)
    if not masks:
        return [du, z, dv, dcore]
    return [du.where(masks[0], 0), z.where(masks[1], 0), dv.where(masks[2], 0), dcore.where(live_entries(masks), 0)]


def mode_partials(core: Tensor, factor: Tensor, dout: Tensor, mode: int, masks: Sequence[Tensor]) -> list[Tensor]:
    """Returns dcore, dfactor and the mode product."""
    product = mode_product(core, factor, mode, masks)
    if masks:
        core = core.where(live_entries(masks), 0)
        factor = factor.where(masks[mode], 0)
        dout = dout.where(_live_outputs(masks, mode), 0)
    dcore = mode_product(dout, factor.T, mode, ())
    dfactor = torch.tensordot(dout, core, dims=(list(OTHER_MODES[mode]),) * 2)
    if not masks:
        return [dcore, dfactor, product]
    return [dcore.where(live_entries(masks), 0), dfactor.where(masks[mode], 0), product]


def update(tensors: Sequence[Tensor], masks: Sequence[Tensor], scales: Sequence[Tensor], step: AdamStep) -> Tensor:
    """Does what `update_core` does, but returns squared norms. `tensors` are the core, its gradient and its moments."""
    core, grad, mean, square = tensors
    scale = (scales[0][:, None] * scales[1])[:, :, None] * scales[2]
    mean.lerp_(grad, 1 - step.beta1)
    square.lerp_(grad.square(), 1 - step.beta2)
    core.addcdiv_(mean, square.sqrt() * step.root_scale + step.eps, value=-step.step_size).mul_(scale)
    for tensor in (core, mean, square):
        tensor.masked_fill_(~live_entries(masks) | (scale == 0), 0)
    return torch.cat([core.square().sum(others) for others in OTHER_MODES])
