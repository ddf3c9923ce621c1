# mypy: allow-untyped-defs
"""The kernel of the forward pass and of the input gradients. Both multiply x by slabs of the core,

    t[b, slab, j] = sum_depth x[b, depth] core[slab, depth, j]

and then weight t in float32. If PACKED, x and the core are the copies of pack.py. If not, they are the caller's own
tensors, and the tables are None. Sums that cross programs go through partial results, not atomics, so they repeat bit
for bit.
"""

import triton
import triton.language as tl

from reid_sparse.ops.backends.triton.arithmetic import add_product, as_operand
from reid_sparse.ops.backends.triton.common import live_count, load_tile, slices_at, span, store_tile

MIN_DOT_DEPTH = tl.constexpr(16)  # of tl.dot


@triton.jit
def _add_products(
    t, x_rows_ptr, rows_inside, x_stride_depth, core_pairs_ptr, pairs_live, core_stride_depth, begin, end,
    BLOCK_D: tl.constexpr, PACKED: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Adds the depths from `begin` up to `end` to t[b, pair]. A pair is a slab and a j."""
    steps = tl.arange(0, BLOCK_D)
    depth = tl.cast(begin, tl.int64) + steps
    x_tile_ptr = x_rows_ptr[:, None] + depth[None, :] * x_stride_depth
    core_tile_ptr = core_pairs_ptr[None, :] + depth[:, None] * core_stride_depth
    carry = tl.zeros_like(t)
    for start in range(begin, end, BLOCK_D):
        if PACKED:
            x = tl.load(x_tile_ptr)
            core = tl.load(core_tile_ptr)
        else:
            inside = steps < end - start
            x = tl.load(x_tile_ptr, mask=rows_inside[:, None] & inside[None, :], other=0.0)
            core = tl.load(core_tile_ptr, mask=inside[:, None] & pairs_live[None, :], other=0.0)
            x = as_operand(x, x.dtype, PRECISION)
            core = as_operand(core, x.dtype, PRECISION)
        t, carry = add_product(t, carry, x, core, PRECISION)
        x_tile_ptr += tl.cast(x_stride_depth, tl.int64) * BLOCK_D
        core_tile_ptr += tl.cast(core_stride_depth, tl.int64) * BLOCK_D
    return t


@triton.jit
def _multiply_group(
    x_rows_ptr, rows_inside, x_stride_depth, core_pairs_ptr, pairs_live, core_stride_depth, live_depths,
    BLOCK_D: tl.constexpr, PACKED: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Returns t[b, pair]. The last packed depths are taken in short steps, so that few dead ones are multiplied."""
    HAS_TAIL: tl.constexpr = PACKED and BLOCK_D > MIN_DOT_DEPTH
    tail_begin = live_depths // BLOCK_D * BLOCK_D if HAS_TAIL else live_depths
    t = tl.zeros((x_rows_ptr.shape[0], core_pairs_ptr.shape[0]), tl.float32)
    t = _add_products(
        t, x_rows_ptr, rows_inside, x_stride_depth, core_pairs_ptr, pairs_live, core_stride_depth, 0, tail_begin,
        BLOCK_D, PACKED, PRECISION,
    )  # fmt: skip
    if HAS_TAIL:
        t = _add_products(
            t, x_rows_ptr, rows_inside, x_stride_depth, core_pairs_ptr, pairs_live, core_stride_depth, tail_begin,
            live_depths, MIN_DOT_DEPTH, PACKED, PRECISION,
        )  # fmt: skip
    return tl.where(pairs_live[None, :], t, 0.0)  # an infinite x makes NaN of the others


@triton.jit
def _live_columns(matrix_ptr, b, batch, stride_b, table_ptr, slots, live_slots, stride_column):
    """Returns an input's columns at these slots in float32, with 0 for the dead ones."""
    live = slots < live_slots
    columns = slices_at(table_ptr, slots, live)
    return load_tile(matrix_ptr, b * stride_b, b < batch, columns * stride_column, live).to(tl.float32)


@triton.jit(do_not_specialize=["v_ptr", "u_ptr", "batch", "v_stride_b", "v_stride_j", "u_stride_b", "u_stride_i"])
def slabs_kernel(
    x_ptr, core_ptr, v_ptr, u_ptr, out_ptr, dv_parts_ptr, slab_table_ptr, depth_table_ptr, j_table_ptr,
    batch, slabs, depths, r3, x_width, x_stride_b, x_stride_depth, core_stride_slab, core_stride_depth, core_stride_j,
    v_stride_b, v_stride_j, u_stride_b, u_stride_i,
    BLOCK_B: tl.constexpr, BLOCK_S: tl.constexpr, BLOCK_J: tl.constexpr, BLOCK_D: tl.constexpr,
    PACKED: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Computes out[b, slab] = sum_j t v[b, j], which is z or du. A program takes some samples and a group of slabs.

    If `dv_parts_ptr` is not None, also dv_parts[group of slabs, b, slot of j] = sum_slab t u[b, slab].
    """
    PAIRS: tl.constexpr = BLOCK_S * BLOCK_J
    sample_blocks = tl.cdiv(batch, BLOCK_B)
    b = span(tl.program_id(0) % sample_blocks, BLOCK_B)
    slab_group = (tl.program_id(0) // sample_blocks).to(tl.int64)
    slab_slots = span(slab_group, BLOCK_S)
    live_slabs = live_count(slab_table_ptr, slabs)
    live_depths = live_count(depth_table_ptr, depths)
    live_j = live_count(j_table_ptr, r3)
    live_j_groups = tl.where(slab_group * BLOCK_S < live_slabs, (live_j + BLOCK_J - 1) // BLOCK_J, 0)
    slabs_left = (live_slabs - slab_group * BLOCK_S).to(tl.int32)
    pairs = tl.arange(0, PAIRS)
    total = tl.zeros((BLOCK_B, BLOCK_S), tl.float32)
    for j_group in range(live_j_groups):
        j_slots = span(j_group, BLOCK_J)
        pairs_live = (pairs // BLOCK_J < slabs_left) & (pairs % BLOCK_J < live_j - j_group * BLOCK_J)
        if PACKED:
            group = slab_group * ((r3 + BLOCK_J - 1) // BLOCK_J) + j_group
            core_pairs_ptr = core_ptr + group * x_width * PAIRS + pairs
        else:
            pair_slab = slab_group * BLOCK_S + pairs // BLOCK_J
            pair_j = tl.cast(j_group, tl.int64) * BLOCK_J + pairs % BLOCK_J
            core_pairs_ptr = core_ptr + (pair_slab * core_stride_slab + pair_j * core_stride_j)
        t = _multiply_group(
            x_ptr + b * x_stride_b, b < batch, x_stride_depth, core_pairs_ptr, pairs_live,
            PAIRS if PACKED else core_stride_depth, live_depths, BLOCK_D, PACKED, PRECISION,
        )  # fmt: skip
        t = tl.reshape(t, (BLOCK_B, BLOCK_S, BLOCK_J))
        v = _live_columns(v_ptr, b, batch, v_stride_b, j_table_ptr, j_slots, live_j, v_stride_j)
        total += tl.sum(t * v[:, None, :], 2)
        if dv_parts_ptr is not None:
            u = _live_columns(u_ptr, b, batch, u_stride_b, slab_table_ptr, slab_slots, live_slabs, u_stride_i)
            dv = tl.sum(t * u[:, :, None], 1)
            store_tile(dv_parts_ptr, (slab_group * batch + b) * r3, b < batch, j_slots, j_slots < r3, dv)
    total = tl.where((slab_slots < live_slabs)[None, :], total, 0.0)
    columns = slices_at(slab_table_ptr, slab_slots, slab_slots < slabs)
    store_tile(out_ptr, b * slabs, b < batch, columns, slab_slots < slabs, total)
