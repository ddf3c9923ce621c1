"""Plans the Triton kernels: their tiles, grids and arguments. No tile has been tuned by timing."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from reid_sparse.ops.jobs import Backward, Contraction, Plan, Tensors
from reid_sparse.ops.triton_backend import pack, product
from reid_sparse.ops.triton_backend.common import precision
from reid_sparse.ops.triton_backend.contraction import contract
from reid_sparse.ops.writes import address_for_reading

_I, _K, _J = range(3)
_NO_MASKS = (None, None, None)
_GROUP = pack.GROUP.value
_WIDTH_STEP = 128  # no block is wider, so loads of the packed inputs need no bounds


def _address(tensor: Tensor | None) -> int | None:
    if tensor is None:
        return None
    return address_for_reading(tensor) if tensor.dtype == torch.bool else tensor.data_ptr()


class _Launch:
    """A kernel with its grid and all of its arguments but the tensors, which come first.

    Triton's own way to launch takes longer than the kernels run. So only the first launch goes that way, and compiles.
    `options` are the compiler's. Where they have no `maxnreg`, ptxas may spill to save a few registers.
    """

    def __init__(self, kernel: Any, programs: int, options: dict[str, int], **arguments: Any) -> None:
        self._kernel = kernel
        self._grid = programs, 1, 1
        self._options = options
        self._arguments = [arguments[name] for name in kernel.arg_names if not name.endswith("_ptr")]
        self._run_compiled: Callable[..., None] | None = None

    def __call__(self, *tensors: Tensor | None) -> None:
        if self._run_compiled is not None:
            self._run_compiled(*map(_address, tensors), *self._arguments)
            return
        compiled = self._kernel[self._grid](*tensors, *self._arguments, **self._options)
        if compiled is not None:  # the interpreter gives none
            self._run_compiled = compiled[self._grid]


def _strides(name: str, indices: Sequence[str], strides: Sequence[int]) -> dict[str, int]:
    return {f"{name}_stride_{index}": stride for index, stride in zip(indices, strides, strict=True)}


def _round_up(count: int, step: int) -> int:
    return triton.cdiv(count, step) * step


class _Packed(NamedTuple):
    """What `pack_kernel` writes."""

    tables: Tensor
    core: Tensor
    inputs: Tensor


class _Pass:
    """The sizes and the launches of the forward pass, if `job` is None, or else of the backward pass."""

    def __init__(self, job: Backward | None, operands: Tensors) -> None:
        u, core, v = operands[:3]
        x = u if job is None else operands[3]
        self._roles = (_K, _I, _J) if job is None else (_I, _K, _J)
        self._dtype = u.dtype
        # Such products stay off the tensor cores, and need more registers. Their tiles must also have fewer than 64
        # rows: from there on, Triton 3.6 computes them in TF32 on sm_100.
        self._is_exact = u.dtype == torch.float32 and precision(u.dtype) == "ieee"
        self._batch = len(u)
        self._slabs, depths, self._r3 = (core.shape[mode] for mode in self._roles)
        self.slab_groups = triton.cdiv(self._slabs, _GROUP)
        x_width = _round_up(depths, _WIDTH_STEP)
        for_core = job is not None and job.for_core
        u_width = _round_up(self._slabs, _WIDTH_STEP) if for_core else 0
        inputs_width = x_width + u_width + (_round_up(self._r3, _WIDTH_STEP) if for_core else 0)
        sample_pitch = _round_up(self._batch, pack.PIECE_SAMPLES.value)
        self._arguments = {
            "batch": self._batch,
            "slabs": self._slabs,
            "depths": depths,
            **dict(zip(("r1", "r2", "r3"), core.shape, strict=True)),
            "x_width": x_width,
            "u_width": u_width,
            "inputs_width": inputs_width,
            "sample_pitch": sample_pitch,
            **_strides("core", ("slab", "depth", "j"), [core.stride(mode) for mode in self._roles]),
            **_strides("x", ("b", "depth"), x.stride()),
            **_strides("u", "bi", u.stride()),
            **_strides("v", "bj", v.stride()),
        }
        packed_groups = self.slab_groups if job is None or job.for_inputs else 0
        self._tables_size = 3 + sum(core.shape)
        self._core_size = max(1, packed_groups * triton.cdiv(self._r3, _GROUP) * x_width * _GROUP**2)
        self._inputs_size = sample_pitch * inputs_width
        core_programs = packed_groups * x_width // pack.PIECE.value
        self._pack = _Launch(
            pack.pack_kernel,
            programs=1 + core_programs + self._inputs_size // (pack.PIECE.value * pack.PIECE_SAMPLES.value),
            options={"num_warps": 8, "maxnreg": 128},
            **self._arguments,
            core_programs=core_programs,
            PRECISION=precision(self._dtype),
        )

    def pack(self, core: Tensor, x: Tensor, u: Tensor, v: Tensor, masks: Tensors) -> _Packed:
        tables = x.new_empty(self._tables_size, dtype=torch.int32)
        packed = _Packed(tables, x.new_empty(self._core_size), x.new_empty(self._inputs_size))
        masks_by_role = [masks[mode] for mode in self._roles] if masks else _NO_MASKS
        self._pack(core, x, u, v, *masks_by_role, *packed)
        return packed

    def plan_slabs(self) -> _Launch:
        block_b = 32 if self._is_exact else 64
        return _Launch(
            product.slabs_kernel,
            programs=triton.cdiv(self._batch, block_b) * self.slab_groups,
            options={"num_warps": 4, "maxnreg": 224},
            **self._arguments,
            BLOCK_B=block_b,
            BLOCK_D=16 if self._is_exact else 128 // self._dtype.itemsize,
            PRECISION=precision(self._dtype),
        )

    def plan_core_grad(self, job: Backward) -> _Launch:
        block_i = 32 if self._is_exact else 128
        block_k = 1 if self._is_exact else 2
        block_j = min(max(triton.next_power_of_2(self._r3), 16), 64)
        blocks = triton.cdiv(self._slabs, block_i) * triton.cdiv(self._arguments["r2"], block_k)
        core_programs = blocks * triton.cdiv(self._r3, block_j) if job.for_core else 0
        dv_programs = triton.cdiv(self._batch * self._r3, product.REDUCE_BLOCK.value) if job.for_inputs else 0
        return _Launch(
            product.core_grad_kernel,
            programs=dv_programs + core_programs,
            options={"num_warps": 8},
            **self._arguments,
            dv_programs=dv_programs,
            BLOCK_B=64 if self._dtype == torch.bfloat16 else 16,
            BLOCK_I=block_i,
            BLOCK_K=block_k,
            BLOCK_J=block_j,
            PRECISION="tf32" if self._dtype == torch.float16 else precision(self._dtype),
        )


class TritonLauncher:
    def plan_forward(self, operands: Tensors, masks: Tensors) -> Plan:
        layout = _Pass(None, operands)
        multiply_slabs = layout.plan_slabs()

        def forward(operands: Tensors, masks: Tensors) -> list[Tensor]:
            u, core, v = operands
            packed = layout.pack(core, u, u, v, masks)
            z = u.new_empty(u.shape[0], core.shape[1])
            multiply_slabs(packed.inputs, packed.core, packed.tables, v, z, None, None)
            return [z]

        return forward

    def plan_backward(self, job: Backward, operands: Tensors, masks: Tensors) -> Plan:
        layout = _Pass(job, operands)
        multiply_slabs = layout.plan_slabs()
        core_grad = layout.plan_core_grad(job)

        def backward(operands: Tensors, masks: Tensors) -> list[Tensor]:
            u, core, v, dz = operands
            packed = layout.pack(core, dz, u, v, masks)
            grads = [operand.new_empty(operand.shape) for operand in job.differentiated(operands)]
            dcore = grads[-1] if job.for_core else None
            dv = dv_parts = None
            if job.for_inputs:
                du, dv = grads[:2]
                dv_parts = v.new_empty(layout.slab_groups * v.numel(), dtype=torch.float32)
                multiply_slabs(packed.inputs, packed.core, packed.tables, v, du, u, dv_parts)
            core_grad(packed.inputs, masks[_J] if masks else None, packed.tables, dcore, dv_parts, dv)
            return grads

        return backward

    def plan_contraction(self, job: Contraction, operands: Tensors, masks: Tensors) -> Plan:
        return partial(contract, job)


LAUNCHER = TritonLauncher()
