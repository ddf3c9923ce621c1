"""The product where a row of u meets several rows of v, or the reverse.

u is contracted with the core once, which gives `half`, and `half` is then contracted with v. The caller has made u the
side for which that is cheaper. On the CPU the C++ kernels do both steps. Elsewhere torch's matrix products do.
"""

from typing import Any

import torch
from torch import Tensor

from reid_sparse.ops import gpu, reference
from reid_sparse.ops.backends import registry
from reid_sparse.ops.backends.selection import Selection, fastest_selection
from reid_sparse.ops.broadcast import Groups
from reid_sparse.ops.dispatch import amx
from reid_sparse.ops.dispatch.library import pairs_backward, pairs_forward
from reid_sparse.ops.dispatch.watchers import needs_plain_pytorch
from reid_sparse.ops.jobs import Tensors


class _CpuPairs(torch.autograd.Function):
    """Takes u [groups, p, r1] and v [groups, q, r3]. Gives z [groups, p, q, r2], or [groups, q, p, r2]."""

    @staticmethod
    def forward(ctx: Any, u: Tensor, core: Tensor, v: Tensor, masks: Tensors, v_rows_first: bool) -> Tensor:
        z, half = pairs_forward(u, core, v, masks, v_rows_first)
        ctx.save_for_backward(u, core, v, half, *masks)
        ctx.v_rows_first = v_rows_first
        return z

    @staticmethod
    def backward(ctx: Any, dz: Tensor) -> tuple[Tensor | None, ...]:
        u, core, v, half, *masks = ctx.saved_tensors
        dz = dz.transpose(1, 2) if ctx.v_rows_first else dz
        if torch.is_grad_enabled() or needs_plain_pytorch([dz]):
            return *reference.pairs_backward(dz, u, core, v, masks), None, None
        wanted = list(ctx.needs_input_grad[:3])
        grads = pairs_backward(dz, u, core, v, half, masks, wanted)
        return *[grad if is_wanted else None for grad, is_wanted in zip(grads, wanted, strict=True)], None, None


class _Move(torch.autograd.Function):
    """`Selection.take`, or `Selection.spread`. Each is the other's gradient."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, live: Selection, letters: str, dtype: torch.dtype, takes: bool) -> Tensor:
        ctx.save_for_backward(*live.masks)
        ctx.reverse = live, letters, tensor.dtype, not takes
        if takes:
            return live.take(tensor, letters, dtype)
        return live.spread(tensor.clone() if live.clears(letters) else tensor, letters, dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # raises if a mask has changed
        return _Move.apply(grad, *ctx.reverse), None, None, None, None


def _by_matrix_products(u: Tensor, core: Tensor, v: Tensor, masks: Tensors) -> Tensor:
    if not masks or torch.compiler.is_compiling():
        return reference.core_product(u, core, v, masks)
    live = Selection(masks) if gpu.is_capturing(core) else fastest_selection(masks)

    def moved(tensor: Tensor, modes: str, takes: bool) -> Tensor:
        letters = modes.rjust(tensor.dim(), "b")
        return _Move.apply(tensor, live, letters, u.dtype, takes) if live.leaves_out(letters) else tensor

    z = reference.core_product(moved(u, "i", True), moved(core, "ikj", True), moved(v, "j", True), [])
    return moved(z, "k", False)


def _by_cpu_kernels(u: Tensor, core: Tensor, v: Tensor, masks: Tensors) -> Tensor:
    if u.dtype == torch.float16:
        return _by_cpu_kernels(u.float(), core.float(), v.float(), masks).half()
    groups = Groups(u, v)
    z = _CpuPairs.apply(groups.group_u(u), core, groups.group_v(v), masks, groups.has_v_rows_first)
    return groups.ungroup(z)


@torch.compiler.assume_constant_result
def _takes_cpu_kernels(backend: str, device: torch.device, dtype: torch.dtype) -> bool:
    names = registry.candidates(backend, device, dtype)
    return names[0] == "cpu" and not (backend == "auto" and amx.has_units_for(dtype))


def product_of_pairs(u: Tensor, core: Tensor, v: Tensor, masks: Tensors, backend: str) -> Tensor:
    """Does what `core_product` does, for checked operands. It contracts u first."""
    if _takes_cpu_kernels(backend, core.device, u.dtype) and u.numel() and core.numel() and v.numel():
        return _by_cpu_kernels(u, core, v, masks)
    return _by_matrix_products(u, core, v, masks)
