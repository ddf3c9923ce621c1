"""Products with a layer's factors. Where most columns of a factor are dead, they are left out."""

import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.ops.dispatch.tracing import is_traced
from reid_sparse.tucker.masks import as_mask

_MIN_MULTIPLY_ADDS = 1 << 22  # with fewer, picking columns costs more than it saves
_MAX_LIVE_SHARE = 0.4  # of the columns; with more, likewise


def _few_live_columns(vectors: Tensor, factor: Tensor, flags: Tensor) -> Tensor | None:
    """Returns the indices of the factor's live columns, or None if it is best to multiply them all.

    It is always None on a GPU and under a tracing tool, where the host cannot read the mask for free.
    """
    if not flags.is_cpu or is_traced([factor, flags]):
        return None
    if vectors.shape[:-1].numel() * factor.numel() < _MIN_MULTIPLY_ADDS:
        return None
    columns = as_mask(flags).nonzero()[:, 0]
    return columns if len(columns) <= _MAX_LIVE_SHARE * len(flags) else None


def times_factor(features: Tensor, factor: Tensor, flags: Tensor) -> Tensor:
    """Takes features [..., size]. Returns their product with the factor, as [rows, rank]. A dead column may be 0."""
    rows = features.reshape(-1, factor.shape[0])
    if not torch.jit.is_scripting():
        columns = _few_live_columns(rows, factor, flags)
        if columns is not None:
            product = rows @ factor.index_select(1, columns)
            return product.new_zeros(len(rows), len(flags)).index_copy(1, columns, product)
    return rows @ factor


def shaped_like(rows: Tensor, features: Tensor) -> Tensor:
    """Gives `rows` the leading dimensions of `features`."""
    return rows if features.dim() == 2 else rows.reshape(features.shape[:-1] + rows.shape[1:])


def to_outputs(z: Tensor, factor: Tensor, flags: Tensor, bias: Tensor | None, unit_columns: bool) -> Tensor:
    """Returns z @ factor.T + bias. z [..., r2] has 0 in its dead channels."""
    if not torch.jit.is_scripting():
        columns = _few_live_columns(z, factor, flags)
        if columns is not None:
            z = z.index_select(-1, columns)
            factor = factor.index_select(1, columns)
    return functional.linear(z, functional.normalize(factor, dim=0) if unit_columns else factor, bias)
