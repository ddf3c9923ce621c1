"""Chooses tiles and grids for the Triton kernels, and launches them."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from reid_sparse.ops import triton_kernels as kernels

INTERPRETED = not isinstance(kernels.forward_kernel, triton.JITFunction)

_TABLE_BLOCK = 512
_REDUCE_BLOCK = 512
_INTERPRETER_PROCESSORS = 4  # enough to exercise split-K


def tiles(batch: int, ranks: Sequence[int], dtype: torch.dtype) -> dict[str, Any]:
    """The products' launch options. The limits keep sm_80 and sm_90 free of spills; they are not tuned by timing."""

    def block(size: int, limit: int) -> int:
        return min(max(triton.next_power_of_2(size), 16), limit)  # tl.dot needs 16

    single = dtype == torch.float32
    tf32 = single and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return {
        "BLOCK_B": block(batch, 32 if single else 64),
        "BLOCK_K": block(ranks[1], 64),
        "BLOCK_J": block(ranks[2], 32 if single else 64),
        "PRECISION": "tf32" if tf32 else "ieee",
        "num_warps": 4,
        "num_stages": 3,
    }


def _splits(core: Tensor, programs: int) -> int:
    """Into how many shares to cut mode 0, so that each multiprocessor gets two programs."""
    if core.is_cuda:
        processors = torch.cuda.get_device_properties(core.device).multi_processor_count
    else:
        processors = _INTERPRETER_PROCESSORS
    return max(1, min(core.shape[0], 2 * processors // programs))


def _prepare(core: Tensor, masks: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
    """The masks as bytes, and the table of live slices."""
    r1, r2, _ = core.shape
    masks = masks or [core.new_ones(max(core.shape), dtype=torch.bool)] * 3
    as_bytes = [mask.contiguous().view(torch.uint8) for mask in masks]
    table = core.new_empty(2 + r1 + r2, dtype=torch.int32)
    kernels.table_kernel[(1,)](as_bytes[0], as_bytes[1], table, r1, r2, BLOCK=_TABLE_BLOCK)
    return as_bytes, table


def _reduce(partial: Tensor, mask: Tensor, dtype: torch.dtype) -> Tensor:
    out = partial.new_empty(partial.shape[1:], dtype=dtype)
    grid = (triton.cdiv(out.numel(), _REDUCE_BLOCK),)
    kernels.reduce_kernel[grid](partial, mask, out, len(partial), out.numel(), out.shape[1], BLOCK=_REDUCE_BLOCK)
    return out


def forward(u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor]) -> Tensor:
    batch, (r1, r2, r3) = len(u), core.shape
    if batch == 0 or core.numel() == 0:
        return u.new_zeros(batch, r2)
    tile = tiles(batch, core.shape, u.dtype)
    grid = triton.cdiv(batch, tile["BLOCK_B"]), triton.cdiv(r2, tile["BLOCK_K"])
    with torch.cuda.device_of(core):
        masks, table = _prepare(core, masks)
        partial = u.new_empty(_splits(core, grid[0] * grid[1]), batch, r2, dtype=torch.float32)
        kernels.forward_kernel[(*grid, len(partial))](
            u, core, v, table, masks[2], partial, batch, r1, r2, r3, *u.stride(), *core.stride(), *v.stride(), **tile
        )
        return _reduce(partial, masks[1], u.dtype)


def backward(
    dz: Tensor, u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor], for_inputs: bool, for_core: bool
) -> list[Tensor]:
    batch, (r1, r2, r3) = len(u), core.shape
    if batch == 0 or core.numel() == 0:
        return [like.new_zeros(like.shape) for like in ([u, v] if for_inputs else []) + ([core] if for_core else [])]
    tile = tiles(batch, core.shape, u.dtype)
    blocks_b, blocks_k = triton.cdiv(batch, tile["BLOCK_B"]), triton.cdiv(r2, tile["BLOCK_K"])
    blocks_j, width = triton.cdiv(r3, tile["BLOCK_J"]), blocks_k * tile["BLOCK_K"]
    grads = []
    with torch.cuda.device_of(core):
        masks, table = _prepare(core, masks)
        packed = dz.new_empty(batch, width)
        kernels.pack_kernel[(blocks_b, blocks_k)](
            dz, table, packed, batch, r1, width, *dz.stride(), BLOCK_B=tile["BLOCK_B"], BLOCK_K=tile["BLOCK_K"]
        )
        if for_inputs:
            du = u.new_empty(blocks_j, batch, r1, dtype=torch.float32)
            dv = u.new_empty(_splits(core, blocks_b * blocks_j), batch, r3, dtype=torch.float32)
            kernels.input_grads_kernel[(blocks_b, blocks_j, len(dv))](
                packed, u, core, v, table, masks[2], du, dv,
                batch, r1, r3, width, *u.stride(), *core.stride(), *v.stride(), **tile,
            )  # fmt: skip
            grads += [_reduce(du, masks[0], u.dtype), _reduce(dv, masks[2], v.dtype)]
        if for_core:
            grads.append(core.new_empty(core.shape))
            kernels.core_grad_kernel[(r1, blocks_k, blocks_j)](
                packed, u, v, table, masks[2], grads[-1], batch, r1, r2, r3, width, *u.stride(), *v.stride(), **tile
            )
    return grads
