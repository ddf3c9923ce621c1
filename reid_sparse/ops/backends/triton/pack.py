# mypy: allow-untyped-defs
"""The first launch of a core product with masks. It writes the tables, and packs the live entries of the operands.

The packed copies are in the dtype of the product, and are made anew at each call, so they cannot be stale. Of the modes
i and k, one gives the slabs and the other the depths, and x is the input of the depths' mode. The slabs and j are cut
into groups of BLOCK_S and BLOCK_J slots. The copies are

    core    [group of slabs][group of j][depth][slab in its group][j in its group]
    inputs  [column][sample]

The columns are those of x by slot; and for the core's gradient, then those of u by slot and of v by slice. Each input
is padded with zeros to its width, and the samples to `sample_pitch`, so that whole tiles of them can be loaded.
"""

import triton
import triton.language as tl

from reid_sparse.ops.backends.triton.arithmetic import as_operand
from reid_sparse.ops.backends.triton.common import MASK_BLOCK, is_live, load_tile, span, write_table

PIECE = tl.constexpr(32)  # depths of the core, or columns of the inputs, that one program packs
PIECE_SAMPLES = tl.constexpr(64)


@triton.jit
def _find_slices(mask_ptr, size, slots):
    """Returns the slice at each live slot, and `size` at the others.

    It reads the mask, as the tables are not yet written.
    """
    slices = tl.zeros(slots.shape, tl.int32)
    count = 0
    for start in range(0, size, MASK_BLOCK):
        live = is_live(mask_ptr, start + tl.arange(0, MASK_BLOCK), size).to(tl.int32)
        live_so_far = count + tl.cumsum(live, 0)
        slices += tl.sum((live_so_far[None, :] <= slots.to(tl.int32)[:, None]).to(tl.int32), 1)
        count += tl.sum(live, 0)
    return tl.minimum(slices, size).to(tl.int64)


@triton.jit
def _pack_core_piece(
    core_ptr, slab_mask_ptr, depth_mask_ptr, j_mask_ptr, packed_ptr, task,
    slabs, depths, r3, x_width, stride_slab, stride_depth, stride_j,
    BLOCK_S: tl.constexpr, BLOCK_J: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Packs some depths of one group of slabs, unless none of them is live."""
    PAIRS: tl.constexpr = BLOCK_S * BLOCK_J
    slab_group = (task // (x_width // PIECE)).to(tl.int64)
    depth_slots = span(task % (x_width // PIECE), PIECE)
    depth = _find_slices(depth_mask_ptr, depths, depth_slots)
    slab = _find_slices(slab_mask_ptr, slabs, span(slab_group, BLOCK_S))
    j_groups = (r3 + BLOCK_J - 1) // BLOCK_J
    has_live = (tl.min(depth, 0) < depths) & (tl.min(slab, 0) < slabs)
    for j_group in range(tl.where(has_live, j_groups, 0)):
        j = _find_slices(j_mask_ptr, r3, span(j_group, BLOCK_J))
        offsets = tl.reshape(slab[:, None] * stride_slab + j[None, :] * stride_j, (PAIRS,))
        live = tl.reshape((slab < slabs)[:, None] & (j < r3)[None, :], (PAIRS,))
        core = load_tile(core_ptr, depth * stride_depth, depth < depths, offsets, live)
        rows = (slab_group * j_groups + j_group) * x_width + depth_slots
        packed = as_operand(core, packed_ptr.dtype.element_ty, PRECISION)
        tl.store(packed_ptr + rows[:, None] * PAIRS + tl.arange(0, PAIRS)[None, :], packed)


@triton.jit(
    do_not_specialize=[
        "core_ptr", "x_ptr", "u_ptr", "v_ptr", "slab_mask_ptr", "depth_mask_ptr", "j_mask_ptr", "batch",
        "x_stride_b", "x_stride_depth", "u_stride_b", "u_stride_i", "v_stride_b", "v_stride_j",
    ]
)  # fmt: skip
def pack_kernel(
    core_ptr, x_ptr, u_ptr, v_ptr, slab_mask_ptr, depth_mask_ptr, j_mask_ptr,
    slab_table_ptr, depth_table_ptr, j_table_ptr, packed_core_ptr, packed_inputs_ptr,
    batch, slabs, depths, r3, core_programs, x_width, u_width, inputs_width, sample_pitch,
    core_stride_slab, core_stride_depth, core_stride_j,
    x_stride_b, x_stride_depth, u_stride_b, u_stride_i, v_stride_b, v_stride_j,
    BLOCK_S: tl.constexpr, BLOCK_J: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Writes the tables of the slabs, the depths and j in program 0.

    The next programs pack the core, and the rest the inputs.
    """
    task = tl.program_id(0) - 1
    if task < 0:
        write_table(slab_mask_ptr, slabs, slab_table_ptr)
        write_table(depth_mask_ptr, depths, depth_table_ptr)
        write_table(j_mask_ptr, r3, j_table_ptr)
    elif task < core_programs:
        _pack_core_piece(
            core_ptr, slab_mask_ptr, depth_mask_ptr, j_mask_ptr, packed_core_ptr, task,
            slabs, depths, r3, x_width, core_stride_slab, core_stride_depth, core_stride_j, BLOCK_S, BLOCK_J, PRECISION,
        )  # fmt: skip
    else:
        b = span((task - core_programs) // (inputs_width // PIECE), PIECE_SAMPLES)
        piece = (task - core_programs) % (inputs_width // PIECE)
        columns = span(piece, PIECE)
        if piece * PIECE < x_width:
            depth = _find_slices(depth_mask_ptr, depths, columns)
            tile = load_tile(x_ptr, b * x_stride_b, b < batch, depth * x_stride_depth, depth < depths)
        elif piece * PIECE < x_width + u_width:
            i = _find_slices(slab_mask_ptr, slabs, columns - x_width)
            tile = load_tile(u_ptr, b * u_stride_b, b < batch, i * u_stride_i, i < slabs)
        else:
            j = columns - x_width - u_width
            tile = load_tile(v_ptr, b * v_stride_b, b < batch, j * v_stride_j, is_live(j_mask_ptr, j, r3))
        packed = as_operand(tile, tile.dtype, PRECISION)
        tl.store(packed_inputs_ptr + b[:, None] + columns[None, :] * sample_pitch, packed)
