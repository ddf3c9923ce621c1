"""Lays out the workspace and the launches of the core product's forward pass and backward pass."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import triton
from torch import Tensor

from reid_sparse.ops.backends.triton import pack
from reid_sparse.ops.backends.triton.arithmetic import precision
from reid_sparse.ops.backends.triton.core_grad import REDUCE_BLOCK, core_grad_kernel
from reid_sparse.ops.backends.triton.replay import Launch, Replay, WorkspaceLayout
from reid_sparse.ops.backends.triton.slabs import slabs_kernel
from reid_sparse.ops.backends.triton.tiles import SCALAR_LOAD_TILE, CoreGradTile, SlabTile, Tile, TileTable
from reid_sparse.ops.jobs import MODES, Backward, Tensors, gradient_order

_I, _K, _J = range(3)
_MIN_TILE_SIDE = 16  # of tl.dot
_KNOWN_DIVISOR = 16  # of an integer argument, Triton knows only whether it is 1 or a multiple of this
_THREAD_REGISTERS = 255
_BLOCK_REGISTERS = 65536
_WARP_THREADS = 32


def _round_up(count: int, step: int) -> int:
    return triton.cdiv(count, step) * step


def _strides(name: str, indices: Sequence[str], strides: Sequence[int]) -> dict[str, int]:
    return {f"{name}_stride_{index}": stride for index, stride in zip(indices, strides, strict=True)}


def _loads_in_vectors(tensor: Tensor, dimensions: Sequence[int]) -> bool:
    """Returns whether Triton can tell that the tensor has aligned rows along one of these dimensions."""
    inner = min(dimensions, key=tensor.stride)
    outer_strides = [stride for dimension, stride in enumerate(tensor.stride()) if dimension != inner]
    is_aligned = all(number % _KNOWN_DIVISOR == 0 for number in (tensor.shape[inner], *outer_strides))
    return tensor.stride(inner) == 1 and is_aligned


def _options(tile: Tile) -> dict[str, int]:
    """Returns the compiler's options. With no `maxnreg`, ptxas may spill to save a few registers."""
    registers = min(_THREAD_REGISTERS, _BLOCK_REGISTERS // (tile.warps * _WARP_THREADS))
    return {"num_warps": tile.warps, "num_stages": tile.stages, "maxnreg": registers}


class Pass:
    """The forward pass, if `job` is None, or else the backward pass. With no masks it reads its operands in place."""

    def __init__(self, job: Backward | None, operands: Tensors, has_masks: bool, tiles: TileTable) -> None:
        u, core, v = operands[:3]
        self._is_forward = job is None
        self._for_inputs = job is not None and job.for_inputs
        self._for_core = job is not None and job.for_core
        self._reads_core = self._is_forward or self._for_inputs
        self._is_packed = has_masks
        self._dtype = u.dtype
        self._batch = len(u)
        self._ranks = core.shape
        x = u if job is None else operands[3]
        self._x_name = "u" if job is None else "dz"
        roles = (_K, _I, _J) if job is None else (_I, _K, _J)  # the modes of the slabs, the depths and j
        self._role_letters = [MODES[mode] for mode in roles]
        slabs, self._depths, _ = (core.shape[mode] for mode in roles)
        has_vectors = has_masks or (_loads_in_vectors(x, [1]) and _loads_in_vectors(core, roles[1:]))
        self._slab_tile = self._choose_slab_tile(tiles) if has_vectors else SCALAR_LOAD_TILE
        self._core_grad_tile = self._choose_core_grad_tile(tiles)
        self._slab_groups = triton.cdiv(slabs, self._slab_tile.slabs)
        dcore = torch.empty_permuted(core.shape, gradient_order(core), device="meta")
        self._numbers: dict[str, Any] = {
            "batch": self._batch,
            "slabs": slabs,
            "depths": self._depths,
            **dict(zip(("r1", "r2", "r3"), core.shape, strict=True)),
            **_strides("core", ("slab", "depth", "j"), [core.stride(mode) for mode in roles]),
            **_strides("dcore", MODES, dcore.stride()),
            **_strides("x", ("b", "depth"), x.stride()),
            **_strides("dz", "bk", x.stride()),  # only the backward pass reads them, and its x is dz
            **_strides("u", "bi", u.stride()),
            **_strides("v", "bj", v.stride()),
            "x_width": 0,
            "PACKED": has_masks,
            "PRECISION": precision(u.dtype, self._depths),
        }
        self._workspace = WorkspaceLayout()
        if self._for_inputs:
            self._workspace.add("dv_parts", torch.float32, self._slab_groups * v.numel())
        if has_masks:
            self._lay_out_copies()

    def replay(self) -> Replay:
        """Returns the launches, which take the job's operands, then its results, and then the masks."""
        launches = [self._pack()] if self._is_packed else []
        if self._reads_core:
            launches.append(self._multiply_slabs())
        if not self._is_forward:
            launches.append(self._core_grad())
        names = ["u", "core", "v", "z" if self._is_forward else "dz"]
        if self._for_inputs:
            names += ["du", "dv"]
        if self._for_core:
            names.append("dcore")
        if self._is_packed:
            names += [f"{letter}_mask" for letter in MODES]
        return Replay(launches, names, self._workspace)

    def _look_up(self, tiles: TileTable, result: str, bits: int) -> Tile:
        return tiles[result, bits, "packed" if self._is_packed else "in place"]

    def _choose_slab_tile(self, tiles: TileTable) -> SlabTile:
        tile = self._look_up(tiles, "forward" if self._is_forward else "input grads", 8 * self._dtype.itemsize)
        assert isinstance(tile, SlabTile)
        return tile

    def _choose_core_grad_tile(self, tiles: TileTable) -> CoreGradTile:
        tile = self._look_up(tiles, "core grad", 16 if self._dtype == torch.bfloat16 else 32)  # float16 goes as TF32
        assert isinstance(tile, CoreGradTile)
        whole_j = max(triton.next_power_of_2(self._ranks[_J]), _MIN_TILE_SIDE)
        return replace(tile, j=min(tile.j, whole_j))

    def _lay_out_copies(self) -> None:
        """Adds the tables and the packed copies of pack.py to the workspace, padded to whole tiles."""
        slab_tile = self._slab_tile
        core_grad_tile = self._core_grad_tile
        piece = pack.PIECE.value
        r1, _, r3 = self._ranks
        x_width = _round_up(self._depths, max(piece, core_grad_tile.k))
        u_width = _round_up(r1, max(piece, core_grad_tile.i)) if self._for_core else 0
        v_width = _round_up(r3, max(piece, core_grad_tile.j)) if self._for_core else 0
        inputs_width = x_width + u_width + v_width
        sample_pitch = _round_up(self._batch, max(pack.PIECE_SAMPLES.value, slab_tile.samples, core_grad_tile.samples))
        packed_groups = self._slab_groups if self._reads_core else 0
        self._numbers |= {
            "x_width": x_width,
            "u_width": u_width,
            "inputs_width": inputs_width,
            "sample_pitch": sample_pitch,
            "core_programs": packed_groups * x_width // piece,
        }

        workspace = self._workspace
        for letter, rank in zip(MODES, self._ranks, strict=True):
            workspace.add(f"{letter}_table", torch.int32, 1 + rank)
        core_entries = packed_groups * slab_tile.slabs * x_width * _round_up(r3, slab_tile.j)
        workspace.add("packed_core", self._dtype, core_entries)
        workspace.add("packed_x", self._dtype, inputs_width * sample_pitch)
        if self._for_core:
            column_bytes = sample_pitch * self._dtype.itemsize
            u_offset = workspace.offsets["packed_x"] + x_width * column_bytes
            workspace.name_offset("packed_u", self._dtype, u_offset)
            workspace.name_offset("packed_v", self._dtype, u_offset + u_width * column_bytes)

    def _packed_strides(self, name: str, column: str) -> dict[str, int]:
        """Returns the strides of an input's packed copy; or none, if it is read in place."""
        return _strides(name, ("b", column), (1, self._numbers["sample_pitch"])) if self._is_packed else {}

    def _by_role(self, kind: str) -> list[str]:
        return [f"{letter}_{kind}" for letter in self._role_letters]

    def _pack(self) -> Launch:
        sample_pieces = self._numbers["sample_pitch"] // pack.PIECE_SAMPLES.value
        column_pieces = self._numbers["inputs_width"] // pack.PIECE.value
        sources = ["core", self._x_name, "u", "v", *self._by_role("mask")]
        return Launch(
            pack.pack_kernel,
            programs=1 + self._numbers["core_programs"] + sample_pieces * column_pieces,
            tensors=[*sources, *self._by_role("table"), "packed_core", "packed_x"],
            numbers=self._numbers | {"BLOCK_S": self._slab_tile.slabs, "BLOCK_J": self._slab_tile.j},
            options={"num_warps": 8, "maxnreg": 128},
        )

    def _multiply_slabs(self) -> Launch:
        tile = self._slab_tile
        factors = ["packed_x", "packed_core"] if self._is_packed else [self._x_name, "core"]
        blocks = {"BLOCK_B": tile.samples, "BLOCK_S": tile.slabs, "BLOCK_J": tile.j, "BLOCK_D": tile.depth}
        return Launch(
            slabs_kernel,
            programs=triton.cdiv(self._batch, tile.samples) * self._slab_groups,
            tensors=[*factors, "v", "u", "z" if self._is_forward else "du", "dv_parts", *self._by_role("table")],
            numbers=self._numbers | self._packed_strides("x", "depth") | blocks,
            options=_options(tile),
        )

    def _core_grad(self) -> Launch:
        tile = self._core_grad_tile
        r1, r2, r3 = self._ranks
        core_programs = triton.cdiv(r1, tile.i) * triton.cdiv(r2, tile.k) * triton.cdiv(r3, tile.j)
        dv_programs = triton.cdiv(self._batch * r3, REDUCE_BLOCK.value) if self._for_inputs else 0
        inputs = ["packed_u", "packed_x", "packed_v"] if self._is_packed else ["u", "dz", "v"]
        numbers = {
            **self._numbers,
            **self._packed_strides("u", "i"),
            **self._packed_strides("dz", "k"),
            **self._packed_strides("v", "j"),
            "dv_programs": dv_programs,
            "slabs_per_part": self._slab_tile.slabs,
            "BLOCK_B": tile.samples,
            "BLOCK_I": tile.i,
            "BLOCK_K": tile.k,
            "BLOCK_J": tile.j,
            "PRECISION": "tf32" if self._dtype == torch.float16 else precision(self._dtype, self._batch),
        }
        return Launch(
            core_grad_kernel,
            programs=dv_programs + (core_programs if self._for_core else 0),
            tensors=[*inputs, "dcore", "dv_parts", "dv", *self._by_role("table"), "j_mask"],
            numbers=numbers,
            options=_options(tile),
        )
