# mypy: allow-untyped-defs
"""The Triton kernels. (Triton reads annotations as types of its own, so only constants carry one.)

Modes 0 and 1 are walked through a table of their live slices. Mode 2 is contiguous, so skipping along it would save
no bytes: it is loaded whole and its dead entries are replaced by 0. Grids cover the full ranks and each program reads
the live counts from the table, so the host never needs them. Sums that cross programs go through float32 partial
results and `reduce_kernel`, not through atomics, so results repeat bit for bit.

The table is int32 [2 + r1 + r2]: the live counts of modes 0 and 1, then each mode's slices, live ones first.
"""

import triton
import triton.language as tl


@triton.jit
def _order_slices(mask_ptr, size, count_ptr, order_ptr, BLOCK: tl.constexpr):
    count = 0
    for start in range(0, size, BLOCK):
        n = start + tl.arange(0, BLOCK)
        live = (tl.load(mask_ptr + n, mask=n < size, other=0) != 0).to(tl.int32)
        live_before = count + tl.cumsum(live, 0) - live
        tl.store(order_ptr + tl.where(live != 0, live_before, size - 1 - (n - live_before)), n, mask=n < size)
        count += tl.sum(live, 0)
    tl.store(count_ptr, count)


@triton.jit
def table_kernel(mask_i_ptr, mask_k_ptr, table_ptr, r1, r2, BLOCK: tl.constexpr):
    _order_slices(mask_i_ptr, r1, table_ptr, table_ptr + 2, BLOCK)
    _order_slices(mask_k_ptr, r2, table_ptr + 1, table_ptr + 2 + r1, BLOCK)


@triton.jit
def _span(block, BLOCK: tl.constexpr):
    return block.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def _load_live(ptr, rows, rows_in, row_stride, columns, columns_in, columns_live, column_stride):
    """A tile with 0 in its dead columns. The load itself ignores them, so that it stays a wide one."""
    offsets = rows[:, None] * row_stride + columns[None, :] * column_stride
    tile = tl.load(ptr + offsets, mask=rows_in[:, None] & columns_in[None, :], other=0.0)
    return tl.where(columns_live[None, :], tile, tl.zeros_like(tile))


@triton.jit
def pack_kernel(
    dz_ptr, table_ptr, out_ptr, batch, r1, width, dz_b, dz_k, BLOCK_B: tl.constexpr, BLOCK_K: tl.constexpr
):  # fmt: skip
    """out [batch, width] = the live columns of dz, then zeros."""
    b, n = _span(tl.program_id(0), BLOCK_B), _span(tl.program_id(1), BLOCK_K)
    live = n < tl.load(table_ptr + 1)
    k = tl.load(table_ptr + 2 + r1 + n, mask=live, other=0).to(tl.int64)
    tile = _load_live(dz_ptr, b, b < batch, dz_b, k, live, live, dz_k)
    tl.store(out_ptr + b[:, None] * width + n[None, :], tile, mask=(b < batch)[:, None] & (n < width)[None, :])


@triton.jit
def reduce_kernel(partial_ptr, mask_ptr, out_ptr, parts, size, columns, BLOCK: tl.constexpr):
    """out [batch, columns] = the sum of partial [parts, batch, columns] in the live columns, and 0 in the dead."""
    n = _span(tl.program_id(0), BLOCK)
    live = tl.load(mask_ptr + n % columns, mask=n < size, other=0) != 0
    total = tl.zeros((BLOCK,), tl.float32)
    pointers = partial_ptr + n
    for _ in range(parts):
        total += tl.load(pointers, mask=live, other=0.0)
        pointers += size
    tl.store(out_ptr + n, total.to(out_ptr.dtype.element_ty), mask=n < size)


@triton.jit
def forward_kernel(
    u_ptr, core_ptr, v_ptr, table_ptr, mask_j_ptr, partial_ptr,
    batch, r1, r2, r3, u_b, u_i, core_i, core_k, core_j, v_b, v_j,
    BLOCK_B: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_J: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """partial[split, b, k] = the sum, over the split's share of i and all j, of (u[b,i] v[b,j]) core[i,k,j]."""
    live_i, live_k = tl.load(table_ptr), tl.load(table_ptr + 1)
    if tl.program_id(1) * BLOCK_K < live_k:
        b, n, split = _span(tl.program_id(0), BLOCK_B), _span(tl.program_id(1), BLOCK_K), tl.program_id(2)
        k = tl.load(table_ptr + 2 + r1 + n, mask=n < live_k, other=0).to(tl.int64)
        z = tl.zeros((BLOCK_B, BLOCK_K), tl.float32)
        for start in range(0, r3, BLOCK_J):
            j = start + tl.arange(0, BLOCK_J).to(tl.int64)
            j_live = tl.load(mask_j_ptr + j, mask=j < r3, other=0) != 0
            v = _load_live(v_ptr, b, b < batch, v_b, j, j < r3, j_live, v_j)
            for slot in range(split, live_i, tl.num_programs(2)):
                i = tl.load(table_ptr + 2 + slot).to(tl.int64)
                u = tl.load(u_ptr + b * u_b + i * u_i, mask=b < batch, other=0.0)
                core = _load_live(core_ptr + i * core_i, k, n < live_k, core_k, j, j < r3, j_live, core_j)
                z = tl.dot(u[:, None] * v, tl.trans(core.to(v.dtype)), z, input_precision=PRECISION)
        rows = split.to(tl.int64) * batch + b
        tl.store(partial_ptr + rows[:, None] * r2 + k[None, :], z, mask=(b < batch)[:, None] & (n < live_k)[None, :])


@triton.jit
def input_grads_kernel(
    dz_ptr, u_ptr, core_ptr, v_ptr, table_ptr, mask_j_ptr, du_ptr, dv_ptr,
    batch, r1, r3, width, u_b, u_i, core_i, core_k, core_j, v_b, v_j,
    BLOCK_B: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_J: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """t[b,j] = sum_k dz[b,k] core[i,k,j], reduced at once to du[j block, b, i] and dv[split, b, j]. dz is packed."""
    live_i, live_k = tl.load(table_ptr), tl.load(table_ptr + 1)
    b, j, split = _span(tl.program_id(0), BLOCK_B), _span(tl.program_id(1), BLOCK_J), tl.program_id(2)
    j_live = tl.load(mask_j_ptr + j, mask=j < r3, other=0) != 0
    v = _load_live(v_ptr, b, b < batch, v_b, j, j < r3, j_live, v_j)
    du_rows = tl.program_id(1).to(tl.int64) * batch + b
    dv = tl.zeros((BLOCK_B, BLOCK_J), tl.float32)
    for slot in range(split, live_i, tl.num_programs(2)):
        i = tl.load(table_ptr + 2 + slot).to(tl.int64)
        t = tl.zeros((BLOCK_B, BLOCK_J), tl.float32)
        for start in range(0, live_k, BLOCK_K):
            n = start + tl.arange(0, BLOCK_K)
            k = tl.load(table_ptr + 2 + r1 + n, mask=n < live_k, other=0).to(tl.int64)
            dz = tl.load(dz_ptr + b[:, None] * width + n[None, :], mask=(b < batch)[:, None], other=0.0)
            core = _load_live(core_ptr + i * core_i, k, n < live_k, core_k, j, j < r3, j_live, core_j)
            t = tl.dot(dz, core.to(dz.dtype), t, input_precision=PRECISION)
        u = tl.load(u_ptr + b * u_b + i * u_i, mask=b < batch, other=0.0)
        tl.store(du_ptr + du_rows * r1 + i, tl.sum(t * v.to(tl.float32), 1), mask=b < batch)
        dv += t * u.to(tl.float32)[:, None]
    dv_rows = split.to(tl.int64) * batch + b
    tl.store(dv_ptr + dv_rows[:, None] * r3 + j[None, :], dv, mask=(b < batch)[:, None] & (j < r3)[None, :])


@triton.jit
def core_grad_kernel(
    dz_ptr, u_ptr, v_ptr, table_ptr, mask_j_ptr, dcore_ptr,
    batch, r1, r2, r3, width, u_b, u_i, v_b, v_j,
    BLOCK_B: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_J: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """dcore[i,k,j] = sum_b dz[b,k] (u[b,i] v[b,j]). dz is packed. A tile that is all dead only writes its zeros."""
    slot, n, j = tl.program_id(0), _span(tl.program_id(1), BLOCK_K), _span(tl.program_id(2), BLOCK_J)
    live_i, live_k = tl.load(table_ptr), tl.load(table_ptr + 1)
    i = tl.load(table_ptr + 2 + slot).to(tl.int64)
    k = tl.load(table_ptr + 2 + r1 + n, mask=n < r2, other=0).to(tl.int64)
    j_live = tl.load(mask_j_ptr + j, mask=j < r3, other=0) != 0
    samples = tl.where((slot < live_i) & (tl.program_id(1) * BLOCK_K < live_k), batch, 0)
    total = tl.zeros((BLOCK_K, BLOCK_J), tl.float32)
    for start in range(0, samples, BLOCK_B):
        b = start + tl.arange(0, BLOCK_B).to(tl.int64)
        dz = tl.load(dz_ptr + b[:, None] * width + n[None, :], mask=(b < batch)[:, None], other=0.0)
        u = tl.load(u_ptr + b * u_b + i * u_i, mask=b < batch, other=0.0)
        v = _load_live(v_ptr, b, b < batch, v_b, j, j < r3, j_live, v_j)
        total = tl.dot(tl.trans(dz), u[:, None] * v, total, input_precision=PRECISION)
    total = tl.where((n < live_k)[:, None] & j_live[None, :], total, 0.0).to(dcore_ptr.dtype.element_ty)
    tl.store(dcore_ptr + (i * r2 + k[:, None]) * r3 + j[None, :], total, mask=(n < r2)[:, None] & (j < r3)[None, :])


@triton.jit
def order_kernel(mask_ptr, table_ptr, size, BLOCK: tl.constexpr):
    """A table of one index: its live count, then its slices."""
    _order_slices(mask_ptr, size, table_ptr, table_ptr + 1, BLOCK)


@triton.jit
def _live_pairs(outer_table_ptr, inner_table_ptr, n):
    """The slices of the live pairs number `n`, and which of those exist."""
    across = tl.load(inner_table_ptr)
    real = n < tl.load(outer_table_ptr).to(tl.int64) * across
    outer = tl.load(outer_table_ptr + 1 + n // tl.maximum(across, 1), mask=real, other=0)
    inner = tl.load(inner_table_ptr + 1 + n % tl.maximum(across, 1), mask=real, other=0)
    return outer.to(tl.int64), inner.to(tl.int64), real


@triton.jit
def contraction_kernel(
    a_ptr, b_ptr, c_ptr, m_table_ptr, n0_table_ptr, n1_table_ptr, d0_table_ptr, d1_table_ptr, blocks_m,
    a_m, a_d0, a_d1, b_n0, b_n1, b_d0, b_d1, c_split, c_m, c_n0, c_n1,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """c[split, m, n] = the sum, over the split's share of the live d, of a[m, d] b[n, d]. n and d are pairs."""
    slot, split = _span(tl.program_id(0) % blocks_m, BLOCK_M), tl.program_id(1)
    m_real = slot < tl.load(m_table_ptr)
    m = tl.load(m_table_ptr + 1 + slot, mask=m_real, other=0).to(tl.int64)
    n0, n1, n_real = _live_pairs(n0_table_ptr, n1_table_ptr, _span(tl.program_id(0) // blocks_m, BLOCK_N))
    if tl.max(m_real.to(tl.int32), 0) + tl.max(n_real.to(tl.int32), 0) == 2:
        depths = tl.load(d0_table_ptr).to(tl.int64) * tl.load(d1_table_ptr)
        total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for block in range(split, ((depths + BLOCK_D - 1) // BLOCK_D).to(tl.int32), tl.num_programs(1)):
            d0, d1, d_real = _live_pairs(d0_table_ptr, d1_table_ptr, _span(tl.cast(block, tl.int32), BLOCK_D))
            a = _load_live(a_ptr, m, m_real, a_m, d0 * a_d0 + d1 * a_d1, d_real, d_real, 1)
            b = _load_live(b_ptr, d0 * b_d0 + d1 * b_d1, d_real, 1, n0 * b_n0 + n1 * b_n1, n_real, n_real, 1)
            total = tl.dot(a, b, total, input_precision=PRECISION)
        offsets = split.to(tl.int64) * c_split + m[:, None] * c_m + (n0 * c_n0 + n1 * c_n1)[None, :]
        tl.store(c_ptr + offsets, total.to(c_ptr.dtype.element_ty), mask=m_real[:, None] & n_real[None, :])


@triton.jit
def update_kernel(
    core_ptr, grad_ptr, mean_ptr, square_ptr, mask_i_ptr, mask_k_ptr, mask_j_ptr,
    scale_i_ptr, scale_k_ptr, scale_j_ptr, by_row_ptr, by_column_ptr,
    r2, r3, rest1, rest2, step_size, root_scale, eps, BLOCK_K: tl.constexpr, BLOCK_J: tl.constexpr,
):  # fmt: skip
    """Adam and the scales, on the live rows of a block. Leaves sums of squares in [i, k] and [i, k block, j]."""
    i, k = tl.program_id(0).to(tl.int64), _span(tl.program_id(1), BLOCK_K)
    if tl.load(mask_i_ptr + i) != 0:
        k_live = tl.load(mask_k_ptr + k, mask=k < r2, other=0) != 0
        row_scale = tl.load(scale_i_ptr + i) * tl.load(scale_k_ptr + k, mask=k < r2, other=0.0)
        by_row = tl.zeros((BLOCK_K,), tl.float32)
        for start in range(0, r3, BLOCK_J):
            j = start + tl.arange(0, BLOCK_J)
            j_live = tl.load(mask_j_ptr + j, mask=j < r3, other=0) != 0
            scale = row_scale[:, None] * tl.load(scale_j_ptr + j, mask=j < r3, other=0.0)[None, :]
            at, inside = (i * r2 + k[:, None]) * r3 + j[None, :], k_live[:, None] & (j < r3)[None, :]
            grad = tl.load(grad_ptr + at, mask=inside, other=0.0)
            mean = tl.load(mean_ptr + at, mask=inside, other=0.0)
            square = tl.load(square_ptr + at, mask=inside, other=0.0)
            mean, square = mean + rest1 * (grad - mean), square + rest2 * (grad * grad - square)
            core = tl.load(core_ptr + at, mask=inside, other=0.0)
            kept = inside & j_live[None, :] & (scale != 0)
            core = tl.where(kept, (core - step_size * mean / (tl.sqrt_rn(square) * root_scale + eps)) * scale, 0.0)
            tl.store(core_ptr + at, core, mask=inside)
            tl.store(mean_ptr + at, tl.where(kept, mean, 0.0), mask=inside)
            tl.store(square_ptr + at, tl.where(kept, square, 0.0), mask=inside)
            by_row += tl.sum(core * core, 1)
            part = i * tl.num_programs(1) + tl.program_id(1)
            tl.store(by_column_ptr + part * r3 + j, tl.sum(core * core, 0), mask=j < r3)
        tl.store(by_row_ptr + i * r2 + k, by_row, mask=k < r2)
