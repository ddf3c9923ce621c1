"""Hands the product of pairs to the C++ kernels. `Pairs` in csrc/problem.h describes the tensors."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import torch
from torch import Tensor

from reid_sparse.ops.backends import cpu, native
from reid_sparse.ops.checks import check_operands, check_tensor
from reid_sparse.ops.jobs import Tensors, gradient_order, new_core_gradient

# Takes the addresses of the masks, of the eight tensors, and `dcore_written`.
Call = Callable[[Sequence[int], Sequence[int], int], None]

_MOST_CALLS = 1024

_calls: dict[Hashable, Call] = {}


def _check(operands: Tensors, masks: Tensors) -> None:
    u, core, v, half, z = operands
    check_tensor("u", u, 3, (torch.bfloat16, torch.float32, torch.float64))
    check_tensor("v", v, 3)
    check_operands(u, core, v, masks, mixed=True)
    if u.shape[0] != v.shape[0] or not (u.is_cpu and u.numel() and core.numel() and v.numel()):
        raise ValueError(f"u {list(u.shape)} and v {list(v.shape)} must be on the CPU, with the same groups and no 0")
    for name, tensor, last_sizes in (("half", half, core.shape[1:]), ("dz", z, (v.shape[1], core.shape[1]))):
        check_tensor(name, tensor, 4, (u.dtype,))
        shape = [*u.shape[:2], *last_sizes]
        if list(tensor.shape) != shape or not tensor.is_cpu:
            raise ValueError(f"{name} must be {shape} on the CPU, not {list(tensor.shape)} on {tensor.device}")


def _make_call(operands: Tensors, masks: Tensors, is_backward: bool) -> Call:
    _check(operands, masks)
    u, core, v, _, _ = operands
    order = gradient_order(core)
    du = u.new_empty(u.shape, device="meta")
    dcore = torch.empty_permuted(core.shape, order, dtype=core.dtype, device="meta")
    dv = v.new_empty(v.shape, device="meta")
    layouts = [native.layout(tensor) for tensor in (*operands, du, dcore, dv)]
    problem = native.module().Pairs((*u.shape[:2], v.shape[1]), core.shape, layouts, order, is_backward)
    return partial(native.Entry(cpu.LAUNCHER.kernels().pairs, cpu.LAUNCHER, core.device), problem)


def _prepared(operands: Tensors, masks: Tensors, is_backward: bool) -> Callable[..., None]:
    """Takes u, core, v, `half` and z or dz. Returns a function of the gradients' addresses, which runs the call."""
    key = is_backward, *[(x.shape, x.stride(), x.dtype, x.is_cpu) for x in (*operands, *masks)]
    call = _calls.get(key)
    if call is None:
        if len(_calls) >= _MOST_CALLS:
            forget()
        call = _calls[key] = _make_call(operands, masks, is_backward)
    masks = [mask.contiguous() for mask in masks]

    def run(du: int, dv: int, dcore: int, dcore_written: int) -> None:
        addresses = [*map(Tensor.data_ptr, operands), du, dcore, dv]
        call(native.mask_addresses(masks), addresses, dcore_written)

    return run


def forget() -> None:
    """Drops every prepared call."""
    _calls.clear()


def new_results(u: Tensor, core: Tensor, v: Tensor, v_rows_first: bool) -> tuple[Tensor, Tensor]:
    """Memory for z and `half`."""
    groups, u_rows, _ = u.shape
    _, r2, r3 = core.shape
    rows = (v.shape[1], u_rows) if v_rows_first else (u_rows, v.shape[1])
    return u.new_empty(groups, *rows, r2), u.new_empty(groups, u_rows, r2, r3)


def new_gradients(u: Tensor, core: Tensor, v: Tensor, wanted: list[bool]) -> list[Tensor]:
    """Memory for du, dcore and dv. One that is not wanted is empty."""
    du = u.new_empty(u.shape if wanted[0] else 0)
    dcore = new_core_gradient(core) if wanted[1] else core.new_empty(0)
    dv = v.new_empty(v.shape if wanted[2] else 0)
    return [du, dcore, dv]


def forward(u: Tensor, core: Tensor, v: Tensor, masks: Tensors, v_rows_first: bool) -> tuple[Tensor, Tensor]:
    """Returns z and `half`."""
    z, half = new_results(u, core, v, v_rows_first)
    run = _prepared((u, core, v, half, z.transpose(1, 2) if v_rows_first else z), masks, is_backward=False)
    run(native.ABSENT, native.ABSENT, native.ABSENT, native.ABSENT)
    return z, half


def backward(
    dz: Tensor, u: Tensor, core: Tensor, v: Tensor, half: Tensor, masks: Tensors, wanted: list[bool]
) -> list[Tensor]:
    """Takes dz [groups, rows of u, rows of v, r2]. Returns what `new_gradients` does, filled in."""
    run = _prepared((u, core, v, half.contiguous(), dz), masks, is_backward=True)
    du, dcore, dv = new_gradients(u, core, v, [wanted[0], False, wanted[2]])
    write = partial(run, *(grad.data_ptr() if grad.numel() else native.ABSENT for grad in (du, dv)))
    if wanted[1]:
        dcore = cpu.LAUNCHER.with_core_gradient(core, write)
    else:
        write(native.ABSENT, native.ABSENT)
    return [du, dcore, dv]
