"""The kernels as torch operators, so that torch.compile can trace around them. function.py adds autograd."""

from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor

from reid_sparse.ops.backends import choose_backend, launcher
from reid_sparse.ops.checks import check_product

_LIBRARY = torch.library.Library("reid_sparse", "DEF")
_LIBRARY.define("core_product(Tensor u, Tensor core, Tensor v, Tensor[] masks, str backend) -> Tensor")
# Returns [du, dv] if for_inputs, followed by [dcore] if for_core.
_LIBRARY.define(
    "core_product_backward(Tensor dz, Tensor u, Tensor core, Tensor v, Tensor[] masks, str backend,"
    " bool for_inputs, bool for_core) -> Tensor[]"
)


def _launcher_for(backend: str, u: Tensor) -> ModuleType:
    if choose_backend(backend, u.device, u.dtype) != backend or backend == "reference":
        raise ValueError(f"backend must name a kernel here, not {backend!r}")
    return launcher(backend)


# Anyone can call a registered operator, so these check again what core_product has checked.
def _forward(u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor], backend: str) -> Tensor:
    check_product(u, core, v, masks)
    return _launcher_for(backend, u).forward(u, core, v, masks)


def _backward(
    dz: Tensor,
    u: Tensor,
    core: Tensor,
    v: Tensor,
    masks: Sequence[Tensor],
    backend: str,
    for_inputs: bool,
    for_core: bool,
) -> list[Tensor]:
    check_product(u, core, v, masks, dz)
    return _launcher_for(backend, u).backward(dz, u, core, v, masks, for_inputs, for_core)


def _fake_forward(u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor], backend: str) -> Tensor:
    return u.new_empty(u.shape[0], core.shape[1])


def _fake_backward(
    dz: Tensor,
    u: Tensor,
    core: Tensor,
    v: Tensor,
    masks: Sequence[Tensor],
    backend: str,
    for_inputs: bool,
    for_core: bool,
) -> list[Tensor]:
    return [like.new_empty(like.shape) for like in ([u, v] if for_inputs else []) + ([core] if for_core else [])]


_LIBRARY.impl("core_product", _forward, "CompositeExplicitAutograd")
_LIBRARY.impl("core_product_backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("reid_sparse::core_product", _fake_forward, lib=_LIBRARY)
torch.library.register_fake("reid_sparse::core_product_backward", _fake_backward, lib=_LIBRARY)

forward_op = torch.ops.reid_sparse.core_product.default
backward_op = torch.ops.reid_sparse.core_product_backward.default
