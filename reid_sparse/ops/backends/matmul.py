"""The `matmul` backend: torch's own matrix products (BLAS, cuBLAS) on the live slices. It runs on any device."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from reid_sparse.ops.autocast import without_autocast
from reid_sparse.ops.backends.selection import Selection
from reid_sparse.ops.jobs import MODES, Backward, Contraction, Pairs, Plan, Tensors, gradient_order

MAX_TEMPORARY_ENTRIES = 1 << 25  # of a tensor [samples, rank, rank]. A longer batch is taken in pieces.
_SUM_PARTS = 6


def is_best_with_v_first(core: Tensor) -> bool:
    """Returns whether to contract the core with v before u.

    The mode in the middle of its memory is no side of one matrix. Where that leaves a choice, u goes first, as in
    einsum, unless that makes the temporary over twice as large.
    """
    middle = gradient_order(core)[1]
    return core.shape[2] > 2 * core.shape[0] if middle == 1 else middle == 0


def _split_batch(matrices: Tensors, entries_per_sample: int) -> list[tuple[Tensor, ...]]:
    samples = max(1, MAX_TEMPORARY_ENTRIES // entries_per_sample)
    if len(matrices[0]) <= samples:
        return [tuple(matrices)]
    return list(zip(*(matrix.split(samples) for matrix in matrices), strict=True))


def _concatenate(pieces: list[Tensor]) -> Tensor:
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces)


def _live_core(live: Selection, core: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns what `live.take` does, in the order of the core's memory, so that no copy transposes it."""
    order = gradient_order(core)
    stored = live.take(core.permute(order), "".join(MODES[mode] for mode in order), dtype)
    return stored.contiguous().permute([order.index(mode) for mode in range(3)])


def _full_core_gradient(live: Selection, stored: Tensor, core: Tensor) -> Tensor:
    """Takes the gradient of the live core, with its modes in the order of memory. Returns that of the core."""
    order = gradient_order(core)
    dcore = live.to_full_size(stored, "".join(MODES[mode] for mode in order), core.dtype)
    return dcore.permute([order.index(mode) for mode in range(3)])


def _times_core(matrix: Tensor, core: Tensor) -> Tensor:
    """Multiplies [B, a] by [a, b, c] into [B, b, c].

    A core that is contiguous in any order of its modes is not copied.
    """
    if core.stride(1) < core.stride(2):
        return _times_core(matrix, core.mT).mT
    if core.stride(2) < core.stride(0) < core.stride(1):
        return torch.bmm(matrix.expand(core.shape[1], -1, -1), core.transpose(0, 1)).transpose(0, 1)
    return (matrix @ core.flatten(1)).unflatten(1, core.shape[1:])


def _sum_columns(matrices: Tensor, weights: Tensor) -> Tensor:
    """Multiplies each matrix of [B, a, b] by its vector of [B, b]. Returns [B, a]."""
    return torch.bmm(weights[:, None], matrices.mT).squeeze(1)


def _forward(live: Selection, operands: Tensors) -> list[Tensor]:
    u, core, v = operands
    matrices = live.take(u, "bi", u.dtype), live.take(v, "bj", u.dtype)
    core = _live_core(live, core, u.dtype)
    if is_best_with_v_first(core):
        matrices = matrices[::-1]
        core = core.transpose(0, 2)
    z = [_sum_columns(_times_core(first, core), second) for first, second in _split_batch(matrices, core[0].numel())]
    return [live.to_full_size(_concatenate(z), "bk", u.dtype)]


def _input_grads(u: Tensor, core: Tensor, v: Tensor, dz: Tensor) -> tuple[Tensor, Tensor]:
    """Returns du and dv, both from one product with the core."""
    du = []
    dv = []
    for u_piece, v_piece, dz_piece in _split_batch((u, v, dz), core[:, 0].numel()):
        by_pair = _times_core(dz_piece, core.transpose(0, 1))
        du.append(_sum_columns(by_pair, v_piece))
        dv.append(_sum_columns(by_pair.mT, u_piece))
    return _concatenate(du), _concatenate(dv)


def _core_grad(outer: Tensor, middle: Tensor, inner: Tensor) -> Tensor:
    """Sums the outer products of [B, a], [B, b] and [B, c] over the samples. Returns [a, b, c]."""
    pair_shape = middle.shape[1], inner.shape[1]
    total = None
    for outer_piece, middle_piece, inner_piece in _split_batch((outer, middle, inner), pair_shape[0] * pair_shape[1]):
        pairs = (middle_piece[:, :, None] * inner_piece[:, None]).flatten(1)
        if total is None:
            total = outer_piece.T @ pairs
        elif pairs.itemsize >= torch.float32.itemsize:
            total.addmm_(outer_piece.T, pairs)
        else:  # a total in half precision would be rounded after each piece
            total = total.float().add_(outer_piece.T @ pairs)
    assert total is not None
    return total.unflatten(1, pair_shape)


def _backward(job: Backward, live: Selection, operands: Tensors) -> list[Tensor]:
    u, core, v, dz = operands
    u = live.take(u, "bi", u.dtype)
    v = live.take(v, "bj", u.dtype)
    dz = live.take(dz, "bk", u.dtype)
    grads = []
    if job.for_inputs:
        du, dv = _input_grads(u, _live_core(live, core, u.dtype), v, dz)
        grads += [live.to_full_size(du, "bi", u.dtype), live.to_full_size(dv, "bj", u.dtype)]
    if job.for_core:
        stored = _core_grad(*((u, dz, v)[mode] for mode in gradient_order(core)))
        grads.append(_full_core_gradient(live, stored, core))
    return grads


def _matmul_in_parts(left: Tensor, right: Tensor) -> Tensor:
    """Returns left @ right, for a sum that runs over two modes.

    A BLAS may add all terms one after the other, and then rounds several times as much as one that keeps partial sums.
    So the sum is taken in parts. Half precision is summed in float32, and needs none.
    """
    if left.dtype != torch.float32:
        return left @ right
    (first_left, first_right), *others = zip(left.chunk(_SUM_PARTS, 1), right.chunk(_SUM_PARTS), strict=True)
    total = first_left @ first_right
    for left_part, right_part in others:
        total += left_part @ right_part
    return total


def _contract(job: Contraction, live: Selection, operands: Tensors) -> list[Tensor]:
    a, b = operands
    a = live.take(a, job.a, a.dtype)
    b = live.take(b, job.b, a.dtype)
    if len(job.c) == 3:
        c = torch.einsum(f"{job.a},{job.b}->{job.c}", a, b)
    else:  # the factor's gradient
        mode = job.a.index(job.c[0])
        c = _matmul_in_parts(a.movedim(mode, 0).flatten(1), b.movedim(mode, 0).flatten(1).T)
    return [live.to_full_size(c, job.c, a.dtype)]


def _live_half(half: Tensor, r2: int, r3: int) -> Tensor:
    """Returns the start of `half` as [groups, p * r2, r3], for these counts of slices."""
    groups, u_rows = half.shape[:2]
    return half.view(-1)[: groups * u_rows * r2 * r3].view(groups, u_rows * r2, r3)


def _pairs_forward(job: Pairs, live: Selection, operands: Tensors) -> list[Tensor]:
    u, core, v = operands
    groups, u_rows, _ = u.shape
    whole_half = u.new_empty(groups, u_rows, *core.shape[1:])
    core = _live_core(live, core, u.dtype)
    _, r2, r3 = core.shape
    half = _live_half(whole_half, r2, r3)
    torch.mm(live.take(u, "gpi", u.dtype).flatten(0, 1), core.flatten(1), out=half.view(-1, r2 * r3))
    z = torch.bmm(live.take(v, "gqj", u.dtype), half.mT).unflatten(2, (u_rows, r2))
    if job.v_rows_first:
        return [live.to_full_size(z, "gqpk", u.dtype).transpose(1, 2).detach(), whole_half]
    return [live.to_full_size(z.transpose(1, 2), "gpqk", u.dtype).detach(), whole_half]


def _pairs_core_grad(live: Selection, u: Tensor, dhalf: Tensor, core: Tensor) -> Tensor:
    """Takes u [rows, r1] and dhalf [rows, r2, r3], of the live slices. Returns the gradient of the core."""
    order = gradient_order(core)
    if order[2] == 0:
        dcore = (dhalf.flatten(1).T @ u).unflatten(0, dhalf.shape[1:]).permute(2, 0, 1)
    else:
        dcore = (u.T @ dhalf.flatten(1)).unflatten(1, dhalf.shape[1:])
    return _full_core_gradient(live, dcore.permute(order), core)


def _pairs_backward(job: Pairs, live: Selection, operands: Tensors) -> list[Tensor]:
    u, core, v, dz, half = operands
    for_u, for_v, for_core = job.wanted
    v = live.take(v, "gqj", u.dtype)
    dz = live.take(dz.transpose(1, 2), "gqpk", u.dtype)
    groups, _, u_rows, r2 = dz.shape
    r3 = v.shape[2]
    dz = dz.flatten(2)
    if for_u or for_core:
        dhalf = torch.bmm(dz.mT, v).view(groups * u_rows, r2, r3)
    grads = []
    if for_u:
        du = _matmul_in_parts(dhalf.flatten(1), _live_core(live, core, u.dtype).flatten(1).T)
        grads.append(live.to_full_size(du.unflatten(0, (groups, u_rows)), "gpi", u.dtype))
    if for_v:
        grads.append(live.to_full_size(torch.bmm(dz, _live_half(half, r2, r3)), "gqj", u.dtype))
    if for_core:
        grads.append(_pairs_core_grad(live, live.take(u, "gpi", u.dtype).flatten(0, 1), dhalf, core))
    return grads


def _plan(compute: Callable[[Selection, Tensors], list[Tensor]], operands: Tensors) -> Plan:
    kind = operands[0].device.type

    def plan(operands: Tensors, masks: Tensors) -> list[Tensor]:
        with without_autocast(kind):
            return compute(Selection(masks), operands)

    return plan


class MatmulLauncher:
    def plan_forward(self, operands: Tensors, masks: Tensors) -> Plan:
        return _plan(_forward, operands)

    def plan_backward(self, job: Backward, operands: Tensors, masks: Tensors) -> Plan:
        return _plan(partial(_backward, job), operands)

    def plan_contraction(self, job: Contraction, operands: Tensors, masks: Tensors) -> Plan:
        return _plan(partial(_contract, job), operands)

    def plan_pairs(self, job: Pairs, operands: Tensors, masks: Tensors) -> Plan:
        return _plan(partial(_pairs_backward if job.wanted else _pairs_forward, job), operands)


LAUNCHER = MatmulLauncher()
