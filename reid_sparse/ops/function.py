"""The public products, with their rules for autocast and broadcasting."""

from functools import partial

import torch
from torch import Tensor

from reid_sparse.ops import reference
from reid_sparse.ops.argument_checks import check_dense, check_mode_product, check_operands
from reid_sparse.ops.autocast import autocast_dtype, cast
from reid_sparse.ops.backends import matmul, selection
from reid_sparse.ops.backends.registry import check_name, has_only_matmul
from reid_sparse.ops.broadcast import Groups, check_broadcast, is_cheaper_with_v_first
from reid_sparse.ops.derivatives import ModeProduct, PairsProduct, RowsProduct
from reid_sparse.ops.dispatch import library
from reid_sparse.ops.dispatch.tracing import needs_plain_pytorch, sizes_of
from reid_sparse.ops.jobs import Tensors
from reid_sparse.ops.live import LiveSlices, live_entries
from reid_sparse.ops.shortcut import Shortcut


def _masks(live: LiveSlices | None) -> tuple[Tensor, ...]:
    if live is not None and not isinstance(live, LiveSlices):
        raise TypeError(f"live must be a LiveSlices or None, not {type(live).__name__}")
    return () if live is None else live.masks


def _swapped(u: Tensor, core: Tensor, v: Tensor, masks: Tensors) -> tuple[Tensor, Tensor, Tensor, Tensors]:
    """Returns the same product with v in the place of u."""
    return v, core.transpose(0, 2), u, masks[::-1]


def _row_by_row(u: Tensor, core: Tensor, v: Tensor, masks: Tensors, backend: str) -> Tensor:
    """Computes the product of matrices with a row for each sample. The operator checks them."""
    if torch.is_grad_enabled():
        return RowsProduct.apply(u, core, v, masks, backend)
    return library.forward(u, core, v, masks, backend)  # at batch 1, the Function's own time counts


def _all_pairs(u: Tensor, core: Tensor, v: Tensor, masks: Tensors, backend: str, v_rows_first: bool) -> Tensor:
    """Computes the product of groups of rows, as `jobs.Pairs` takes them."""
    if torch.is_grad_enabled():
        return PairsProduct.apply(u, core, v, masks, backend, v_rows_first)
    return library.pairs_forward(u, core, v, masks, backend, v_rows_first)[0]


def _broadcasting(u: Tensor, core: Tensor, v: Tensor, masks: Tensors, backend: str) -> Tensor:
    """Computes the product of checked operands of any shapes."""
    groups = Groups.of(u, core, v)
    if not groups.has_pairs:
        return _row_by_row(groups.as_rows(u), core, groups.as_rows(v), masks, backend).view(groups.z_shape)
    if groups.takes_v_first:
        u, core, v, masks = _swapped(u, core, v, masks)
    return groups.ungroup(_all_pairs(groups.group_u(u), core, groups.group_v(v), masks, backend, groups.v_rows_first))


def _takes_stock_steps(u: Tensor, core: Tensor, masks: Tensors, backend: str) -> bool:
    can_skip = len(masks) > 0 and selection.is_host_readable(core)
    return not can_skip and has_only_matmul(backend, core.device, u.dtype)


def _with_stock_steps(u: Tensor, core: Tensor, v: Tensor, masks: Tensors) -> Tensor:
    """Computes the product of checked operands on `matmul`, where it cannot skip their dead slices.

    A job stands alone, so each pass would cast and mask the core again. Here autograd keeps that copy, and the product
    of the core with one input too, as it does for stock PyTorch.
    """
    core = core.to(u.dtype)
    if masks:
        z = _with_stock_steps(u.where(masks[0], 0), core.where(live_entries(masks), 0), v.where(masks[2], 0), ())
        return z.where(masks[1], 0)
    groups = Groups.of(u, core, v)
    if groups.has_pairs:
        return _broadcasting(u, core, v, masks, "matmul")
    if matmul.is_best_with_v_first(core):
        u, core, v, masks = _swapped(u, core, v, masks)
    r1, r2, r3 = core.shape
    if groups.count * r2 * r3 > matmul.MAX_TEMPORARY_ENTRIES:
        return _broadcasting(u, core, v, masks, "matmul")
    z = _all_pairs(u.reshape(groups.count, 1, r1), core, v.reshape(groups.count, 1, r3), masks, "matmul", False)
    return z.view(groups.z_shape)


def _in_plain_pytorch(u: Tensor, core: Tensor, v: Tensor, masks: Tensors) -> Tensor:
    if is_cheaper_with_v_first(sizes_of(u), sizes_of(core), sizes_of(v)):
        u, core, v, masks = _swapped(u, core, v, masks)
    return reference.core_product(u, core, v, masks)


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
    mixed = half is not None
    if core.is_cpu and (shortcut := Shortcut.find(u, core, v, masks, backend, mixed)):
        return shortcut.product(u, core, v, masks)
    if backend == "reference" or needs_plain_pytorch((u, core, v, *masks)):
        compute = _in_plain_pytorch
    elif _takes_stock_steps(u, core, masks, backend):
        compute = _with_stock_steps
    elif u.dim() == v.dim() == 2 and u.shape[0] == v.shape[0] and (mixed or u.dtype == core.dtype):
        return _row_by_row(u, core, v, masks, backend)
    else:
        compute = partial(_broadcasting, backend=backend)
    check_operands(u, core, v, masks, mixed)
    check_broadcast(u, v)
    return compute(u, core, v, masks)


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
    mode = int(mode)  # it may be NumPy's
    if backend == "reference" or needs_plain_pytorch((core, factor, *masks)):
        return reference.mode_product(core, factor, mode, masks)
    return ModeProduct.apply(core, factor, mode, masks, backend)
