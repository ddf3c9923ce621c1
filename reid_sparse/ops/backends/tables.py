"""Tables of the live slices, whose lengths the host knows."""

from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from reid_sparse.ops.jobs import Tensors
from reid_sparse.ops.writes import stamp

_MULTIPLE = 8  # tensor cores are fastest on sizes that are multiples of this


@dataclass(frozen=True)
class Table:
    """One mode. `slices` holds the live ones, and then a few dead ones that bring it to a round length."""

    slices: Tensor
    live: int
    size: int


def _read_table(mask: Tensor) -> Table:
    live = int(mask.count_nonzero())
    length = max(live + -live % _MULTIPLE, 1)
    return Table(mask.argsort(descending=True, stable=True)[:length], live, len(mask))


def read_tables(masks: Tensors) -> list[Table]:
    """Makes the tables of masks that are on the CPU."""
    return [_read_table(mask) for mask in masks]


def _identify(masks: Tensors) -> list[tuple]:
    return [(stamp(mask), mask.storage_offset(), len(mask)) for mask in masks]


class _Download:
    """A copy of some masks on its way to the host. It holds no memory of the GPU, where a CUDA graph may own it all."""

    def __init__(self, masks: Tensors) -> None:
        self.identity = _identify(masks)
        self._sizes = [len(mask) for mask in masks]
        self._joined = torch.cat(list(masks)).to("cpu", non_blocking=True)
        self.arrival = torch.cuda.Event()
        self.arrival.record()

    @cached_property
    def _tables(self) -> list[Table]:
        return read_tables(self._joined.split(self._sizes))

    @cached_property
    def _all_slices(self) -> Tensor:
        return torch.cat([table.slices for table in self._tables]).pin_memory()

    def upload(self, masks: Tensors) -> list[Table]:
        device = masks[0].device
        unchanged = (torch.cat(list(masks)) == self._joined.to(device, non_blocking=True)).all()
        # The one write that the host cannot see.
        torch._assert_async(unchanged, "a CUDA graph wrote to the masks; after a replay, touch them with mask.mul_(1)")
        lengths = [len(table.slices) for table in self._tables]
        uploaded = self._all_slices.to(device, non_blocking=True).split(lengths)
        return [replace(table, slices=slices) for table, slices in zip(self._tables, uploaded, strict=True)]


_downloads: WeakKeyDictionary[UntypedStorage, _Download] = WeakKeyDictionary()  # by the first mask's storage


def downloaded_tables(masks: Tensors) -> list[Table] | None:
    """The tables of masks on a GPU. It never waits: after a write to a mask it returns None for a call or a few."""
    storage = masks[0].untyped_storage()
    download = _downloads.get(storage)
    if download is None or download.identity != _identify(masks):
        _downloads[storage] = _Download(masks)
        return None
    return download.upload(masks) if download.arrival.query() else None
