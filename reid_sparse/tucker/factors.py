"""Products with a layer's factors. Where most columns of a factor are dead, they are left out."""

from torch import Tensor

from reid_sparse.ops.library import are_plain

_LEAST_WORK = 1 << 22  # multiply-adds; with fewer, picking columns costs more than it saves
_MOST_LIVE = 0.4  # the share of live columns; with more, likewise


def few_live_columns(factor: Tensor, mask: Tensor, samples: int) -> Tensor | None:
    """The indices of the live columns, or None if it is best to multiply them all.

    It is always None on a GPU and under torch.compile, where the host cannot read the mask for free.
    """
    if not (are_plain([factor], [mask]) and mask.is_cpu) or samples * factor.numel() < _LEAST_WORK:
        return None
    columns = mask.nonzero()[:, 0]
    return columns if len(columns) <= _MOST_LIVE * len(mask) else None


def times_factor(features: Tensor, factor: Tensor, mask: Tensor) -> Tensor:
    """Returns features @ factor. A column that is dead in `mask` may be 0 instead."""
    columns = few_live_columns(factor, mask, features.shape[0])
    if columns is None:
        return features @ factor
    product = features @ factor.index_select(1, columns)
    return product.new_zeros(len(features), len(mask)).index_copy(1, columns, product)
