"""Two ways for plain matrix products to leave out the dead slices. A tensor's dimensions are named by letters."""

from functools import reduce
from typing import Protocol

import torch
from torch import Tensor

from reid_sparse.ops.jobs import MODES, Tensors
from reid_sparse.ops.tables import Table, downloaded_tables, read_tables


class Selection(Protocol):
    def take(self, tensor: Tensor, letters: str, dtype: torch.dtype) -> Tensor:
        """Returns an operand in which nothing of the dead slices is left but zeros."""
        ...

    def spread(self, tensor: Tensor, letters: str, dtype: torch.dtype) -> Tensor:
        """Takes a product of such operands. Returns it contiguous and at full size, with 0 in its dead slices."""
        ...


def _contiguous_as(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype, memory_format=torch.contiguous_format).contiguous()


class Masking:
    """Replaces dead entries by 0. It skips no work, but the host need not know the masks."""

    def __init__(self, masks: Tensors) -> None:
        self._dead = {letter: ~mask for letter, mask in zip(MODES, masks, strict=False)}

    def _dead_entries(self, letters: str) -> Tensor:
        trailing = {letter: len(letters) - 1 - dim for dim, letter in enumerate(letters) if letter in self._dead}
        aligned = (self._dead[letter].view(-1, *[1] * count) for letter, count in trailing.items())
        return reduce(torch.logical_or, aligned)

    def take(self, tensor: Tensor, letters: str, dtype: torch.dtype) -> Tensor:
        if not self._dead:
            return _contiguous_as(tensor, dtype)
        copy = tensor.to(dtype, memory_format=torch.contiguous_format, copy=True)
        return copy.masked_fill_(self._dead_entries(letters), 0)

    def spread(self, tensor: Tensor, letters: str, dtype: torch.dtype) -> Tensor:
        if self._dead:
            tensor.masked_fill_(self._dead_entries(letters), 0)
        return _contiguous_as(tensor, dtype)


class Gathering:
    """Copies the live slices side by side, so that the products skip the dead ones."""

    def __init__(self, tables: list[Table]) -> None:
        self._tables = {letter: table for letter, table in zip(MODES, tables, strict=True) if table.has_dead}

    def _tables_by_dim(self, letters: str) -> list[tuple[int, Table]]:
        return [(dim, self._tables[letter]) for dim, letter in enumerate(letters) if letter in self._tables]

    def take(self, tensor: Tensor, letters: str, dtype: torch.dtype) -> Tensor:
        tables = self._tables_by_dim(letters)
        for dim, table in tables:
            tensor = _contiguous_as(tensor.index_select(dim, table.slices), dtype)
        for dim, table in tables:
            tensor.narrow(dim, table.live, len(table.slices) - table.live).zero_()
        return _contiguous_as(tensor, dtype)

    def spread(self, tensor: Tensor, letters: str, dtype: torch.dtype) -> Tensor:
        for dim, table in reversed(self._tables_by_dim(letters)):
            shape = [table.size if n == dim else size for n, size in enumerate(tensor.shape)]
            live_part = tensor.narrow(dim, 0, table.live)
            tensor = tensor.new_zeros(shape).index_copy_(dim, table.slices[: table.live], live_part)
        return _contiguous_as(tensor, dtype)


def fastest_selection(masks: Tensors) -> Selection:
    """Gathers where the host knows the masks without waiting for the device, and masks elsewhere."""
    if masks and masks[0].is_cpu:
        return Gathering(read_tables(masks))
    # When a download arrives is a matter of timing, and the two ways round differently.
    may_download = masks and masks[0].is_cuda and not torch.are_deterministic_algorithms_enabled()
    if may_download and (tables := downloaded_tables(masks)):
        return Gathering(tables)
    return Masking(masks)
