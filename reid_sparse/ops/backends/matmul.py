"""The `matmul` backend: torch's own matrix products (BLAS, cuBLAS) on the live slices. It runs on any device."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from reid_sparse.ops.autocast import without_autocast
from reid_sparse.ops.backends.selection import Selection, fastest_selection
from reid_sparse.ops.jobs import MODES, Backward, Contraction, Plan, Tensors, gradient_order

# Entries of a temporary of shape [samples, rank, rank], at most. A longer batch is taken in pieces.
_MOST_ENTRIES = 1 << 25
_BILINEAR_ORDER = [1, 0, 2]  # of nn.Bilinear's weight in memory. Contracted with v first, it needs no copy.


def _pieces(matrices: Tensors, entries_a_sample: int) -> list[tuple[Tensor, ...]]:
    samples = max(1, _MOST_ENTRIES // entries_a_sample)
    if len(matrices[0]) <= samples:
        return [tuple(matrices)]
    return list(zip(*(matrix.split(samples) for matrix in matrices), strict=True))


def _joined(pieces: list[Tensor]) -> Tensor:
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces)


def _times_core(matrix: Tensor, core: Tensor) -> Tensor:
    """[B, a] and [a, b, c] -> [B, b, c]."""
    return (matrix @ core.flatten(1)).unflatten(1, core.shape[1:])


def _sum_columns(matrices: Tensor, weights: Tensor) -> Tensor:
    """[B, a, b] and [B, b] -> [B, a]."""
    return torch.bmm(weights[:, None], matrices.mT).squeeze(1)


def _forward(live: Selection, operands: Tensors) -> list[Tensor]:
    u, core, v = operands
    matrices = live.take(u, "bi", u.dtype), live.take(v, "bj", u.dtype)
    if gradient_order(core) == _BILINEAR_ORDER:
        core_by_j = live.take(core.transpose(0, 1), "kij", u.dtype).permute(2, 0, 1)
        z = [_sum_columns(_times_core(v, core_by_j), u) for u, v in _pieces(matrices, core_by_j[0].numel())]
    else:
        core = live.take(core, "ikj", u.dtype)
        z = [_sum_columns(_times_core(u, core), v) for u, v in _pieces(matrices, core[0].numel())]
    return [live.spread(_joined(z), "bk", u.dtype)]


def _input_grads(u: Tensor, core_by_k: Tensor, v: Tensor, dz: Tensor) -> tuple[Tensor, Tensor]:
    """One product with the core gives both du and dv."""
    du = []
    dv = []
    for u_piece, v_piece, dz_piece in _pieces((u, v, dz), core_by_k[0].numel()):
        by_pair = _times_core(dz_piece, core_by_k)
        du.append(_sum_columns(by_pair, v_piece))
        dv.append(_sum_columns(by_pair.mT, u_piece))
    return _joined(du), _joined(dv)


def _core_grad(u: Tensor, v: Tensor, dz: Tensor) -> Tensor:
    pair_shape = dz.shape[1], v.shape[1]
    total = None
    for u_piece, v_piece, dz_piece in _pieces((u, v, dz), pair_shape[0] * pair_shape[1]):
        part = u_piece.T @ (dz_piece[:, :, None] * v_piece[:, None]).flatten(1)
        total = part if total is None else total.to(torch.promote_types(part.dtype, torch.float32)).add_(part)
    assert total is not None
    return total.unflatten(1, pair_shape)


def _backward(job: Backward, live: Selection, operands: Tensors) -> list[Tensor]:
    u, core, v, dz = operands
    u = live.take(u, "bi", u.dtype)
    v = live.take(v, "bj", u.dtype)
    dz = live.take(dz, "bk", u.dtype)
    grads = []
    if job.for_inputs:
        du, dv = _input_grads(u, live.take(core.transpose(0, 1), "kij", u.dtype), v, dz)
        grads += [live.spread(du, "bi", u.dtype), live.spread(dv, "bj", u.dtype)]
    if job.for_core:
        order = gradient_order(core)
        outer, middle, inner = ((u, dz, v)[mode] for mode in order)
        dcore = live.spread(_core_grad(outer, inner, middle), "".join(MODES[mode] for mode in order), core.dtype)
        grads.append(dcore.permute([order.index(mode) for mode in range(3)]))
    return grads


def _contract(job: Contraction, live: Selection, operands: Tensors) -> list[Tensor]:
    a, b = operands
    c = torch.einsum(f"{job.a},{job.b}->{job.c}", live.take(a, job.a, a.dtype), live.take(b, job.b, a.dtype))
    return [live.spread(c, job.c, a.dtype)]


class MatmulLauncher:
    """`select` says how the dead slices of some masks are left out."""

    def __init__(self, select: Callable[[Tensors], Selection]) -> None:
        self._select = select

    def _plan(self, compute: Callable[[Selection, Tensors], list[Tensor]], operands: Tensors) -> Plan:
        kind = operands[0].device.type

        def plan(operands: Tensors, masks: Tensors) -> list[Tensor]:
            with without_autocast(kind):
                return compute(self._select(masks), operands)

        return plan

    def plan_forward(self, operands: Tensors, masks: Tensors) -> Plan:
        return self._plan(_forward, operands)

    def plan_backward(self, job: Backward, operands: Tensors, masks: Tensors) -> Plan:
        return self._plan(partial(_backward, job), operands)

    def plan_contraction(self, job: Contraction, operands: Tensors, masks: Tensors) -> Plan:
        return self._plan(partial(_contract, job), operands)


LAUNCHER = MatmulLauncher(fastest_selection)
MASKING_LAUNCHER = MatmulLauncher(Selection)  # its shapes do not depend on the masks, so it can be in a CUDA graph
