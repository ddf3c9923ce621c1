"""Chooses tiles and grids for the Triton kernels, and launches them."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from reid_sparse.ops import triton_kernels as kernels
from reid_sparse.ops.cuda import multiprocessors, tf32_allowed
from reid_sparse.ops.problems import AdamStep, Contraction

INTERPRETED = not isinstance(kernels.forward_kernel, triton.JITFunction)

_TABLE_BLOCK = 512
_REDUCE_BLOCK = 512
_INTERPRETER_PROCESSORS = 4  # enough to exercise split-K


def _block(size: int, limit: int) -> int:
    return min(max(triton.next_power_of_2(size), 16), limit)  # tl.dot needs 16


def _precision() -> str:
    return "tf32" if tf32_allowed() else "ieee"


# The limits below are the largest that keep sm_80 and sm_90 free of spills. They have not been tuned by timing.
def tiles(batch: int, ranks: Sequence[int], dtype: torch.dtype) -> dict[str, Any]:
    """Launch options of the core product's kernels."""
    wide_loads = dtype != torch.float32 and ranks[2] % 16 == 0  # Triton widens loads only for such sizes
    exact = dtype == torch.float32 and not tf32_allowed()  # off the tensor cores, a product takes more registers
    return {
        "BLOCK_B": _block(batch, 64),
        "BLOCK_K": _block(ranks[1], 64 if wide_loads else 16 if exact else 32),
        "BLOCK_J": _block(ranks[2], 64 if wide_loads else 32),
        "PRECISION": _precision(),
        "num_warps": 8,
        "num_stages": 3,
    }


def contraction_tiles() -> dict[str, Any]:
    return {"BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_D": 16, "PRECISION": _precision(), "num_warps": 8, "num_stages": 2}


def update_tiles(r3: int) -> dict[str, Any]:
    return {"BLOCK_K": 1024 // _block(r3, 128), "BLOCK_J": _block(r3, 128), "num_warps": 4, "num_stages": 1}


def _splits(device: torch.device, programs: int, most: int) -> int:
    """Into how many shares to cut a sum, so that each multiprocessor gets two programs."""
    processors = multiprocessors(device) if device.type == "cuda" else _INTERPRETER_PROCESSORS
    return max(1, min(most, 2 * processors // programs))


def _as_bytes(mask: Tensor) -> Tensor:
    return mask.contiguous().view(torch.uint8)


def _prepare(core: Tensor, masks: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
    """The masks as bytes, and the table of live slices."""
    r1, r2, _ = core.shape
    masks = masks or [core.new_ones(max(core.shape), dtype=torch.bool)] * 3
    as_bytes = [_as_bytes(mask) for mask in masks]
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
    tile = tiles(batch, core.shape, u.dtype)
    grid = triton.cdiv(batch, tile["BLOCK_B"]), triton.cdiv(r2, tile["BLOCK_K"])
    with torch.cuda.device_of(core):
        masks, table = _prepare(core, masks)
        partial = u.new_empty(_splits(core.device, grid[0] * grid[1], r1), batch, r2, dtype=torch.float32)
        kernels.forward_kernel[(*grid, len(partial))](
            u, core, v, table, masks[2], partial, batch, r1, r2, r3, *u.stride(), *core.stride(), *v.stride(), **tile
        )
        return _reduce(partial, masks[1], u.dtype)


def backward(
    dz: Tensor, u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor], for_inputs: bool, for_core: bool
) -> list[Tensor]:
    batch, (r1, r2, r3) = len(u), core.shape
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
            dv = u.new_empty(_splits(core.device, blocks_b * blocks_j, r1), batch, r3, dtype=torch.float32)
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


def contract(problem: Contraction) -> None:
    (a, b, c), (in_a, in_b, in_c), sizes = problem.tensors, problem.strides, problem.sizes
    tile = contraction_tiles()
    blocks_m = triton.cdiv(sizes[0], tile["BLOCK_M"])
    programs = blocks_m * triton.cdiv(sizes[1] * sizes[2], tile["BLOCK_N"])
    splits = _splits(c.device, programs, triton.cdiv(sizes[3] * sizes[4], 4 * tile["BLOCK_D"]))
    with torch.cuda.device_of(c):
        tables = [c.new_empty(1 + size, dtype=torch.int32) for size in sizes]
        everything = c.new_ones(max(sizes), dtype=torch.bool)
        for letter, table in zip(problem.indices, tables, strict=True):
            mask = _as_bytes(problem.masks.get(letter, everything))
            kernels.order_kernel[(1,)](mask, table, len(table) - 1, BLOCK=_TABLE_BLOCK)
        out = c if splits == 1 else c.new_zeros(splits, *c.shape, dtype=torch.float32)  # c is contiguous
        kernels.contraction_kernel[(programs, splits)](
            a, b, out, *tables, blocks_m, in_a[0], *in_a[3:], *in_b[1:], c.numel(), *in_c[:3], **tile
        )
        if splits > 1:
            c.copy_(out.sum(0))


def update(tensors: Sequence[Tensor], masks: Sequence[Tensor], scales: Sequence[Tensor], step: AdamStep) -> Tensor:
    core = tensors[0]
    r1, r2, r3 = core.shape
    tile = update_tiles(r3)
    grid = r1, triton.cdiv(r2, tile["BLOCK_K"])
    with torch.cuda.device_of(core):
        by_row, by_column = core.new_zeros(r1, r2), core.new_zeros(grid[0] * grid[1], r3)
        kernels.update_kernel[grid](
            *tensors, *map(_as_bytes, masks), *scales, by_row, by_column,
            r2, r3, 1.0 - step.beta1, 1.0 - step.beta2, *map(float, step[2:]), **tile,
        )  # fmt: skip
    return torch.cat([by_row.sum(1), by_row.sum(0), by_column.sum(0)])
