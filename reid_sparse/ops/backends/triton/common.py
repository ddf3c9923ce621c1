# mypy: allow-untyped-defs
"""What the Triton kernels share.

A mode's table is int32: its live count, and then its slices, the live ones first. A slice's place in that order is its
"slot". Grids cover the full sizes and each program reads the live counts from the tables, so the host never needs them.
A mask or a table that is None says that all slices are live, each in the slot of its own number.
"""

import triton
import triton.language as tl

MASK_BLOCK = tl.constexpr(128)


@triton.jit
def span(block, BLOCK: tl.constexpr):
    return tl.cast(block, tl.int64) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def is_live(mask_ptr, slices, size):
    if mask_ptr is None:  # noqa: SIM108
        live = slices < size
    else:
        live = tl.load(mask_ptr + slices, mask=slices < size, other=0) != 0
    return live


@triton.jit
def write_table(mask_ptr, size, table_ptr):
    count = 0
    for start in range(0, size, MASK_BLOCK):
        slices = start + tl.arange(0, MASK_BLOCK)
        live = is_live(mask_ptr, slices, size).to(tl.int32)
        live_before = count + tl.cumsum(live, 0) - live
        dead_before = slices - live_before
        slots = tl.where(live != 0, live_before, size - 1 - dead_before)
        tl.store(table_ptr + 1 + slots, slices, mask=slices < size)
        count += tl.sum(live, 0)
    tl.store(table_ptr, count)


@triton.jit
def live_count(table_ptr, size):
    if table_ptr is None:  # noqa: SIM108
        count = size
    else:
        count = tl.load(table_ptr)
    return count


@triton.jit
def slices_at(table_ptr, slots, wanted):
    if table_ptr is None:  # noqa: SIM108
        slices = slots
    else:
        slices = tl.load(table_ptr + 1 + slots, mask=wanted, other=0)
    return slices.to(tl.int64)


@triton.jit
def load_tile(ptr, row_offsets, rows_wanted, column_offsets, columns_wanted):
    """Loads a tile, with 0 in the rows and columns that are not wanted."""
    wanted = rows_wanted[:, None] & columns_wanted[None, :]
    return tl.load(ptr + row_offsets[:, None] + column_offsets[None, :], mask=wanted, other=0.0)


@triton.jit
def store_tile(ptr, row_offsets, rows_wanted, column_offsets, columns_wanted, tile):
    wanted = rows_wanted[:, None] & columns_wanted[None, :]
    tl.store(ptr + row_offsets[:, None] + column_offsets[None, :], tile.to(ptr.dtype.element_ty), mask=wanted)
