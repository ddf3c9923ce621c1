"""Takes eager calls straight to the CPU kernels.

A small product takes less time than checking and regrouping its operands, and than autograd's nodes for those views.
But the kernels see only addresses and strides. So all of that is done once for each kind of call, and later calls hand
over the caller's own tensors.
"""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from reid_sparse.ops.argument_checks import check_operands
from reid_sparse.ops.backends import cpu, native
from reid_sparse.ops.broadcast import Groups, check_broadcast
from reid_sparse.ops.derivatives import CORE, PairsForm, RowsForm, U, V, partials_of, wanted_by_autograd
from reid_sparse.ops.dispatch import plans
from reid_sparse.ops.dispatch.tracing import can_bypass_dispatcher
from reid_sparse.ops.jobs import Forward, Pairs, Tensors
from reid_sparse.ops.torch_internals import is_transforming


class Shortcut:
    """The kernels for operands of one kind, as the caller has them."""

    def __init__(self, u: Tensor, core: Tensor, v: Tensor, backend: str, mixed: bool) -> None:
        self._options = backend, mixed
        groups = Groups.of(u, core, v)
        self._groups = groups
        self._swaps = groups.has_pairs and groups.takes_v_first
        grouped_u, _, _, grouped_core = self._grouped(u, core, v, u.new_empty(groups.z_shape, device="meta"))
        self._half_entries = grouped_u.shape[:2].numel() * grouped_core[0].numel() if groups.has_pairs else 0
        self._kernels: dict[tuple[int, ...], native.Kernel | None] = {}  # by the strides of z or dz

    @staticmethod
    def find(u: Tensor, core: Tensor, v: Tensor, masks: Tensors, backend: str, mixed: bool) -> "Shortcut | None":
        """Returns the shortcut for these operands, or None if they must take the general way."""
        operands = u, core, v
        if backend not in ("auto", "cpu") or not can_bypass_dispatcher(operands, masks) or is_transforming():
            return None
        key: list[Hashable] = [Shortcut, backend, mixed]
        return plans.cached(key, (*operands, *masks), _make_shortcut, operands, masks, backend, mixed)

    def product(self, u: Tensor, core: Tensor, v: Tensor, masks: Tensors) -> Tensor:
        """Does what `core_product` does."""
        if torch.is_grad_enabled():
            return _Product.apply(u, core, v, masks, self)
        return self.forward(u, core, v, masks)[0]

    def forward(self, u: Tensor, core: Tensor, v: Tensor, masks: Tensors) -> tuple[Tensor, Tensor | None]:
        """Returns z, and for pairs `half`."""
        z = u.new_empty(*self._groups.z_shape)
        half = u.new_empty(self._half_entries) if self._half_entries else None
        kernel = self.kernel(u, core, v, z)
        assert kernel is not None
        if self._swaps:
            native.run_forward(kernel, (v, core, u), masks[::-1], z, half)
        else:
            native.run_forward(kernel, (u, core, v), masks, z, half)
        return z, half

    def kernel(self, u: Tensor, core: Tensor, v: Tensor, z: Tensor) -> native.Kernel | None:
        """Returns the kernel for a z or dz with these strides, or None if a tensor cannot be grouped with no copy."""
        strides = z.stride()
        if strides not in self._kernels:
            self._kernels[strides] = self._new_kernel(u, core, v, z)
        return self._kernels[strides]

    def backward(self, ctx: Any, dz: Tensor) -> tuple[Tensor | None, ...]:
        """Returns du, dcore and dv."""
        u, core, v, half, *masks = ctx.saved_tensors
        for_u, for_core, for_v = ctx.needs_input_grad[:3]
        is_as_described = self.find(u, core, v, masks, *self._options) is self  # hooks can change saved tensors
        if torch.is_grad_enabled() or not is_as_described or not can_bypass_dispatcher((dz,), ()):
            return self._general_backward(ctx, (u, core, v, dz), masks)
        kernel = self.kernel(u, core, v, dz)
        if kernel is None:
            dz = dz.contiguous()
            kernel = self.kernel(u, core, v, dz)
        assert kernel is not None
        half = None if half is None else half.contiguous()
        run = cpu.LAUNCHER.run_backward
        if self._swaps:
            dv, du, dcore = run(kernel, (v, core, u, dz), half, masks[::-1], (for_v, for_u, for_core))
        else:
            du, dv, dcore = run(kernel, (u, core, v, dz), half, masks, (for_u, for_v, for_core))
        return du, dcore, dv

    def _new_kernel(self, u: Tensor, core: Tensor, v: Tensor, z: Tensor) -> native.Kernel | None:
        addresses = u.data_ptr(), v.data_ptr(), z.data_ptr()
        grouped_u, grouped_z, grouped_v, grouped_core = self._grouped(u, core, v, z)
        if any(grouped.data_ptr() not in addresses for grouped in (grouped_u, grouped_z, grouped_v)):
            return None
        describe = cpu.LAUNCHER.pairs_kernel if self._groups.has_pairs else cpu.LAUNCHER.rows_kernel
        return describe(grouped_u, grouped_core, grouped_v, grouped_z)

    def _grouped(self, u: Tensor, core: Tensor, v: Tensor, z: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Returns the operands of `RowsForm` or `PairsForm`."""
        groups = self._groups
        if not groups.has_pairs:
            return groups.as_rows(u), groups.as_rows(z), groups.as_rows(v), core
        if self._swaps:
            return groups.group_u(v), groups.group_z(z), groups.group_v(u), core.transpose(0, 2)
        return groups.group_u(u), groups.group_z(z), groups.group_v(v), core

    def _general_backward(self, ctx: Any, operands: Tensors, masks: Tensors) -> tuple[Tensor | None, ...]:
        u, core, v, dz = operands
        positions = (V, CORE, U) if self._swaps else (U, CORE, V)
        form_type = PairsForm if self._groups.has_pairs else RowsForm
        form = form_type(masks[::-1] if self._swaps else masks, "cpu")
        wanted = wanted_by_autograd(ctx, positions, ctx.needs_input_grad)
        du, dcore, dv = map(partials_of(form, self._grouped(u, core, v, dz), wanted).get, positions)
        return (
            None if du is None else du.reshape(u.shape),
            dcore.transpose(0, 2) if dcore is not None and self._swaps else dcore,
            None if dv is None else dv.reshape(v.shape),
        )


def _make_shortcut(operands: Tensors, masks: Tensors, backend: str, mixed: bool) -> Shortcut | None:
    u, core, v = operands
    check_operands(u, core, v, masks, mixed)
    check_broadcast(u, v)
    groups = Groups.of(u, core, v)
    needs_copies = u.dtype == torch.float16 or not groups.keeps_order or not all(map(Tensor.is_contiguous, masks))
    if needs_copies or not all(map(Tensor.numel, operands)):
        return None
    job = Pairs() if groups.has_pairs else Forward()
    if plans.launcher_for(job, backend, (v, core, u) if groups.takes_v_first else operands, masks) is not cpu.LAUNCHER:
        return None
    shortcut = Shortcut(u, core, v, backend, mixed)
    return shortcut if shortcut.kernel(u, core, v, u.new_empty(groups.z_shape, device="meta")) else None


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, core: Tensor, v: Tensor, masks: Tensors, shortcut: Shortcut) -> Tensor:
        z, half = shortcut.forward(u, core, v, masks)
        ctx.save_for_backward(u, core, v, half, *masks)
        ctx.shortcut = shortcut
        return z

    @staticmethod
    def backward(ctx: Any, dz: Tensor) -> tuple[Tensor | None, ...]:
        return *ctx.shortcut.backward(ctx, dz), None, None
