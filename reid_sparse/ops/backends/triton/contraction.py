# mypy: allow-untyped-defs
"""`mode_product` and its gradients: the kernel, and its launch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from reid_sparse.ops.backends.triton.arithmetic import add_product, as_operand, precision
from reid_sparse.ops.backends.triton.common import live_count, load_tile, slices_at, span, store_tile, write_table
from reid_sparse.ops.gpu import multiprocessors
from reid_sparse.ops.jobs import Contraction, Tensors

_BLOCK_M = 32
_BLOCK_N = 64
_BLOCK_D = 16
_MIN_DEPTH_PER_SPLIT = 64
_INTERPRETER_PROCESSORS = 4  # enough to cut some sums into splits


@triton.jit
def table_kernel(mask_ptr, table_ptr, size):
    write_table(mask_ptr, size, table_ptr)


@triton.jit
def _live_pairs(outer_table_ptr, inner_table_ptr, outer_size, inner_size, numbers):
    """Returns the slices of the live pairs with these numbers, and which of them exist."""
    inner_count = live_count(inner_table_ptr, inner_size)
    exists = numbers < tl.cast(live_count(outer_table_ptr, outer_size), tl.int64) * inner_count
    outer = slices_at(outer_table_ptr, numbers // tl.maximum(inner_count, 1), exists)
    inner = slices_at(inner_table_ptr, numbers % tl.maximum(inner_count, 1), exists)
    return outer, inner, exists


@triton.jit(do_not_specialize=["m_size", "n0_size", "n1_size", "d0_size", "d1_size"])
def contraction_kernel(
    a_ptr, b_ptr, c_ptr, m_table_ptr, n0_table_ptr, n1_table_ptr, d0_table_ptr, d1_table_ptr,
    m_size, n0_size, n1_size, d0_size, d1_size, m_blocks,
    a_stride_m, a_stride_d0, a_stride_d1, b_stride_n0, b_stride_n1, b_stride_d0, b_stride_d1,
    c_stride_split, c_stride_m, c_stride_n0, c_stride_n1,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_D: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Computes c[split, m, n] = the sum of a[m, d] b[n, d] over one split of the live d. n and d are pairs."""
    split = tl.program_id(1)
    m_slots = span(tl.program_id(0) % m_blocks, BLOCK_M)
    m_live = m_slots < live_count(m_table_ptr, m_size)
    m = slices_at(m_table_ptr, m_slots, m_live)
    n_numbers = span(tl.program_id(0) // m_blocks, BLOCK_N)
    n0, n1, n_live = _live_pairs(n0_table_ptr, n1_table_ptr, n0_size, n1_size, n_numbers)
    if (tl.max(m_live.to(tl.int32), 0) > 0) & (tl.max(n_live.to(tl.int32), 0) > 0):
        live_depths = live_count(d0_table_ptr, d0_size).to(tl.int64) * live_count(d1_table_ptr, d1_size)
        total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        carry = tl.zeros_like(total)
        for block in range(split, tl.cdiv(live_depths, BLOCK_D).to(tl.int32), tl.num_programs(1)):
            d0, d1, d_live = _live_pairs(d0_table_ptr, d1_table_ptr, d0_size, d1_size, span(block, BLOCK_D))
            a = load_tile(a_ptr, m * a_stride_m, m_live, d0 * a_stride_d0 + d1 * a_stride_d1, d_live)
            b = load_tile(
                b_ptr, d0 * b_stride_d0 + d1 * b_stride_d1, d_live, n0 * b_stride_n0 + n1 * b_stride_n1, n_live
            )
            a = as_operand(a, a.dtype, PRECISION)
            b = as_operand(b, b.dtype, PRECISION)
            total, carry = add_product(total, carry, a, b, PRECISION)
        rows = split.to(tl.int64) * c_stride_split + m * c_stride_m
        store_tile(c_ptr, rows, m_live, n0 * c_stride_n0 + n1 * c_stride_n1, n_live, total)


def _split_count(device: torch.device, programs: int, depth: int) -> int:
    """Returns into how many splits to cut a sum (split-K), so that each multiprocessor gets two programs."""
    processors = multiprocessors(device) if device.type == "cuda" else _INTERPRETER_PROCESSORS
    return max(1, min(triton.cdiv(depth, _MIN_DEPTH_PER_SPLIT), 2 * processors // programs))


def _make_table(mask: Tensor) -> Tensor:
    table = mask.new_empty(1 + len(mask), dtype=torch.int32)
    table_kernel[(1,)](mask, table, len(mask))
    return table


def contract(job: Contraction, operands: Tensors, masks: Tensors) -> list[Tensor]:
    """Computes the contraction. Bound to its job, this is the job's `Plan`."""
    a, b = operands
    (c,) = job.zeros(operands)
    a_strides, b_strides, c_strides = job.strides([a, b, c])
    sizes = job.sizes(operands, job.indices)
    m, n0, n1, d0, d1 = sizes
    tables = [None if mask is None else _make_table(mask) for mask in job.index_masks(masks)]
    m_blocks = triton.cdiv(m, _BLOCK_M)
    programs = m_blocks * triton.cdiv(n0 * n1, _BLOCK_N)
    splits = _split_count(c.device, programs, d0 * d1)
    out = c if splits == 1 else c.new_zeros(splits, *c.shape, dtype=torch.float32)
    contraction_kernel[(programs, splits)](
        a, b, out, *tables, *sizes, m_blocks, a_strides[0], *a_strides[3:], *b_strides[1:], c.numel(), *c_strides[:3],
        BLOCK_M=_BLOCK_M, BLOCK_N=_BLOCK_N, BLOCK_D=_BLOCK_D, PRECISION=precision(a.dtype, d0 * d1),
        num_warps=8, num_stages=2, maxnreg=255,
    )  # fmt: skip
    return [c if splits == 1 else out.sum(0).to(c.dtype)]
