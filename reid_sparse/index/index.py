"""An open index: its file, and the cache of its vectors in memory."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from reid_sparse.index.entries import IndexEntry
from reid_sparse.index.filters import Filter
from reid_sparse.index.recordings import Gap, Label
from reid_sparse.index.snapshot import Snapshot, is_fresh
from reid_sparse.index.store import Store, Transaction
from reid_sparse.index.vector_cache import VectorCache
from reid_sparse.index.videos import Videos
from reid_sparse.precision import exact_float32
from reid_sparse.times import LAST_DATE

_PAGE_ITEMS = 1024
_RENEWAL_SHARE = 0.01  # of the items; a writer renews a statistic before a search would find it stale


def _slots_by_time(cache: VectorCache, where: Filter) -> torch.Tensor:
    slots = where.passes(cache).nonzero()[:, 0]
    return slots[cache.column("time")[slots].argsort(stable=True)]


class Index:
    """Opens the file at `path`. Its vectors are read into memory by the first search.

    A search needs `attribute_width`, which is that of the model's v. Nothing else needs to know the model.
    """

    def __init__(self, path: Path, attribute_width: int = 0) -> None:
        self.store = Store(path, after_change=self.refresh_cache)
        self.videos = Videos(self.store)
        self.attribute_width = attribute_width
        self._cache: VectorCache | None = None
        self._lock = threading.Lock()
        self._statistics: dict[str, dict] = {}

    @classmethod
    def create(cls, path: Path, model: str, attribute_width: int = 0) -> "Index":
        """Makes an empty index for the model that has this hash. The caller holds the folder's lock."""
        Store.create(path, model)
        return cls(path, attribute_width)

    def __len__(self) -> int:
        self.refresh_cache()
        with self.store.transaction() as transaction:
            return transaction.last_commit().items

    @property
    def layout(self) -> np.dtype:
        with self.store.transaction() as transaction:
            return transaction.layout(self.attribute_width)

    @contextmanager
    def _read_transaction(self) -> Iterator[tuple[Transaction, VectorCache]]:
        """Yields a transaction, and the vector cache as of that transaction, to one thread at a time."""
        with self._lock, self.store.transaction() as transaction:
            yield transaction, self._synced_cache(transaction)

    def _synced_cache(self, transaction: Transaction) -> VectorCache:
        layout = transaction.layout(self.attribute_width)
        if self._cache is None or self._cache.row_layout != layout:
            self._cache = VectorCache(layout)
        if self._cache.sync(transaction):
            self._statistics.clear()
        return self._cache

    def refresh_cache(self) -> None:
        """Updates the vector cache, if it is loaded, so that the vectors of erased items are overwritten."""
        if self._cache is not None:
            with self._lock, self.store.transaction() as transaction:
                self._synced_cache(transaction)

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        """Yields the index as it is now, whoever has changed it. Writers wait until the block ends."""
        with self._lock, self.store.transaction() as transaction, exact_float32(torch.device("cpu")):
            yield Snapshot(transaction, self._synced_cache(transaction), self._statistics)

    def save_statistic(self, name: str, measure: Callable[[Snapshot], Any]) -> None:
        """Stores a `Snapshot.statistic`, so that other processes need not measure it."""
        with self.store.transaction() as transaction:
            if is_fresh(transaction.setting(f"statistic {name}"), transaction.last_commit(), _RENEWAL_SHARE):
                return
        with self.snapshot() as snapshot:
            statistic = snapshot.measured(measure)
        with self.store.transaction(writing=True) as transaction:
            transaction.put_setting(f"statistic {name}", statistic)

    def entries_by_time(self, where: Filter) -> Iterator[IndexEntry]:
        """Yields the items that pass the filter, in the order of time. Those without a time come last."""
        with self._read_transaction() as (_, cache):
            slots = _slots_by_time(cache, where)
        for page in slots.split(_PAGE_ITEMS):
            with self._read_transaction() as (transaction, cache):
                still_passing = page[where.passes(cache)[page]]
                entries = [transaction.entry(slot) for slot in still_passing.tolist()]
            yield from entries

    def page_by_time(self, where: Filter, number: int, size: int) -> tuple[list[IndexEntry], int]:
        """Returns one page of `entries_by_time`, counted from 1, or else the last; and how many items all have."""
        with self._read_transaction() as (transaction, cache):
            slots = _slots_by_time(cache, where)
            start = size * min(number - 1, max(0, len(slots) - 1) // size)
            return [transaction.entry(slot) for slot in slots[start : start + size].tolist()], len(slots)

    def item_times(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the camera's `label_key`, the first time and the last time of each item that has a time."""
        with self._read_transaction() as (_, cache):
            has_time = cache.column("live") & cache.column("time").isfinite()
            cameras, first, last = (cache.column(name)[has_time].numpy() for name in ("camera", "time", "last_time"))
        return cameras, first, last

    def date_range(self) -> tuple[float, float] | None:
        """Returns the first and the last time of the items that have a date, if any has."""
        with self._read_transaction() as (_, cache):
            is_dated = Filter(before=LAST_DATE - 1).passes(cache)
            if not is_dated.any():
                return None
            return float(cache.column("time")[is_dated].min()), float(cache.column("last_time")[is_dated].max())

    def camera_counts(self) -> dict[Label | None, int]:
        """Returns the number of items of each camera, under one of its spellings."""
        with self._read_transaction() as (transaction, cache):
            slots = cache.column("live").nonzero()[:, 0]
            camera_keys = cache.column("camera")[slots].numpy()
            _, first_positions, counts = np.unique(camera_keys, return_index=True, return_counts=True)
            cameras = [transaction.entry(slot).tags.camera for slot in slots[first_positions].tolist()]
        return dict(zip(cameras, counts.tolist(), strict=True))

    def gaps(self, limit: int = -1) -> list[Gap]:
        """Returns the files and folders that are not wholly covered: all, or at least `limit` if there are so many."""
        with self.store.transaction() as transaction:
            return transaction.gaps(limit)

    def set_gaps(self, reasons: Mapping[Path, str | None]) -> None:
        """Records why each path is not covered. None says that it is."""
        if not reasons:
            return
        with self.store.transaction(writing=True) as transaction:
            for path, reason in reasons.items():
                if reason:
                    transaction.put_gap(Gap(path, reason))
                else:
                    transaction.remove_gap(path)
