# mypy: allow-untyped-defs
"""The kernels of the core product and its gradients, which follow `pack_kernel`.

The forward pass and the input gradients both multiply the packed x by slabs of the packed core,

    t[b, slab, j] = sum_depth x[b, depth] core[slab, depth, j]

and then weight t in float32. Sums that cross programs go through partial results, not atomics, so they repeat bit for
bit. Arguments that follow the batch or a user's memory are not specialised, so no new batch size compiles anything.
"""

import triton
import triton.language as tl

from reid_sparse.ops.backends.triton.common import is_live, load_tile, rounded, slices_at, span, store_tile
from reid_sparse.ops.backends.triton.pack import GROUP, GROUP_PAIRS

LEAST_DEPTH = tl.constexpr(16)  # of tl.dot
REDUCE_BLOCK = tl.constexpr(256)


@triton.jit
def _add_products(t, x_rows_ptr, sample_pitch, core_ptr, begin, end, BLOCK_D: tl.constexpr, PRECISION: tl.constexpr):
    depth = tl.cast(begin, tl.int64) + tl.arange(0, BLOCK_D)
    x_tile_ptr = x_rows_ptr[:, None] + depth[None, :] * sample_pitch
    core_tile_ptr = core_ptr + depth[:, None] * GROUP_PAIRS + tl.arange(0, GROUP_PAIRS)[None, :]
    for _ in range(begin, end, BLOCK_D):
        t = tl.dot(tl.load(x_tile_ptr), tl.load(core_tile_ptr), t, input_precision=PRECISION)
        x_tile_ptr += tl.cast(sample_pitch, tl.int64) * BLOCK_D
        core_tile_ptr += GROUP_PAIRS * BLOCK_D
    return t


@triton.jit
def _multiply_group(x_rows_ptr, sample_pitch, core_ptr, live_depths, BLOCK_D: tl.constexpr, PRECISION: tl.constexpr):
    """t for one group of the packed core. The last depths are taken in short steps, so few dead ones are multiplied."""
    in_whole_blocks = live_depths // BLOCK_D * BLOCK_D
    t = tl.zeros((x_rows_ptr.shape[0], GROUP_PAIRS), tl.float32)
    t = _add_products(t, x_rows_ptr, sample_pitch, core_ptr, 0, in_whole_blocks, BLOCK_D, PRECISION)
    t = _add_products(t, x_rows_ptr, sample_pitch, core_ptr, in_whole_blocks, live_depths, LEAST_DEPTH, PRECISION)
    return tl.reshape(t, (x_rows_ptr.shape[0], GROUP, GROUP))


@triton.jit
def _live_columns(matrix_ptr, b, batch, stride_b, table_ptr, slots, stride_column):
    """An input's columns at these slots, with 0 for the dead ones."""
    live = slots < tl.load(table_ptr)
    return load_tile(matrix_ptr, b * stride_b, b < batch, slices_at(table_ptr, slots, live) * stride_column, live)


@triton.jit(
    do_not_specialize=["v_ptr", "u_ptr", "batch", "v_stride_b", "v_stride_j", "u_stride_b", "u_stride_i"]
)  # fmt: skip
def slabs_kernel(
    workspace_ptr, v_ptr, out_ptr, u_ptr, inputs_offset, core_offset, dv_parts_offset,
    batch, slabs, depths, r3, x_width, sample_pitch, v_stride_b, v_stride_j, u_stride_b, u_stride_i,
    BLOCK_B: tl.constexpr, BLOCK_D: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """out[b, slab] = sum_j t v[b, j], which is z or du. A program takes some samples and one group of slabs.

    If `u_ptr` is not None, also dv_parts[group of slabs, b, slot of j] = sum_slab t u[b, slab].
    """
    tables_ptr = workspace_ptr.to(tl.pointer_type(tl.int32))
    dv_parts_ptr = (workspace_ptr + dv_parts_offset).to(tl.pointer_type(tl.float32))
    sample_blocks = tl.cdiv(batch, BLOCK_B)
    b = span(tl.program_id(0) % sample_blocks, BLOCK_B)
    slab_group = (tl.program_id(0) // sample_blocks).to(tl.int64)
    slab_slots = span(slab_group, GROUP)
    j_table_ptr = tables_ptr + 2 + slabs + depths
    live_slabs = tl.load(tables_ptr)
    live_depths = tl.load(tables_ptr + 1 + slabs)
    live_j_groups = tl.where(slab_group * GROUP < live_slabs, tl.cdiv(tl.load(j_table_ptr), GROUP), 0)
    if u_ptr is not None:
        u = _live_columns(u_ptr, b, batch, u_stride_b, tables_ptr, slab_slots, u_stride_i).to(tl.float32)
    total = tl.zeros((BLOCK_B, GROUP), tl.float32)
    for j_group in range(live_j_groups):
        j_slots = span(j_group, GROUP)
        v = _live_columns(v_ptr, b, batch, v_stride_b, j_table_ptr, j_slots, v_stride_j).to(tl.float32)
        group = slab_group * ((r3 + GROUP - 1) // GROUP) + j_group
        core_ptr = workspace_ptr + core_offset + group * x_width * GROUP_PAIRS
        t = _multiply_group(workspace_ptr + inputs_offset + b, sample_pitch, core_ptr, live_depths, BLOCK_D, PRECISION)
        total += tl.sum(t * v[:, None, :], 2)
        if u_ptr is not None:
            dv = tl.sum(t * u[:, :, None], 1)
            store_tile(dv_parts_ptr, (slab_group * batch + b) * r3, b < batch, j_slots, j_slots < r3, dv)
    total = tl.where((slab_slots < live_slabs)[None, :], total, 0.0)
    columns = slices_at(tables_ptr, slab_slots, slab_slots < slabs)
    store_tile(out_ptr, b * slabs, b < batch, columns, slab_slots < slabs, total)


@triton.jit
def _finish_dv(dv_parts_ptr, dv_ptr, i_table_ptr, j_table_ptr, batch, r3):
    entries = span(tl.program_id(0), REDUCE_BLOCK)
    count = batch.to(tl.int64) * r3
    slots = entries % r3
    live = (entries < count) & (slots < tl.load(j_table_ptr))
    total = tl.zeros((REDUCE_BLOCK,), tl.float32)
    for part in range(tl.cdiv(tl.load(i_table_ptr), GROUP)):
        total += tl.load(dv_parts_ptr + part * count + entries, mask=live, other=0.0)
    offsets = entries - slots + slices_at(j_table_ptr, slots, entries < count)
    tl.store(dv_ptr + offsets, total.to(dv_ptr.dtype.element_ty), mask=entries < count)


@triton.jit
def _add_samples(total, u, dz, v, PRECISION: tl.constexpr):
    """total[(k, j), i] += sum_b (dz[k,b] v[j,b]) u[i,b]."""
    if u.dtype == tl.float16:  # their products need the range of TF32, which has as many digits
        u = u.to(tl.float32)
        dz = dz.to(tl.float32)
        v = v.to(tl.float32)
    pairs = tl.reshape(dz[:, None, :] * v[None, :, :], (total.shape[0], u.shape[1]))
    return tl.dot(rounded(pairs, PRECISION), tl.trans(u), total, input_precision=PRECISION)


@triton.jit(do_not_specialize=["j_mask_ptr", "batch", "dv_programs"])
def core_grad_kernel(
    workspace_ptr, j_mask_ptr, dcore_ptr, dv_ptr, inputs_offset, dv_parts_offset,
    batch, r1, r2, r3, dv_programs, x_width, u_width, sample_pitch, dcore_stride_i, dcore_stride_k, dcore_stride_j,
    BLOCK_B: tl.constexpr, BLOCK_I: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_J: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """dcore[i,k,j] = sum_b u[b,i] (dz[b,k] v[b,j]). The first `dv_programs` programs finish dv, which saves a launch.

    Writing dcore is most of the time, so j is taken whole: its rows are then written in one piece, zeros and all.
    """
    tables_ptr = workspace_ptr.to(tl.pointer_type(tl.int32))
    k_table_ptr = tables_ptr + 1 + r1
    if tl.program_id(0) < dv_programs:
        if dv_ptr is not None:
            dv_parts_ptr = (workspace_ptr + dv_parts_offset).to(tl.pointer_type(tl.float32))
            _finish_dv(dv_parts_ptr, dv_ptr, tables_ptr, k_table_ptr + 1 + r2, batch, r3)
    elif dcore_ptr is not None:
        j_blocks = (r3 + BLOCK_J - 1) // BLOCK_J
        k_blocks = (r2 + BLOCK_K - 1) // BLOCK_K
        task = tl.program_id(0) - dv_programs
        j = span(task % j_blocks, BLOCK_J)
        k_slots = span(task // j_blocks % k_blocks, BLOCK_K)
        i_slots = span(task // j_blocks // k_blocks, BLOCK_I)
        i = slices_at(tables_ptr, i_slots, i_slots < r1)
        k = slices_at(k_table_ptr, k_slots, k_slots < r2)
        i_live = i_slots < tl.load(tables_ptr)
        k_live = k_slots < tl.load(k_table_ptr)
        j_live = is_live(j_mask_ptr, j, r3)
        has_live = (tl.max(i_live.to(tl.int32), 0) > 0) & (tl.max(k_live.to(tl.int32), 0) > 0)
        total = tl.zeros((BLOCK_K * BLOCK_J, BLOCK_I), tl.float32)
        for block in range(tl.where(has_live, tl.cdiv(batch, BLOCK_B), 0)):
            samples_ptr = workspace_ptr + inputs_offset + span(block, BLOCK_B)[None, :]
            dz = tl.load(samples_ptr + k_slots[:, None] * sample_pitch)
            u = tl.load(samples_ptr + (x_width + i_slots)[:, None] * sample_pitch)
            v = tl.load(samples_ptr + (x_width + u_width + j)[:, None] * sample_pitch)
            total = _add_samples(total, u, dz, v, PRECISION)
        pair_live = tl.reshape(k_live[:, None] & j_live[None, :], (BLOCK_K * BLOCK_J,))
        total = tl.where(pair_live[:, None] & i_live[None, :], total, 0.0)
        offsets = i[None, None, :] * dcore_stride_i + k[:, None, None] * dcore_stride_k
        offsets += j[None, :, None] * dcore_stride_j
        inside = (k_slots < r2)[:, None, None] & (j < r3)[None, :, None] & (i_slots < r1)[None, None, :]
        dcore = tl.reshape(total, (BLOCK_K, BLOCK_J, BLOCK_I)).to(dcore_ptr.dtype.element_ty)
        tl.store(dcore_ptr + offsets, dcore, mask=inside)
