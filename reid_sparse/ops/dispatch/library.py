"""The kernels as torch operators, so that torch.compile can trace around them. derivatives.py adds autograd.

Anyone can call a registered operator, so the arguments are checked here and not before. Below an operator, tensors
are always real: no check or timing meets the stand-ins of torch.export or torch.func.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from reid_sparse.ops.argument_checks import check_mode_product
from reid_sparse.ops.dispatch import plans
from reid_sparse.ops.dispatch.tracing import can_bypass_dispatcher
from reid_sparse.ops.jobs import MODES, Backward, Contraction, Forward, Job, Pairs, Tensors

JobRunner = Callable[[Job, str, Tensors, Tensors], list[Tensor]]

_LIBRARY = torch.library.Library("reid_sparse", "DEF")
_FORWARD = Forward()
_BACKWARDS = {(inputs, core): Backward(inputs, core) for inputs in (False, True) for core in (False, True)}


def _run_for_shapes(job: Job, backend: str, operands: Tensors, masks: Tensors) -> list[Tensor]:
    job.check(operands, masks)
    return job.zeros(operands)


def _register(schema: str, operator: Callable[..., Any]) -> Any:
    """Registers and returns a torch operator. `operator` takes a `JobRunner`, and then the schema's arguments."""
    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, partial(operator, plans.run_job), "CompositeExplicitAutograd")
    torch.library.register_fake(f"reid_sparse::{name}", partial(operator, _run_for_shapes), lib=_LIBRARY)
    return getattr(torch.ops.reid_sparse, name).default


def _forward(run: JobRunner, u: Tensor, core: Tensor, v: Tensor, masks: Tensors, backend: str) -> Tensor:
    return run(_FORWARD, backend, (u, core, v), masks)[0]


def _backward(
    run: JobRunner,
    dz: Tensor,
    u: Tensor,
    core: Tensor,
    v: Tensor,
    masks: Tensors,
    backend: str,
    for_inputs: bool,
    for_core: bool,
) -> list[Tensor]:
    return run(_BACKWARDS[for_inputs, for_core], backend, (u, core, v, dz), masks)


def _pairs_forward(
    run: JobRunner, u: Tensor, core: Tensor, v: Tensor, masks: Tensors, backend: str, v_rows_first: bool
) -> list[Tensor]:
    return run(Pairs(v_rows_first), backend, (u, core, v), masks)


def _pairs_backward(
    run: JobRunner,
    dz: Tensor,
    u: Tensor,
    core: Tensor,
    v: Tensor,
    half: Tensor,
    masks: Tensors,
    backend: str,
    wanted: list[bool],
) -> list[Tensor]:
    return run(Pairs(wanted=tuple(wanted)), backend, (u, core, v, dz, half.contiguous()), masks)


def _letters(mode: int) -> tuple[str, str]:
    """Returns the letters of the dimensions of a mode product's factor, and of its result."""
    return "d" + MODES[mode], MODES.replace(MODES[mode], "d")


def _mode_forward(run: JobRunner, core: Tensor, factor: Tensor, mode: int, masks: Tensors, backend: str) -> Tensor:
    check_mode_product(core, factor, mode, masks)
    in_factor, in_result = _letters(mode)
    return run(Contraction(in_factor, MODES, in_result), backend, (factor, core), masks)[0]


def _mode_backward(
    run: JobRunner, dout: Tensor, core: Tensor, factor: Tensor, mode: int, masks: Tensors, backend: str, for_core: bool
) -> Tensor:
    check_mode_product(core, factor, mode, masks, dout)
    in_factor, in_result = _letters(mode)
    if for_core:
        return run(Contraction(in_factor, in_result, MODES), backend, (factor, dout), masks)[0]
    return run(Contraction(in_result, MODES, in_factor), backend, (dout, core), masks)[0]


_PRODUCT = "Tensor u, Tensor core, Tensor v, Tensor[] masks, str backend"
_MODE_PRODUCT = "Tensor core, Tensor factor, int mode, Tensor[] masks, str backend"

forward_op = _register(f"core_product({_PRODUCT}) -> Tensor", _forward)
# [du, dv] if for_inputs, followed by [dcore] if for_core.
backward_op = _register(
    f"core_product_backward(Tensor dz, {_PRODUCT}, bool for_inputs, bool for_core) -> Tensor[]", _backward
)
mode_forward_op = _register(f"mode_product({_MODE_PRODUCT}) -> Tensor", _mode_forward)
# The gradient of the core, or else of the factor.
mode_backward_op = _register(
    f"mode_product_backward(Tensor dout, {_MODE_PRODUCT}, bool for_core) -> Tensor", _mode_backward
)
# [z, half]
pairs_forward_op = _register(f"pairs({_PRODUCT}, bool v_rows_first) -> Tensor[]", _pairs_forward)
# The wanted ones of du, dv and dcore.
pairs_backward_op = _register(
    "pairs_backward(Tensor dz, Tensor u, Tensor core, Tensor v, Tensor half, Tensor[] masks, str backend, "
    "bool[] wanted) -> Tensor[]",
    _pairs_backward,
)


# On a small core the way through torch's dispatcher takes as long as the product, so plain calls go around it.
def forward(u: Tensor, core: Tensor, v: Tensor, masks: Tensors, backend: str) -> Tensor:
    """Does what `forward_op` does."""
    operands = u, core, v
    if can_bypass_dispatcher(operands, masks):
        return plans.run_job(_FORWARD, backend, operands, masks)[0]
    return forward_op(u, core, v, list(masks), backend)


def backward(
    dz: Tensor, u: Tensor, core: Tensor, v: Tensor, masks: Tensors, backend: str, for_inputs: bool, for_core: bool
) -> list[Tensor]:
    """Does what `backward_op` does."""
    operands = u, core, v, dz
    if can_bypass_dispatcher(operands, masks):
        return plans.run_job(_BACKWARDS[for_inputs, for_core], backend, operands, masks)
    return backward_op(dz, u, core, v, list(masks), backend, for_inputs, for_core)


def pairs_forward(u: Tensor, core: Tensor, v: Tensor, masks: Tensors, backend: str, v_rows_first: bool) -> list[Tensor]:
    """Does what `pairs_forward_op` does."""
    if can_bypass_dispatcher((u, core, v), masks):
        return _pairs_forward(plans.run_job, u, core, v, masks, backend, v_rows_first)
    return pairs_forward_op(u, core, v, list(masks), backend, v_rows_first)


def pairs_backward(
    dz: Tensor, u: Tensor, core: Tensor, v: Tensor, half: Tensor, masks: Tensors, backend: str, wanted: list[bool]
) -> list[Tensor]:
    """Does what `pairs_backward_op` does."""
    if can_bypass_dispatcher((dz, u, core, v), masks):
        return _pairs_backward(plans.run_job, dz, u, core, v, half, masks, backend, wanted)
    return pairs_backward_op(dz, u, core, v, half, list(masks), backend, wanted)
