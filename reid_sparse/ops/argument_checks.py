"""Every check of the products' arguments. The kernels trust what passes."""

from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor

from reid_sparse.ops.dispatch.tracing import sizes_of

HALF_DTYPES = (torch.float16, torch.bfloat16)
DTYPES = (*HALF_DTYPES, torch.float32, torch.float64)


def check_dense(name: str, tensor: Tensor) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} must be an ordinary dense tensor, not a sparse or nested one")


def check_tensor(name: str, tensor: Tensor, dims: int, dtypes: Sequence[torch.dtype] = DTYPES) -> None:
    check_dense(name, tensor)
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} has dtype {tensor.dtype}; expected {' or '.join(map(str, dtypes))}")
    if tensor.dim() != dims:
        raise ValueError(f"{name} must have {dims} dimension(s), but has shape {list(tensor.shape)}")


def check_features(name: str, features: Tensor, size: int) -> None:
    """Checks a layer's input, which must be [..., size]."""
    check_dense(name, features)
    if features.dim() == 0 or sizes_of(features)[-1] != size:
        raise ValueError(f"{name} must have shape [..., {size}], not {list(features.shape)}")
    check_tensor(name, features, features.dim())


def check_masks(masks: Sequence[Tensor]) -> None:
    if len(masks) != 3:
        raise ValueError(f"live needs three masks, one for each mode; got {len(masks)}")
    for mode, mask in enumerate(masks):
        check_tensor(f"the mask of mode {mode}", mask, 1, (torch.bool,))
        if mask.device != masks[0].device:
            raise ValueError(f"the mask of mode {mode} is on {mask.device}, but the first is on {masks[0].device}")


def check_core(core: Tensor, masks: Sequence[Tensor]) -> None:
    """Checks the core and its masks. `masks` is empty when all slices are live."""
    check_tensor("core", core, 3)
    if not masks:
        return
    check_masks(masks)
    if masks[0].device != core.device:
        raise ValueError(f"live is on {masks[0].device}, but core is on {core.device}; use live.to(core.device)")
    sizes = [sizes_of(mask)[0] for mask in masks]
    if sizes != list(sizes_of(core)):
        raise ValueError(f"live has masks of sizes {sizes}, but core has shape {list(core.shape)}")


def check_vectors(name: str, vectors: Tensor, core: Tensor, mode: int, mixed: bool) -> None:
    """Checks that `vectors` is [..., core.shape[mode]]. `mixed` allows half precision beside a float32 core."""
    check_tensor(name, vectors, max(vectors.dim(), 1))
    if vectors.device != core.device:
        raise ValueError(f"{name} is on {vectors.device}, but core is on {core.device}")
    if vectors.dtype != core.dtype and not (mixed and vectors.dtype in HALF_DTYPES and core.dtype == torch.float32):
        raise TypeError(f"{name} has dtype {vectors.dtype}, but core has {core.dtype}")
    if sizes_of(vectors)[-1] != sizes_of(core)[mode]:
        raise ValueError(
            f"{name} has {vectors.shape[-1]} columns, but mode {mode} of core {list(core.shape)} has {core.shape[mode]}"
        )


def check_operands(u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor], mixed: bool) -> None:
    """Checks all but the leading dimensions of u and v."""
    check_core(core, masks)
    check_vectors("u", u, core, 0, mixed)
    check_vectors("v", v, core, 2, mixed)
    if v.dtype != u.dtype:
        raise TypeError(f"v has dtype {v.dtype}, but u has {u.dtype}")


def check_product(u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor], dz: Tensor | None = None) -> None:
    """Checks the operands of a product whose u, v and dz are matrices, with a row for each sample."""
    check_tensor("u", u, 2)
    check_operands(u, core, v, masks, mixed=True)
    for name, matrix in [("v", v)] + ([] if dz is None else [("dz", dz)]):
        check_tensor(name, matrix, 2, (u.dtype,))
        if matrix.shape[0] != u.shape[0]:
            raise ValueError(f"{name} has a batch of {matrix.shape[0]}, but u has {u.shape[0]}")
    if dz is not None:
        check_vectors("dz", dz, core, 1, mixed=True)


def check_pairs(u: Tensor, core: Tensor, v: Tensor, masks: Sequence[Tensor]) -> None:
    """Checks the operands of a product whose u and v are groups of rows."""
    check_tensor("u", u, 3)
    check_tensor("v", v, 3)
    check_operands(u, core, v, masks, mixed=True)
    if u.shape[0] != v.shape[0]:
        raise ValueError(f"u {list(u.shape)} and v {list(v.shape)} must have the same groups")


def check_shape(name: str, tensor: Tensor, shape: Sequence[int], like: Tensor) -> None:
    """Checks that `tensor` has this shape, and the dtype and the device of `like`."""
    check_tensor(name, tensor, len(shape), (like.dtype,))
    if list(tensor.shape) != list(shape) or tensor.device != like.device:
        raise ValueError(f"{name} must be {list(shape)} on {like.device}, not {list(tensor.shape)} on {tensor.device}")


def check_mode_product(
    core: Tensor, factor: Tensor, mode: int, masks: Sequence[Tensor], dout: Tensor | None = None
) -> None:
    if isinstance(mode, bool) or not isinstance(mode, Integral) or mode not in (0, 1, 2):
        raise ValueError(f"mode must be 0, 1 or 2; got {mode!r}")
    check_core(core, masks)
    check_tensor("factor", factor, 2)
    check_vectors("factor", factor, core, mode, mixed=False)
    if dout is not None:
        shape = [factor.shape[0] if n == mode else size for n, size in enumerate(core.shape)]
        check_shape("dout", dout, shape, like=core)
