# mypy: allow-untyped-defs
"""The core's update: the kernel, and its launch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from reid_sparse.ops.backends.triton.common import is_live, span
from reid_sparse.ops.jobs import AdamStep, Tensors

_BLOCK_ENTRIES = 1024
_MAX_BLOCK_J = 128


@triton.jit
def update_kernel(
    core_ptr, grad_ptr, mean_ptr, square_ptr, i_mask_ptr, k_mask_ptr, j_mask_ptr,
    i_scale_ptr, k_scale_ptr, j_scale_ptr, by_row_ptr, by_column_ptr,
    r2, r3, mean_rate, square_rate, step_size, root_scale, eps, BLOCK_K: tl.constexpr, BLOCK_J: tl.constexpr,
):  # fmt: skip
    """Applies Adam and the scales to a block's live rows. Leaves sums of squares in [i, k] and [i, k block, j]."""
    i = tl.program_id(0).to(tl.int64)
    k = span(tl.program_id(1), BLOCK_K)
    if tl.load(i_mask_ptr + i) != 0:
        k_live = is_live(k_mask_ptr, k, r2)
        row_scale = tl.load(i_scale_ptr + i) * tl.load(k_scale_ptr + k, mask=k < r2, other=0.0)
        by_row = tl.zeros((BLOCK_K,), tl.float32)
        for start in range(0, r3, BLOCK_J):
            j = start + tl.arange(0, BLOCK_J)
            scale = row_scale[:, None] * tl.load(j_scale_ptr + j, mask=j < r3, other=0.0)[None, :]
            offsets = (i * r2 + k[:, None]) * r3 + j[None, :]
            inside = k_live[:, None] & (j < r3)[None, :]
            stays_live = inside & is_live(j_mask_ptr, j, r3)[None, :] & (scale != 0)
            grad = tl.load(grad_ptr + offsets, mask=inside, other=0.0)
            mean = tl.load(mean_ptr + offsets, mask=inside, other=0.0)
            square = tl.load(square_ptr + offsets, mask=inside, other=0.0)
            core = tl.load(core_ptr + offsets, mask=inside, other=0.0)
            mean += mean_rate * (grad - mean)
            square += square_rate * (grad * grad - square)
            stepped = core - step_size * mean / (tl.sqrt_rn(square) * root_scale + eps)
            core = tl.where(stays_live, stepped * scale, 0.0)
            tl.store(core_ptr + offsets, core, mask=inside)
            tl.store(mean_ptr + offsets, tl.where(stays_live, mean, 0.0), mask=inside)
            tl.store(square_ptr + offsets, tl.where(stays_live, square, 0.0), mask=inside)
            by_row += tl.sum(core * core, 1)
            part = i * tl.num_programs(1) + tl.program_id(1)
            tl.store(by_column_ptr + part * r3 + j, tl.sum(core * core, 0), mask=j < r3)
        tl.store(by_row_ptr + i * r2 + k, by_row, mask=k < r2)


def update(tensors: Tensors, masks: Tensors, scales: Tensors, step: AdamStep) -> Tensor:
    """Does what `reference.update` does, on contiguous float32 tensors."""
    core = tensors[0]
    r1, r2, r3 = core.shape
    block_j = min(max(triton.next_power_of_2(r3), 16), _MAX_BLOCK_J)
    block_k = _BLOCK_ENTRIES // block_j
    k_blocks = triton.cdiv(r2, block_k)
    by_row = core.new_zeros(r1, r2)
    by_column = core.new_zeros(r1 * k_blocks, r3)
    update_kernel[(r1, k_blocks)](
        *tensors, *masks, *scales, by_row, by_column,
        r2, r3, 1.0 - step.beta1, 1.0 - step.beta2, float(step.step_size), float(step.root_scale), float(step.eps),
        BLOCK_K=block_k, BLOCK_J=block_j, num_warps=4, num_stages=1,
    )  # fmt: skip
    return torch.cat([by_row.sum(1), by_row.sum(0), by_column.sum(0)])
