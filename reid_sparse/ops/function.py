"""The public products, with their autograd and autocast rules."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from reid_sparse.ops import library, reference
from reid_sparse.ops.backends import check_name
from reid_sparse.ops.checks import check_dense, check_mode_product, check_product
from reid_sparse.ops.live import LiveSlices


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
        if torch.is_grad_enabled():  # create_graph=True: the gradients must have gradients of their own
            return *reference.core_product_backward(dz, u, core, v, masks), None, None
        grads = library.backward(dz, u, core, v, masks, ctx.backend, for_u or for_v, for_core)
        du = grads[0] if for_u else None
        dv = grads[1] if for_v else None
        return du, grads[-1] if for_core else None, dv, None, None


class ModeProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, core: Tensor, factor: Tensor, mode: int, backend: str, *masks: Tensor) -> Tensor:
        ctx.save_for_backward(core, factor, *masks)
        ctx.mode, ctx.backend = mode, backend
        return library.mode_forward_op(core, factor, mode, list(masks), backend)

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        core, factor, *masks = ctx.saved_tensors
        arguments = dout, core, factor, ctx.mode, masks
        grads: list[Tensor | None]
        if torch.is_grad_enabled():
            grads = list(reference.mode_product_backward(*arguments))
        else:
            wanted = zip((True, False), ctx.needs_input_grad[:2], strict=True)
            grads = [
                library.mode_backward_op(*arguments, ctx.backend, of_core) if need else None for of_core, need in wanted
            ]
        return *grads, None, None, *[None] * len(masks)


def _masks(live: LiveSlices | None) -> tuple[Tensor, ...]:
    if live is not None and not isinstance(live, LiveSlices):
        raise TypeError(f"live must be a LiveSlices or None, not {type(live).__name__}")
    return () if live is None else live.masks


@torch.compiler.assume_constant_result  # torch 2.11 cannot trace the call
def _has_autocast(kind: str) -> bool:
    return torch.amp.is_autocast_available(kind)


def _autocast_dtype(core: Tensor) -> torch.dtype | None:
    kind = "cpu" if core.is_cpu else core.device.type
    if (kind == "cpu" or _has_autocast(kind)) and torch.is_autocast_enabled(kind) and core.dtype != torch.float64:
        return torch.get_autocast_dtype(kind)
    return None


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Casts what autocast would cast, and leaves the rest for the checks to refuse."""
    eligible = tensor.dtype != dtype and tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(dtype) if eligible else tensor


def core_product(u: Tensor, core: Tensor, v: Tensor, live: LiveSlices | None = None, backend: str = "auto") -> Tensor:
    """z[b,k] = sum_ij u[b,i] core[i,k,j] v[b,j], with dead slices taken as zero.

    [B, r1], [r1, r2, r3], [B, r3] -> [B, r2]. Dead slices and dead columns of `u` and `v` may hold anything, NaN
    too; dead outputs and dead gradients are exactly 0. `live=None` means that all slices are live. Under autocast
    the result has autocast's dtype, and a float32 core keeps a float32 gradient.
    """
    masks = _masks(live)
    check_name(backend)
    check_dense("u", u)
    check_dense("core", core)
    check_dense("v", v)
    half = _autocast_dtype(core)
    if half is not None:
        u = _cast(u, half)
        v = _cast(v, half)
        core = core if core.dtype == torch.float32 else _cast(core, half)
    elif u.dtype != core.dtype:
        check_product(u, core, v, masks, mixed=False)  # the operator checks the rest, but allows this mixture
    if backend == "reference":
        check_product(u, core, v, masks)
        return reference.core_product(u, core, v, masks)
    if not torch.is_grad_enabled() and all(forward_ad.unpack_dual(x).tangent is None for x in (u, core, v)):
        return library.forward(u, core, v, masks, backend)  # at batch 1, the Function's own time counts
    return CoreProduct.apply(u, core, v, masks, backend)


def mode_product(
    core: Tensor, factor: Tensor, mode: int, live: LiveSlices | None = None, backend: str = "auto"
) -> Tensor:
    """The core times `factor` [d, r_mode] along `mode` (0, 1 or 2), under the rules of `core_product`.

    The result has the core's shape, with d in place of r_mode.
    """
    masks = _masks(live)
    check_name(backend)
    check_dense("core", core)
    check_dense("factor", factor)
    half = _autocast_dtype(core)
    if half is not None:
        core = _cast(core, half)
        factor = _cast(factor, half)
    check_mode_product(core, factor, mode, masks)
    if backend == "reference":
        return reference.mode_product(core, factor, mode, masks)
    return ModeProduct.apply(core, factor, mode, backend, *masks)
