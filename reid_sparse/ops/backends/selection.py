"""How plain matrix products leave out the dead slices. A tensor's dimensions are named by letters.

A mode is gathered or masked. Gathering copies its live slices side by side, so the products skip the dead ones.
Masking replaces the dead ones by 0, which skips no work, but then the host need not know the mask.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from reid_sparse.ops.jobs import MODES, Tensors

_INTEGER_DTYPES = {2: torch.int16, 4: torch.int32, 8: torch.int64}  # by their bytes
# j is contiguous, so it is gathered entry by entry. That pays only if it leaves at most this share.
_MAX_GATHERED_SHARE_OF_J = 0.6
_RANK_MULTIPLE = 8  # matrix products are fastest on sizes that are multiples of this


@dataclass(frozen=True)
class SliceIndex:
    """One mode. `slices` holds the live ones, and then a few dead ones that bring it to a round length."""

    slices: Tensor
    live: int
    size: int

    @classmethod
    def of(cls, mask: Tensor) -> "SliceIndex":
        """Makes the table of a mask that is on the CPU."""
        live = int(mask.count_nonzero())
        length = max(live + -live % _RANK_MULTIPLE, 1)
        return cls(mask.argsort(descending=True, stable=True)[:length], live, len(mask))


def _contiguous_as(tensor: Tensor, dtype: torch.dtype, copy: bool = False) -> Tensor:
    return tensor.to(dtype, memory_format=torch.contiguous_format, copy=copy).contiguous()


def _gather(tensor: Tensor, slices: dict[int, Tensor]) -> Tensor:
    """Takes the given slices of each dimension. Of a core with contiguous rows, it takes the first two in one pass."""
    remaining = dict(slices)
    has_rows = tensor.dim() == 3 and 0 in remaining and 1 in remaining
    stored = tensor.transpose(0, 1) if has_rows and tensor.stride(0) < tensor.stride(1) else tensor
    if has_rows and stored.is_contiguous():
        row_size = tensor.shape[2]
        first, second = (remaining.pop(dim) * (tensor.stride(dim) // row_size) for dim in (0, 1))
        rows = first[:, None] + second
        tensor = stored.view(-1, row_size).index_select(0, rows.flatten()).unflatten(0, rows.shape)
    for dim, index in remaining.items():
        tensor = tensor.index_select(dim, index)
    return tensor


def _scatter(tensor: Tensor, tables: dict[int, SliceIndex]) -> Tensor:
    """Does the reverse of `_gather`, with 0 in the dead slices."""

    def zeros(dims: list[int]) -> Tensor:
        return tensor.new_zeros([tables[dim].size if dim in dims else size for dim, size in enumerate(tensor.shape)])

    for dim, table in tables.items():
        tensor = tensor.narrow(dim, 0, table.live)
    slices = {dim: table.slices[: table.live] for dim, table in tables.items()}
    row_dims = [0, 1] if 0 in slices and 1 in slices else []
    for dim in reversed(slices):
        if dim not in row_dims:
            tensor = zeros([dim]).index_copy_(dim, slices[dim], tensor)
    return zeros(row_dims).index_put_((slices[0][:, None], slices[1]), tensor) if row_dims else tensor


def is_host_readable(tensor: Tensor) -> bool:
    """Returns whether the host can read tensors on this one's device without waiting."""
    return tensor.is_cpu


class Selection:
    """Masks the three modes. On the CPU, where the host can read the masks, it gathers those where that pays."""

    def __init__(self, masks: Tensors) -> None:
        tables = [SliceIndex.of(mask) for mask in masks if is_host_readable(mask)]
        self._masked = dict(zip(MODES, masks, strict=False))
        self._gathered: dict[str, SliceIndex] = {}
        for letter, table in zip(MODES, tables, strict=False):
            if table.live == table.size:
                del self._masked[letter]
            elif letter != "j" or len(table.slices) <= _MAX_GATHERED_SHARE_OF_J * table.size:
                del self._masked[letter]
                self._gathered[letter] = table

    def _clears(self, letters: str) -> bool:
        """Returns whether one of these modes is masked."""
        return any(letter in self._masked for letter in letters)

    def _leaves_out(self, letters: str) -> bool:
        """Returns whether one of these modes is masked or gathered."""
        return self._clears(letters) or bool(self._tables(letters))

    def _tables(self, letters: str) -> dict[int, SliceIndex]:
        return {dim: self._gathered[letter] for dim, letter in enumerate(letters) if letter in self._gathered}

    def _clear_masked(self, tensor: Tensor, letters: str) -> None:
        """Clears the bits, which on the CPU is several times as fast as `masked_fill_`."""
        integer = _INTEGER_DTYPES[tensor.element_size()]
        aligned = [
            self._masked[letter].view(-1, *[1] * (len(letters) - 1 - dim))
            for dim, letter in enumerate(letters)
            if letter in self._masked
        ]
        if len(aligned) == 3:  # two passes over the core, and no mask of its size
            aligned = [aligned[0] & aligned[1], aligned[2]]
        for live in aligned:
            tensor.view(integer).bitwise_and_(live.to(integer).neg_())

    def take(self, tensor: Tensor, letters: str, dtype: torch.dtype) -> Tensor:
        """Returns an operand in which nothing of the dead slices is left but zeros. With none, it keeps its strides."""
        if not self._leaves_out(letters):
            return tensor.to(dtype)
        tables = self._tables(letters)
        gathered = _gather(tensor, {dim: table.slices for dim, table in tables.items()})
        operand = _contiguous_as(gathered, dtype, copy=self._clears(letters) and not tables)
        for dim, table in tables.items():
            operand.narrow(dim, table.live, len(table.slices) - table.live).zero_()
        self._clear_masked(operand, letters)
        return operand

    def to_full_size(self, tensor: Tensor, letters: str, dtype: torch.dtype) -> Tensor:
        """Takes a product of such operands. Returns it contiguous and at full size, with 0 in its dead slices."""
        self._clear_masked(tensor, letters)
        return _scatter(_contiguous_as(tensor, dtype), self._tables(letters))
