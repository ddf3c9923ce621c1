# mypy: allow-untyped-defs
"""The kernel of the core's gradient, which also finishes dv.

If PACKED, its three inputs are the copies of pack.py. If not, they are the caller's own tensors, and the tables and the
mask are None.
"""

import triton
import triton.language as tl

from reid_sparse.ops.backends.triton.arithmetic import add_product, as_operand
from reid_sparse.ops.backends.triton.common import is_live, live_count, load_tile, slices_at, span

REDUCE_BLOCK = tl.constexpr(256)


@triton.jit
def _finish_dv(dv_parts_ptr, dv_ptr, j_table_ptr, parts, batch, r3):
    """Sums the parts that `slabs_kernel` left, for one block of entries."""
    entries = span(tl.program_id(0), REDUCE_BLOCK)
    count = batch.to(tl.int64) * r3
    slots = entries % r3
    live = (entries < count) & (slots < live_count(j_table_ptr, r3))
    total = tl.zeros((REDUCE_BLOCK,), tl.float32)
    for part in range(parts):
        total += tl.load(dv_parts_ptr + part * count + entries, mask=live, other=0.0)
    offsets = entries - slots + slices_at(j_table_ptr, slots, entries < count)
    tl.store(dv_ptr + offsets, total.to(dv_ptr.dtype.element_ty), mask=entries < count)


@triton.jit
def _load_columns(matrix_ptr, columns, size, stride_column, b, batch, stride_b, PACKED: tl.constexpr):
    """Returns a tile [column, b] of an input."""
    if PACKED:
        tile = tl.load(matrix_ptr + b[None, :] * stride_b + columns[:, None] * stride_column)
    else:
        tile = load_tile(matrix_ptr, columns * stride_column, columns < size, b * stride_b, b < batch)
    return tile


@triton.jit
def _add_samples(total, carry, u, dz, v, PACKED: tl.constexpr, PRECISION: tl.constexpr):
    """Adds sum_b (dz[k,b] v[j,b]) u[i,b] to total[(k, j), i]."""
    if u.dtype == tl.float16:  # their products need the range of TF32, which has as many digits
        u = u.to(tl.float32)
        dz = dz.to(tl.float32)
        v = v.to(tl.float32)
    elif not PACKED:
        u = as_operand(u, u.dtype, PRECISION)
    pairs = tl.reshape(dz[:, None, :] * v[None, :, :], (total.shape[0], u.shape[1]))
    return add_product(total, carry, as_operand(pairs, u.dtype, PRECISION), tl.trans(u), PRECISION)


@triton.jit(do_not_specialize=["j_mask_ptr", "batch", "dv_programs"])
def core_grad_kernel(
    u_ptr, dz_ptr, v_ptr, dcore_ptr, dv_parts_ptr, dv_ptr, i_table_ptr, k_table_ptr, j_table_ptr, j_mask_ptr,
    batch, r1, r2, r3, dv_programs, slabs_per_part,
    u_stride_b, u_stride_i, dz_stride_b, dz_stride_k, v_stride_b, v_stride_j,
    dcore_stride_i, dcore_stride_k, dcore_stride_j,
    BLOCK_B: tl.constexpr, BLOCK_I: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_J: tl.constexpr,
    PACKED: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Computes dcore[i,k,j] = sum_b u[b,i] (dz[b,k] v[b,j]). Its first programs finish dv, which saves a launch.

    Writing dcore is most of the time, so j is taken whole: its rows are then written in one piece, zeros and all.
    """
    live_i = live_count(i_table_ptr, r1)
    if tl.program_id(0) < dv_programs:
        if dv_ptr is not None:
            _finish_dv(dv_parts_ptr, dv_ptr, j_table_ptr, (live_i + slabs_per_part - 1) // slabs_per_part, batch, r3)
    elif dcore_ptr is not None:
        j_blocks = (r3 + BLOCK_J - 1) // BLOCK_J
        k_blocks = (r2 + BLOCK_K - 1) // BLOCK_K
        task = tl.program_id(0) - dv_programs
        j = span(task % j_blocks, BLOCK_J)
        k_slots = span(task // j_blocks % k_blocks, BLOCK_K)
        i_slots = span(task // j_blocks // k_blocks, BLOCK_I)
        i_live = i_slots < live_i
        k_live = k_slots < live_count(k_table_ptr, r2)
        has_live = (tl.max(i_live.to(tl.int32), 0) > 0) & (tl.max(k_live.to(tl.int32), 0) > 0)
        total = tl.zeros((BLOCK_K * BLOCK_J, BLOCK_I), tl.float32)
        carry = tl.zeros_like(total)
        for block in range(tl.where(has_live, tl.cdiv(batch, BLOCK_B), 0)):
            b = span(block, BLOCK_B)
            dz = _load_columns(dz_ptr, k_slots, r2, dz_stride_k, b, batch, dz_stride_b, PACKED)
            u = _load_columns(u_ptr, i_slots, r1, u_stride_i, b, batch, u_stride_b, PACKED)
            v = _load_columns(v_ptr, j, r3, v_stride_j, b, batch, v_stride_b, PACKED)
            total, carry = _add_samples(total, carry, u, dz, v, PACKED, PRECISION)
        if PACKED:
            pair_live = tl.reshape(k_live[:, None] & is_live(j_mask_ptr, j, r3)[None, :], (BLOCK_K * BLOCK_J,))
            total = tl.where(pair_live[:, None] & i_live[None, :], total, 0.0)
        i = slices_at(i_table_ptr, i_slots, i_slots < r1)
        k = slices_at(k_table_ptr, k_slots, k_slots < r2)
        offsets = i[None, None, :] * dcore_stride_i + k[:, None, None] * dcore_stride_k
        offsets += j[None, :, None] * dcore_stride_j
        inside = (k_slots < r2)[:, None, None] & (j < r3)[None, :, None] & (i_slots < r1)[None, None, :]
        dcore = tl.reshape(total, (BLOCK_K, BLOCK_J, BLOCK_I)).to(dcore_ptr.dtype.element_ty)
        tl.store(dcore_ptr + offsets, dcore, mask=inside)
