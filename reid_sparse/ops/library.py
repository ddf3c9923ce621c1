"""The kernels as torch operators, so that torch.compile can trace around them. function.py adds autograd.

Anyone can call a registered operator, so each checks its arguments again.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from reid_sparse.ops.backends import candidates, launcher
from reid_sparse.ops.checks import check_mode_product, check_product
from reid_sparse.ops.cuda import tf32_allowed
from reid_sparse.ops.problems import Launcher, contraction
from reid_sparse.ops.race import fastest

Result = TypeVar("Result")

_LIBRARY = torch.library.Library("reid_sparse", "DEF")


def _register(schema: str, outputs: Callable[..., Any], kernel: Callable[..., Any]) -> Any:
    """`outputs` takes the operator's arguments and allocates what it returns."""
    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"reid_sparse::{name}", outputs, lib=_LIBRARY)
    return getattr(torch.ops.reid_sparse, name).default


def _launch(backend: str, matrix: Tensor, core: Tensor, job: Hashable, call: Callable[[Launcher], Result]) -> Result:
    names = candidates(backend, core.device, matrix.dtype)
    if names == ["reference"]:
        raise ValueError(f"backend {backend!r} names no kernel for these tensors")
    if len(names) > 1:
        kind = job, matrix.shape[0].bit_length(), matrix.dtype, core.shape, core.dtype, tf32_allowed()
        return call(launcher(fastest(names, core.device, kind, lambda name: call(launcher(name)))))
    return call(launcher(names[0]))


def _new_z(u: Tensor, core: Tensor, *_: Any) -> Tensor:
    return u.new_zeros(u.shape[0], core.shape[1])


def _forward(u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor], backend: str) -> Tensor:
    check_product(u, core, v, masks)
    if not (u.numel() and core.numel()):
        return _new_z(u, core)
    return _launch(backend, u, core, "forward", lambda kernels: kernels.forward(u, core, v, masks))


def _new_grads(dz: Tensor, u: Tensor, core: Tensor, v: Tensor, *options: Any) -> list[Tensor]:
    *_, for_inputs, for_core = options
    return [like.new_zeros(like.shape) for like in ([u, v] if for_inputs else []) + ([core] if for_core else [])]


def _backward(
    dz: Tensor, u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor], backend: str, *wanted: bool
) -> list[Tensor]:
    check_product(u, core, v, masks, dz)
    if not (u.numel() and core.numel()):
        return _new_grads(dz, u, core, v, *wanted)
    return _launch(backend, u, core, wanted, lambda kernels: kernels.backward(dz, u, core, v, masks, *wanted))


def _contract(formula: str, a: Tensor, b: Tensor, c: Tensor, masks: Sequence[Tensor], backend: str) -> Tensor:
    """Fills the live entries of `c`, which holds zeros. In `formula` the core is "ikj"."""
    if a.numel() and b.numel():
        problem = contraction(formula, a, b, c, dict(zip("ikj", masks, strict=False)))
        _launch(backend, a, b, formula, lambda kernels: kernels.contract(problem))
    return c


def _letters(mode: int) -> tuple[str, str]:
    """The dimensions of a mode product's factor, and of its result."""
    return "d" + "ikj"[mode], "ikj".replace("ikj"[mode], "d")


def _new_product(core: Tensor, factor: Tensor, mode: int, *_: Any) -> Tensor:
    return core.new_zeros([factor.shape[0] if n == mode else size for n, size in enumerate(core.shape)])


def _mode_forward(core: Tensor, factor: Tensor, mode: int, masks: Sequence[Tensor], backend: str) -> Tensor:
    check_mode_product(core, factor, mode, masks)
    return _contract(
        "{},ikj->{}".format(*_letters(mode)), factor, core, _new_product(core, factor, mode), masks, backend
    )


def _new_mode_grad(dout: Tensor, core: Tensor, factor: Tensor, *options: Any) -> Tensor:
    like = core if options[-1] else factor
    return like.new_zeros(like.shape)


def _mode_backward(
    dout: Tensor, core: Tensor, factor: Tensor, mode: int, masks: Sequence[Tensor], backend: str, for_core: bool
) -> Tensor:
    check_mode_product(core, factor, mode, masks, dout)
    grad, (in_factor, in_out) = _new_mode_grad(dout, core, factor, for_core), _letters(mode)
    if for_core:
        return _contract(f"{in_factor},{in_out}->ikj", factor, dout, grad, masks, backend)
    return _contract(f"{in_out},ikj->{in_factor}", dout, core, grad, masks, backend)


_PRODUCT = "Tensor u, Tensor core, Tensor v, Tensor[] masks, str backend"
_MODE_PRODUCT = "Tensor core, Tensor factor, int mode, Tensor[] masks, str backend"

forward_op = _register(f"core_product({_PRODUCT}) -> Tensor", _new_z, _forward)
# [du, dv] if for_inputs, followed by [dcore] if for_core.
backward_op = _register(
    f"core_product_backward(Tensor dz, {_PRODUCT}, bool for_inputs, bool for_core) -> Tensor[]", _new_grads, _backward
)
mode_forward_op = _register(f"mode_product({_MODE_PRODUCT}) -> Tensor", _new_product, _mode_forward)
# The gradient of the core, or else of the factor.
mode_backward_op = _register(
    f"mode_product_backward(Tensor dout, {_MODE_PRODUCT}, bool for_core) -> Tensor", _new_mode_grad, _mode_backward
)
