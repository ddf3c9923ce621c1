"""Plans the Triton kernels: their workspace, tiles and grids. No tile has been tuned by timing."""

from collections.abc import Sequence
from functools import partial

import torch
import triton
from torch import Tensor

from reid_sparse.ops.backends.triton import pack, product
from reid_sparse.ops.backends.triton.common import precision
from reid_sparse.ops.backends.triton.contraction import contract
from reid_sparse.ops.backends.triton.replay import Launch, Replay
from reid_sparse.ops.jobs import Backward, Contraction, Plan, Tensors, gradient_order

_I, _K, _J = range(3)
_GROUP = pack.GROUP.value
_WIDTH_STEP = 128  # no block is wider, so loads of the packed inputs need no bounds
_ALIGNMENT = 128  # of the workspace's parts, in elements


def _round_up(count: int, step: int) -> int:
    return triton.cdiv(count, step) * step


def _strides(name: str, indices: Sequence[str], strides: Sequence[int]) -> dict[str, int]:
    return {f"{name}_stride_{index}": stride for index, stride in zip(indices, strides, strict=True)}


class _Pass:
    """The sizes and the launches of the forward pass, if `job` is None, or else of the backward pass."""

    def __init__(self, job: Backward | None, operands: Tensors) -> None:
        u, core, v = operands[:3]
        x = u if job is None else operands[3]
        roles = (_K, _I, _J) if job is None else (_I, _K, _J)
        self._x_name = "u" if job is None else "dz"
        self._mask_names = [f"{'ikj'[mode]}_mask" for mode in roles]
        self._dtype = u.dtype
        # Exact products stay off the tensor cores, and need more registers. Their tiles must also have fewer than 64
        # rows: from there on, Triton 3.6 computes them in TF32 on sm_100.
        self._is_exact = u.dtype == torch.float32 and precision(u.dtype) == "ieee"
        self._batch = len(u)
        self._ranks = core.shape
        self._dcore_strides = torch.empty_permuted(core.shape, gradient_order(core), device="meta").stride()
        slabs, depths, r3 = (core.shape[mode] for mode in roles)
        self._slab_groups = triton.cdiv(slabs, _GROUP)

        for_inputs = job is not None and job.for_inputs
        for_core = job is not None and job.for_core
        x_width = _round_up(depths, _WIDTH_STEP)
        u_width = _round_up(slabs, _WIDTH_STEP) if for_core else 0
        inputs_width = x_width + u_width + (_round_up(r3, _WIDTH_STEP) if for_core else 0)
        sample_pitch = _round_up(self._batch, pack.PIECE_SAMPLES.value)
        packed_groups = self._slab_groups if job is None or for_inputs else 0
        self._core_programs = packed_groups * x_width // pack.PIECE.value
        self._input_programs = sample_pitch // pack.PIECE_SAMPLES.value * inputs_width // pack.PIECE.value

        elements_a_word = 4 // u.element_size()  # the tables are int32, and the parts of dv are float32
        inputs_offset = _round_up((3 + sum(core.shape)) * elements_a_word, _ALIGNMENT)
        core_offset = inputs_offset + inputs_width * sample_pitch
        dv_parts_offset = core_offset + packed_groups * triton.cdiv(r3, _GROUP) * x_width * _GROUP**2
        self.workspace_size = dv_parts_offset + (self._slab_groups * v.numel() * elements_a_word if for_inputs else 0)

        self._numbers = {
            "batch": self._batch,
            "slabs": slabs,
            "depths": depths,
            **dict(zip(("r1", "r2", "r3"), core.shape, strict=True)),
            "x_width": x_width,
            "u_width": u_width,
            "inputs_width": inputs_width,
            "sample_pitch": sample_pitch,
            "inputs_offset": inputs_offset,
            "core_offset": core_offset,
            "dv_parts_offset": dv_parts_offset,
            **_strides("core", ("slab", "depth", "j"), [core.stride(mode) for mode in roles]),
            **_strides("x", ("b", "depth"), x.stride()),
            **_strides("u", "bi", u.stride()),
            **_strides("v", "bj", v.stride()),
            "PRECISION": precision(u.dtype),
        }

    # Where a launch has no `maxnreg`, ptxas may spill to save a few registers.
    def pack(self) -> Launch:
        return Launch(
            pack.pack_kernel,
            programs=1 + self._core_programs + self._input_programs,
            tensors=["core", self._x_name, "u", "v", *self._mask_names, "workspace"],
            numbers=self._numbers | {"core_programs": self._core_programs},
            options={"num_warps": 8, "maxnreg": 128},
        )

    def multiply_slabs(self, out: str, with_dv: bool) -> Launch:
        block_b = 32 if self._is_exact else 64
        block_d = 16 if self._is_exact else 128 // self._dtype.itemsize
        return Launch(
            product.slabs_kernel,
            programs=triton.cdiv(self._batch, block_b) * self._slab_groups,
            tensors=["workspace", "v", out, "u" if with_dv else None],
            numbers=self._numbers | {"BLOCK_B": block_b, "BLOCK_D": block_d},
            options={"num_warps": 8 if self._is_exact else 4, "maxnreg": 255},
        )

    def core_grad(self, job: Backward) -> Launch:
        r1, r2, r3 = self._ranks
        block_i = 32 if self._is_exact else 128
        block_k = 1 if self._is_exact else 2
        block_j = min(max(triton.next_power_of_2(r3), 16), 32 if self._is_exact else 64)
        core_programs = triton.cdiv(r1, block_i) * triton.cdiv(r2, block_k) * triton.cdiv(r3, block_j)
        dv_programs = triton.cdiv(self._batch * r3, product.REDUCE_BLOCK.value) if job.for_inputs else 0
        own_numbers = {
            "dv_programs": dv_programs,
            **_strides("dcore", "ikj", self._dcore_strides),
            "BLOCK_B": 64 if self._dtype == torch.bfloat16 else 16,
            "BLOCK_I": block_i,
            "BLOCK_K": block_k,
            "BLOCK_J": block_j,
            "PRECISION": "tf32" if self._dtype == torch.float16 else precision(self._dtype),
        }
        return Launch(
            product.core_grad_kernel,
            programs=dv_programs + (core_programs if job.for_core else 0),
            tensors=["workspace", "j_mask", "dcore", "dv"],
            numbers=self._numbers | own_numbers,
            options={"num_warps": 8},
        )


class TritonLauncher:
    def plan_forward(self, operands: Tensors, masks: Tensors) -> Plan:
        sizes = _Pass(None, operands)
        launches = [sizes.pack(), sizes.multiply_slabs("z", with_dv=False)]
        replay = Replay(launches, ["u", "core", "v", "z", "workspace"], has_masks=bool(masks))
        z_shape = len(operands[0]), operands[1].shape[1]

        def forward(operands: Tensors, masks: Tensors) -> list[Tensor]:
            u = operands[0]
            z = u.new_empty(*z_shape)
            replay((*operands, z, u.new_empty(sizes.workspace_size)), masks)
            return [z]

        return forward

    def plan_backward(self, job: Backward, operands: Tensors, masks: Tensors) -> Plan:
        sizes = _Pass(job, operands)
        for_inputs = [sizes.multiply_slabs("du", with_dv=True)] if job.for_inputs else []
        launches = [sizes.pack(), *for_inputs, sizes.core_grad(job)]
        grad_names = (["du", "dv"] if job.for_inputs else []) + (["dcore"] if job.for_core else [])
        replay = Replay(launches, ["u", "core", "v", "dz", *grad_names, "workspace"], has_masks=bool(masks))

        def backward(operands: Tensors, masks: Tensors) -> list[Tensor]:
            grads = job.new_results(operands)
            replay((*operands, *grads, operands[0].new_empty(sizes.workspace_size)), masks)
            return grads

        return backward

    def plan_contraction(self, job: Contraction, operands: Tensors, masks: Tensors) -> Plan:
        return partial(contract, job)


LAUNCHER = TritonLauncher()
