"""Launches the C++ kernels. They work in float32 or float64; half precision is widened on the way in."""

import os
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from reid_sparse.ops import native


@cache
def instruction_set() -> str:
    """The fastest that this processor runs, or the one that REID_SPARSE_CPU_ISA names."""
    supported: list[str] = native.module().cpu_instruction_sets()
    name = os.environ.get("REID_SPARSE_CPU_ISA", supported[0])
    if name not in supported:
        raise RuntimeError(f"REID_SPARSE_CPU_ISA is {name!r}, but this processor runs only {', '.join(supported)}")
    return name


def _widen(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.element_size() < 4 else tensor


def _launch(inputs: dict[str, Tensor], masks: Sequence[Tensor], outputs: dict[str, Tensor]) -> None:
    masks = [mask.contiguous() for mask in masks]
    kernels, core = native.module(), inputs["core"]
    problem = kernels.Problem(
        batch=inputs["u"].shape[0],
        ranks=core.shape,
        live=[mask.data_ptr() for mask in masks] or [0, 0, 0],
        is_double=core.dtype == torch.float64,
        threads=torch.get_num_threads(),
        **{"dz": (0, ())} | {name: (tensor.data_ptr(), tensor.stride()) for name, tensor in inputs.items()},
        **{name: outputs[name].data_ptr() if name in outputs else 0 for name in ("z", "du", "dv", "dcore")},
    )
    size = kernels.cpu_run(instruction_set(), problem, 0)
    workspace = core.new_empty(max(size, 1), dtype=torch.uint8)  # an empty tensor would have the address 0
    kernels.cpu_run(instruction_set(), problem, workspace.data_ptr())


def forward(u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor]) -> Tensor:
    inputs = {"u": _widen(u), "core": _widen(core), "v": _widen(v)}
    z = inputs["u"].new_empty(u.shape[0], core.shape[1])
    _launch(inputs, masks, {"z": z})
    return z.to(u.dtype)


def backward(
    dz: Tensor, u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor], for_inputs: bool, for_core: bool
) -> list[Tensor]:
    inputs = {"u": _widen(u), "core": _widen(core), "v": _widen(v), "dz": _widen(dz)}
    wanted = ({"du": u, "dv": v} if for_inputs else {}) | ({"dcore": core} if for_core else {})
    grads = {name: inputs["u"].new_empty(like.shape) for name, like in wanted.items()}
    _launch(inputs, masks, grads)
    return [grads[name].to(like.dtype) for name, like in wanted.items()]
