"""The kernels as torch operators, so that torch.compile can trace around them. function.py adds autograd.

Anyone can call a registered operator, so the arguments are checked here and not before. Below an operator, tensors
are always real: no check or race meets the stand-ins of torch.export or torch.func.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from reid_sparse.ops.backends import cpu_pairs
from reid_sparse.ops.checks import check_mode_product
from reid_sparse.ops.dispatch import plans
from reid_sparse.ops.dispatch.watchers import are_plain
from reid_sparse.ops.jobs import MODES, Backward, Contraction, Forward, Job, Tensors

Run = Callable[[Job, str, Tensors, Tensors], list[Tensor]]

_LIBRARY = torch.library.Library("reid_sparse", "DEF")
_FORWARD = Forward()
_BACKWARDS = {(inputs, core): Backward(inputs, core) for inputs in (False, True) for core in (False, True)}


def _run_for_shapes(job: Job, backend: str, operands: Tensors, masks: Tensors) -> list[Tensor]:
    job.check(operands, masks)
    return job.zeros(operands)


def _register(schema: str, operator: Callable[..., Any]) -> Any:
    """`operator` takes a `Run`, and then the arguments of the schema."""
    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, partial(operator, plans.run), "CompositeExplicitAutograd")
    torch.library.register_fake(f"reid_sparse::{name}", partial(operator, _run_for_shapes), lib=_LIBRARY)
    return getattr(torch.ops.reid_sparse, name).default


def _forward(run: Run, u: Tensor, core: Tensor, v: Tensor, masks: Tensors, backend: str) -> Tensor:
    return run(_FORWARD, backend, (u, core, v), masks)[0]


def _backward(
    run: Run,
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


def _letters(mode: int) -> tuple[str, str]:
    """The dimensions of a mode product's factor, and of its result."""
    return "d" + MODES[mode], MODES.replace(MODES[mode], "d")


def _mode_forward(run: Run, core: Tensor, factor: Tensor, mode: int, masks: Tensors, backend: str) -> Tensor:
    check_mode_product(core, factor, mode, masks)
    in_factor, in_result = _letters(mode)
    return run(Contraction(in_factor, MODES, in_result), backend, (factor, core), masks)[0]


def _mode_backward(
    run: Run, dout: Tensor, core: Tensor, factor: Tensor, mode: int, masks: Tensors, backend: str, for_core: bool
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


@torch.library.custom_op("reid_sparse::pairs", mutates_args=(), device_types="cpu")
def pairs_forward_op(
    u: Tensor, core: Tensor, v: Tensor, masks: list[Tensor], v_rows_first: bool
) -> tuple[Tensor, Tensor]:
    return cpu_pairs.forward(u, core, v, masks, v_rows_first)


@torch.library.custom_op("reid_sparse::pairs_backward", mutates_args=(), device_types="cpu")
def pairs_backward_op(
    dz: Tensor, u: Tensor, core: Tensor, v: Tensor, half: Tensor, masks: list[Tensor], wanted: list[bool]
) -> list[Tensor]:
    return cpu_pairs.backward(dz, u, core, v, half, masks, wanted)


pairs_forward_op.register_fake(lambda u, core, v, masks, v_rows_first: cpu_pairs.new_results(u, core, v, v_rows_first))
pairs_backward_op.register_fake(lambda dz, u, core, v, half, masks, wanted: cpu_pairs.new_gradients(u, core, v, wanted))


# On a small core the way through torch's dispatcher takes as long as the product, so plain calls go around it.
def forward(u: Tensor, core: Tensor, v: Tensor, masks: Tensors, backend: str) -> Tensor:
    """Does what `forward_op` does."""
    operands = u, core, v
    if are_plain(operands, masks):
        return plans.run(_FORWARD, backend, operands, masks)[0]
    return forward_op(u, core, v, list(masks), backend)


def backward(
    dz: Tensor, u: Tensor, core: Tensor, v: Tensor, masks: Tensors, backend: str, for_inputs: bool, for_core: bool
) -> list[Tensor]:
    """Does what `backward_op` does."""
    operands = u, core, v, dz
    if are_plain(operands, masks):
        return plans.run(_BACKWARDS[for_inputs, for_core], backend, operands, masks)
    return backward_op(dz, u, core, v, list(masks), backend, for_inputs, for_core)


def pairs_forward(u: Tensor, core: Tensor, v: Tensor, masks: Tensors, v_rows_first: bool) -> tuple[Tensor, Tensor]:
    """Does what `pairs_forward_op` does."""
    if are_plain((u, core, v), masks):
        return cpu_pairs.forward(u, core, v, masks, v_rows_first)
    return pairs_forward_op(u, core, v, list(masks), v_rows_first)


def pairs_backward(
    dz: Tensor, u: Tensor, core: Tensor, v: Tensor, half: Tensor, masks: Tensors, wanted: list[bool]
) -> list[Tensor]:
    """Does what `pairs_backward_op` does."""
    if are_plain((dz, u, core, v), masks):
        return cpu_pairs.backward(dz, u, core, v, half, masks, wanted)
    return pairs_backward_op(dz, u, core, v, half, list(masks), wanted)
