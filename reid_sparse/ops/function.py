"""The public products, with their autograd and autocast rules."""

import math
from typing import Any

import torch
from torch import Tensor

from reid_sparse.ops import reference
from reid_sparse.ops.autocast import autocast_dtype, cast
from reid_sparse.ops.backends.registry import check_name
from reid_sparse.ops.broadcast import Groups, check_broadcast, is_cheaper_with_v_first
from reid_sparse.ops.checks import check_dense, check_mode_product, check_operands
from reid_sparse.ops.dispatch import library
from reid_sparse.ops.dispatch.watchers import needs_plain_pytorch
from reid_sparse.ops.live import LiveSlices
from reid_sparse.ops.pairs import product_of_pairs


class CoreProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, core: Tensor, v: Tensor, masks: tuple[Tensor, ...], backend: str) -> Tensor:
        ctx.save_for_backward(u, core, v, *masks)
        ctx.backend = backend
        return library.forward(u, core, v, masks, backend)

    @staticmethod
    def backward(ctx: Any, dz: Tensor) -> tuple[Tensor | None, ...]:
        u, core, v, *masks = ctx.saved_tensors
        for_u, for_core, for_v, _, _ = ctx.needs_input_grad
        if torch.is_grad_enabled() or needs_plain_pytorch([dz]):  # with create_graph=True, gradients are enabled
            return *reference.core_product_backward(dz, u, core, v, masks), None, None
        grads = library.backward(dz, u, core, v, masks, ctx.backend, for_inputs=for_u or for_v, for_core=for_core)
        du = grads[0] if for_u else None
        dv = grads[1] if for_v else None
        return du, grads[-1] if for_core else None, dv, None, None


class ModeProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, core: Tensor, factor: Tensor, mode: int, backend: str, *masks: Tensor) -> Tensor:
        ctx.save_for_backward(core, factor, *masks)
        ctx.mode = mode
        ctx.backend = backend
        return library.mode_forward_op(core, factor, mode, list(masks), backend)

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        core, factor, *masks = ctx.saved_tensors
        arguments = dout, core, factor, ctx.mode, masks
        others = [None] * (2 + len(masks))
        if torch.is_grad_enabled() or needs_plain_pytorch([dout]):
            return *reference.mode_product_backward(*arguments), *others
        for_core, for_factor = ctx.needs_input_grad[:2]
        dcore = library.mode_backward_op(*arguments, ctx.backend, for_core=True) if for_core else None
        dfactor = library.mode_backward_op(*arguments, ctx.backend, for_core=False) if for_factor else None
        return dcore, dfactor, *others


def _masks(live: LiveSlices | None) -> tuple[Tensor, ...]:
    if live is not None and not isinstance(live, LiveSlices):
        raise TypeError(f"live must be a LiveSlices or None, not {type(live).__name__}")
    return () if live is None else live.masks


def _row_by_row(u: Tensor, core: Tensor, v: Tensor, masks: tuple[Tensor, ...], backend: str) -> Tensor:
    """For matrices with a row for each sample. The operator checks them."""
    if torch.is_grad_enabled():
        return CoreProduct.apply(u, core, v, masks, backend)
    return library.forward(u, core, v, masks, backend)  # at batch 1, the Function's own time counts


def _broadcasting(u: Tensor, core: Tensor, v: Tensor, masks: tuple[Tensor, ...], backend: str) -> Tensor:
    """For checked operands of any shapes."""
    if backend != "reference" and not (groups := Groups(u, v)).has_pairs:
        rows = math.prod(groups.shape)
        z = _row_by_row(u.reshape(rows, u.shape[-1]), core, v.reshape(rows, v.shape[-1]), masks, backend)
        return z.view(*groups.shape, core.shape[1])
    if is_cheaper_with_v_first(u, core, v):
        u, v = v, u
        core = core.permute(2, 1, 0)
        masks = masks[::-1]
    if backend == "reference":
        return reference.core_product(u, core, v, masks)
    return product_of_pairs(u, core, v, masks, backend)


def core_product(u: Tensor, core: Tensor, v: Tensor, live: LiveSlices | None = None, backend: str = "auto") -> Tensor:
    """Contracts u [..., r1] and v [..., r3] with the core [r1, r2, r3]. Returns z [..., r2].

    z[..., k] = sum_ij u[..., i] core[i, k, j] v[..., j], with dead slices taken as zero. The leading dimensions
    broadcast, and a side that is shared is contracted once.

    Dead slices and dead columns of `u` and `v` may hold anything, NaN too; dead outputs and dead gradients are exactly
    0. `live=None` means that all slices are live. Under autocast the result has autocast's dtype, and a float32 core
    keeps a float32 gradient.
    """
    masks = _masks(live)
    check_name(backend)
    check_dense("u", u)
    check_dense("core", core)
    check_dense("v", v)
    half = autocast_dtype(core)
    if half is not None:
        u = cast(u, half)
        v = cast(v, half)
        core = core if core.dtype == torch.float32 else cast(core, half)
    if needs_plain_pytorch((u, core, v, *masks)):
        backend = "reference"
    are_matrices = backend != "reference" and u.dim() == v.dim() == 2 and u.shape[0] == v.shape[0]
    if are_matrices and (half is not None or u.dtype == core.dtype):
        return _row_by_row(u, core, v, masks, backend)
    check_operands(u, core, v, masks, mixed=half is not None)
    check_broadcast(u, v)
    return _broadcasting(u, core, v, masks, backend)


def mode_product(
    core: Tensor, factor: Tensor, mode: int, live: LiveSlices | None = None, backend: str = "auto"
) -> Tensor:
    """Multiplies the core by `factor` [d, r_mode] along `mode` (0, 1 or 2), under the rules of `core_product`.

    The result has the core's shape, with d in place of r_mode.
    """
    masks = _masks(live)
    check_name(backend)
    check_dense("core", core)
    check_dense("factor", factor)
    half = autocast_dtype(core)
    if half is not None:
        core = cast(core, half)
        factor = cast(factor, half)
    check_mode_product(core, factor, mode, masks)
    if backend == "reference" or needs_plain_pytorch((core, factor, *masks)):
        return reference.mode_product(core, factor, mode, masks)
    return ModeProduct.apply(core, factor, mode, backend, *masks)
