"""Derivatives of every order, on the kernels.

Sum a product's result against its gradient, and you have a number that is linear in each of its operands, such as

    sum u[b, i] dz[b, k] v[b, j] core[i, k, j]

This is called a form. The result and each gradient are the form's partial derivatives. Their derivatives are partial
derivatives of the same form, with one operand replaced. So one set of kernels serves every order.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from reid_sparse.ops import reference
from reid_sparse.ops.dispatch import library
from reid_sparse.ops.dispatch.tracing import needs_plain_pytorch
from reid_sparse.ops.jobs import Tensors
from reid_sparse.ops.torch_internals import backward_pass_needs

# The positions of the operands in the form of the core product. The first three are the numbers of their modes.
U, Z, V, CORE = range(4)
# The same for the form of the mode product.
MODE_CORE, MODE_FACTOR, MODE_RESULT = range(3)

Partials = dict[int, Tensor]  # by the position of the operand


class MultilinearForm(Protocol):
    """A function that is linear in each operand. `wanted` are the positions of those whose partials are needed."""

    @property
    def masks(self) -> Tensors: ...

    def on_kernels(self, operands: Tensors, wanted: Sequence[int]) -> Partials:
        """Computes the wanted partials, and perhaps others."""

    def in_plain_pytorch(self, operands: Tensors) -> Tensors:
        """Computes all partials, in a way that torch's tools can look into."""


@dataclass(frozen=True)
class RowsForm:
    """The core product of matrices, with a row for each sample. Its operands are u, dz, v and the core."""

    masks: Tensors
    backend: str

    def on_kernels(self, operands: Tensors, wanted: Sequence[int]) -> Partials:
        modes = [position for position in wanted if position != CORE]
        for_core = CORE in wanted
        partials = {}
        if len(modes) % 2:
            mode = modes.pop()
            partials[mode] = self._one_mode(operands, mode)
        if modes:
            partials.update(self._two_modes(operands, third=U + Z + V - sum(modes), for_core=for_core))
        elif for_core:
            u, dz, v, core = operands
            (partials[CORE],) = library.backward(dz, u, core, v, self.masks, self.backend, False, for_core)
        return partials

    def in_plain_pytorch(self, operands: Tensors) -> Tensors:
        u, dz, v, core = operands
        du, z, dv, dcore = reference.pairs_partials(u[:, None], dz[:, None, None], v[:, None], core, self.masks)
        return du[:, 0], z[:, 0, 0], dv[:, 0], dcore

    def _with_middle(self, operands: Tensors, mode: int) -> tuple[list[Tensor], Tensors]:
        """Returns the operands and the masks with this mode and the middle one swapped."""
        if mode == Z:
            return list(operands), self.masks
        order = (Z, U, V) if mode == U else (U, V, Z)
        masks = [self.masks[other] for other in order] if self.masks else []
        return [*(operands[other] for other in order), operands[CORE].transpose(mode, Z)], masks

    def _one_mode(self, operands: Tensors, mode: int) -> Tensor:
        (first, _, last, core), masks = self._with_middle(operands, mode)
        return library.forward(first, core, last, masks, self.backend)

    def _two_modes(self, operands: Tensors, third: int, for_core: bool) -> Partials:
        """Computes the partials of both modes other than `third`, in one pass over the core."""
        (first, middle, last, core), masks = self._with_middle(operands, third)
        dfirst, dlast, *rest = library.backward(middle, first, core, last, masks, self.backend, True, for_core)
        partials = {Z if third == U else U: dfirst, Z if third == V else V: dlast}
        if for_core:
            (dcore,) = rest
            partials[CORE] = dcore if third == Z else dcore.transpose(third, Z)
        return partials


@dataclass(frozen=True)
class PairsForm:
    """The core product of all pairs in each group, as in `jobs.Pairs`. Its operands are u, dz, v and the core."""

    masks: Tensors
    backend: str

    def on_kernels(self, operands: Tensors, wanted: Sequence[int]) -> Partials:
        u, _, v, core = operands
        if Z not in wanted and V not in wanted:
            return self.gradients(operands, wanted, half=u.new_empty(0))
        z, half = library.pairs_forward(u, core, v, self.masks, self.backend, False)
        return {Z: z, **self.gradients(operands, wanted, half)}

    def in_plain_pytorch(self, operands: Tensors) -> Tensors:
        u, dz, v, core = operands
        return reference.pairs_partials(u, dz, v, core, self.masks)

    def gradients(self, operands: Tensors, wanted: Sequence[int], half: Tensor) -> Partials:
        """Computes the wanted partials but z. dv needs `half`, which the forward pass gave for this u and core."""
        u, dz, v, core = operands
        positions = [position for position in (U, V, CORE) if position in wanted]
        if not positions:
            return {}
        flags = [position in wanted for position in (U, V, CORE)]
        results = library.pairs_backward(dz, u, core, v, half, self.masks, self.backend, flags)
        return dict(zip(positions, results, strict=True))


@dataclass(frozen=True)
class ModeForm:
    """The mode product. Its operands are the core, the factor and the gradient of the result."""

    masks: Tensors
    backend: str
    mode: int

    def on_kernels(self, operands: Tensors, wanted: Sequence[int]) -> Partials:
        core, factor, dout = operands
        arguments = core, factor, self.mode, list(self.masks), self.backend
        partials = {}
        for position in wanted:
            if position == MODE_RESULT:
                partials[position] = library.mode_forward_op(*arguments)
            else:
                partials[position] = library.mode_backward_op(dout, *arguments, for_core=position == MODE_CORE)
        return partials

    def in_plain_pytorch(self, operands: Tensors) -> Tensors:
        core, factor, dout = operands
        return reference.mode_partials(core, factor, dout, self.mode, self.masks)


def partials_of(form: MultilinearForm, operands: Tensors, wanted: Sequence[int]) -> Partials:
    """Computes the wanted partials. Where autograd is recording, they can be differentiated in turn."""
    if needs_plain_pytorch(operands):  # such as the batches of `autograd.grad(is_grads_batched=True)`
        return dict(enumerate(form.in_plain_pytorch(operands)))
    if wanted and torch.is_grad_enabled():
        return dict(zip(wanted, _Partials.apply(form, wanted, *operands), strict=True))
    return form.on_kernels(operands, wanted)


def wanted_by_autograd(ctx: Any, positions: Sequence[int], needs_grad: Sequence[bool]) -> list[int]:
    """Returns those of `positions`, one for each tensor that the Function was given, whose gradients are needed."""
    wanted = [position for position, needs in zip(positions, needs_grad, strict=False) if needs]
    if not torch.is_grad_enabled():
        return wanted
    # Forces are gradients of the inputs alone, though the weights need theirs later.
    nodes = {position: node for position, (node, _) in zip(positions, ctx.next_functions, strict=True)}
    return [position for position in wanted if backward_pass_needs(nodes[position])]


class _Partials(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, form: MultilinearForm, wanted: Sequence[int], *operands: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(*operands, *form.masks)  # the masks, so that a change to one is an error
        ctx.set_materialize_grads(False)
        ctx.form = form
        ctx.computed = wanted
        partials = form.on_kernels(operands, wanted)
        return tuple(partials[position].detach() for position in wanted)  # a view could not be changed in place

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        needs_grad = ctx.needs_input_grad[2:]
        positions = range(len(needs_grad))
        operands = ctx.saved_tensors[: len(positions)]
        wanted = wanted_by_autograd(ctx, positions, needs_grad)
        totals: Partials = {}
        for computed, grad in zip(ctx.computed, grads, strict=True):
            if grad is None:
                continue
            others = [position for position in wanted if position != computed]
            terms = partials_of(ctx.form, (*operands[:computed], grad, *operands[computed + 1 :]), others)
            for position in others:
                totals[position] = totals[position] + terms[position] if position in totals else terms[position]
        return None, None, *map(totals.get, positions)


class RowsProduct(torch.autograd.Function):
    """Takes u [rows, r1] and v [rows, r3]. Gives z [rows, r2]."""

    @staticmethod
    def forward(ctx: Any, u: Tensor, core: Tensor, v: Tensor, masks: Tensors, backend: str) -> Tensor:
        ctx.save_for_backward(u, core, v, *masks)
        ctx.backend = backend
        return library.forward(u, core, v, masks, backend)

    @staticmethod
    def backward(ctx: Any, dz: Tensor) -> tuple[Tensor | None, ...]:
        u, core, v, *masks = ctx.saved_tensors
        wanted = wanted_by_autograd(ctx, (U, CORE, V), ctx.needs_input_grad)
        grads = partials_of(RowsForm(masks, ctx.backend), (u, dz, v, core), wanted)
        return grads.get(U), grads.get(CORE), grads.get(V), None, None


class PairsProduct(torch.autograd.Function):
    """Takes u [groups, p, r1] and v [groups, q, r3]. Gives z [groups, p, q, r2]."""

    @staticmethod
    def forward(
        ctx: Any, u: Tensor, core: Tensor, v: Tensor, masks: Tensors, backend: str, v_rows_first: bool
    ) -> Tensor:
        z, half = library.pairs_forward(u, core, v, masks, backend, v_rows_first)
        _, _, v_needs_grad = ctx.needs_input_grad[:3]
        ctx.save_for_backward(u, core, v, half if v_needs_grad else u.new_empty(0), *masks)
        ctx.backend = backend
        return z

    @staticmethod
    def backward(ctx: Any, dz: Tensor) -> tuple[Tensor | None, ...]:
        u, core, v, half, *masks = ctx.saved_tensors
        wanted = wanted_by_autograd(ctx, (U, CORE, V), ctx.needs_input_grad)
        form = PairsForm(masks, ctx.backend)
        if torch.is_grad_enabled() or needs_plain_pytorch([dz]):
            grads = partials_of(form, (u, dz, v, core), wanted)
        else:
            grads = form.gradients((u, dz, v, core), wanted, half)
        return grads.get(U), grads.get(CORE), grads.get(V), None, None, None


class ModeProduct(torch.autograd.Function):
    """Takes the core and a factor. Gives their product along one mode."""

    @staticmethod
    def forward(ctx: Any, core: Tensor, factor: Tensor, mode: int, masks: Tensors, backend: str) -> Tensor:
        ctx.save_for_backward(core, factor, *masks)
        ctx.mode = mode
        ctx.backend = backend
        return library.mode_forward_op(core, factor, mode, list(masks), backend)

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        core, factor, *masks = ctx.saved_tensors
        wanted = wanted_by_autograd(ctx, (MODE_CORE, MODE_FACTOR), ctx.needs_input_grad)
        grads = partials_of(ModeForm(masks, ctx.backend, ctx.mode), (core, factor, dout), wanted)
        return grads.get(MODE_CORE), grads.get(MODE_FACTOR), None, None, None
