"""Exact search of the items in a store."""

import math
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reid_sparse.index.entries import Box, Entry, FileState
from reid_sparse.index.filters import Condition, Filter, meets
from reid_sparse.index.sightings import Sighting
from reid_sparse.index.store import Commit, SightingRow, Store, Transaction
from reid_sparse.index.vector_cache import Mirror
from reid_sparse.index.vectors import embeddings_in
from reid_sparse.precision import exact_float32
from reid_sparse.retrieval.embeddings import TwoPart, unit_parts

_EXACT_AT_A_TIME = 16384  # items
_STALE_SHARE = 0.02  # of the items; when so many have changed, figures of the whole index are measured again


@dataclass(frozen=True)
class Hit:
    """An item that a search lists, with its scores and tags."""

    path: Path  # for an image in memory, its name; for a sighting, its video
    score: float  # the cosine; in a search by attributes alone, their probability
    identity: float | None  # the two cosines whose product is the score
    attributes: float | None
    probability: float | None  # that the item has all the asked attributes
    fits: bool  # whether each asked value is the likeliest of its attribute
    file: FileState  # "changed" and "gone": the file no longer holds the picture that was embedded
    camera: int | str | None
    time: float | None
    track: int | str | None
    box: Box | None
    picture: bytes = field(repr=False)  # the one that was embedded, as an image file; empty if it is changed or gone
    sighting: Sighting | None = None  # then `time` is its first, and `box` and `picture` are of its best still

    @property
    def last_time(self) -> float | None:
        """When a sighting ends. For a crop it is `time`."""
        return self.time + self.sighting.duration if self.sighting and self.time is not None else self.time


@dataclass(frozen=True)
class Found:
    """An item that a search has found, before its file is looked at."""

    entry: Entry
    cosines: tuple[float, float] | None
    probability: float | None
    fits: bool

    def hit(self) -> Hit:
        """Reads the item's file, and returns all that is known of the item."""
        state, picture = self.entry.read_file()
        identity, attributes = self.cosines or (None, None)
        score = math.prod(self.cosines) if self.cosines else (self.probability or 0)
        return Hit(
            path=self.entry.path,
            score=score,
            identity=identity,
            attributes=attributes,
            probability=self.probability,
            fits=self.fits,
            file=state,
            picture=picture,
            sighting=self.entry.sighting,
            **vars(self.entry.tags),
        )


def _pairs_of_slots(sightings: Sequence[SightingRow]) -> Tensor:
    slots = {(one.video, one.track): one.slot for one in sightings}
    pairs = []
    for one in sightings:
        others = (slots.get((one.video, track)) for track in one.seen_with if track > one.track)
        pairs += [(one.slot, other) for other in others if other is not None]
    return torch.tensor(pairs, dtype=torch.long).view(-1, 2)


def _cosines(pairs: Tensor, mirror: Mirror) -> Tensor:
    slots, places = pairs.unique(return_inverse=True)
    first, second = places.T
    identity, attributes = ((part[first].float() * part[second]).sum(1) for part in mirror.embeddings(slots))
    return identity * attributes


def _candidates(lows: Tensor, highs: Tensor, among: Tensor, top: int) -> Tensor:
    """Returns the slots that may be among the `top` best, if each one's score lies between its low and its high."""
    scores = lows.masked_fill(~among, -torch.inf)
    lowest = scores.max() if top == 1 else scores.topk(min(top, len(scores))).values[-1]
    return (among & (highs >= lowest)).nonzero()[:, 0]


class Snapshot:
    """One state of an index, in which searches are made."""

    def __init__(self, transaction: Transaction, mirror: Mirror, statistics: dict[str, Any]) -> None:
        self.transaction = transaction
        self.mirror = mirror
        self._statistics = statistics

    def __len__(self) -> int:
        return len(self.mirror)

    def _exact_cosines(self, query: list[Tensor], slots: Tensor) -> Tensor:
        """Returns the cosines of both parts: [slots, 2]. Equal items get equal cosines, wherever they are."""
        pieces = []
        for some in slots.split(_EXACT_AT_A_TIME):
            items = embeddings_in(self.transaction.rows(some.tolist(), self.mirror.row_layout))
            cosines = [(item_part * query_part).sum(1) for item_part, query_part in zip(items, query, strict=True)]
            pieces.append(torch.stack(cosines, 1))
        return torch.cat(pieces)

    def _best(
        self, query: list[Tensor], bounds: tuple[Tensor, Tensor], among: Tensor, top: int
    ) -> tuple[Tensor, Tensor]:
        """Returns the best slots in order, and their two exact cosines."""
        slots = _candidates(*bounds, among, top)
        cosines = self._exact_cosines(query, slots)
        order = cosines.prod(1).argsort(descending=True, stable=True)[:top]
        return slots[order], cosines[order]

    def by_embedding(
        self,
        query: TwoPart,
        conditions: Sequence[Condition] = (),
        where: Filter | None = None,
        top: int = 10,
        other_than: str | None = None,
    ) -> tuple[list[Found], float]:
        """Returns the nearest items that fit the conditions and pass the filter, and the best cosine of all items.

        The item whose name is `other_than` counts for neither.
        """
        left_out = list(self.transaction.named(other_than)) if other_than else []
        if len(self) == len(left_out):
            return [], -1
        searched = self.mirror.column("live")
        searched[left_out] = False
        parts = [part[0].float() for part in unit_parts("query", query)]
        bounds = self.mirror.cosine_bounds(*parts)
        passing = searched & (where or Filter()).passes(self.mirror, self.transaction)
        chances = None
        if conditions:
            chances, fits = meets(self.mirror, conditions)
            passing &= fits
        slots, cosines = self._best(parts, bounds, passing, top)
        found = []
        for slot, pair in zip(slots.tolist(), cosines.clamp(max=1).tolist(), strict=True):
            chance = None if chances is None else float(chances[slot])
            found.append(Found(self.transaction.entry(slot), tuple(pair), chance, fits=True))
        if passing.sum() < searched.sum():
            _, cosines = self._best(parts, bounds, searched, top=1)
        return found, float(cosines[0].prod())

    def by_attributes(self, conditions: Sequence[Condition], where: Filter | None = None, top: int = 10) -> list[Found]:
        """Returns the items that pass the filter and are likeliest to meet the conditions. Those that fit lead."""
        if not len(self):
            return []
        passing = (where or Filter()).passes(self.mirror, self.transaction)
        if not passing.any():
            return []
        chances, fits = meets(self.mirror, conditions)
        scores = chances + fits  # a chance is at most 1, so fitting counts for more
        slots = _candidates(scores, scores, passing, top)
        order = scores[slots].argsort(descending=True, stable=True)[:top]
        return [
            Found(self.transaction.entry(slot), cosines=None, probability=float(chances[slot]), fits=bool(fits[slot]))
            for slot in slots[order].tolist()
        ]

    def embeddings(self) -> TwoPart:
        """Returns the embeddings of all items, at the mirror's precision."""
        return self.mirror.embeddings(self.mirror.column("live").nonzero()[:, 0])

    def camera_sizes(self) -> dict[int, int]:
        """Returns the number of items under each camera's `label_key`."""
        keys, counts = self.mirror.column("camera")[self.mirror.column("live")].unique(return_counts=True)
        return dict(zip(keys.tolist(), counts.tolist(), strict=True))

    def sample(self, count: int, cameras: Collection[int] | None = None) -> tuple[TwoPart, Tensor]:
        """Returns the embeddings and the cameras' keys of a seeded choice of items: of all, or of these cameras."""
        among = self.mirror.column("live")
        keys = self.mirror.column("camera")
        if cameras is not None:
            among &= torch.isin(keys, torch.tensor(list(cameras), dtype=torch.long))
        slots = self.mirror.sample(among, count)
        return self.mirror.embeddings(slots), keys[slots]

    def best_on_other_cameras(self, queries: TwoPart, cameras: Tensor) -> Tensor:
        """Returns each query's best cosine with an item that names another camera than the query's key."""
        cosines, _ = self.mirror.nearest(queries, other_cameras_than=cameras)
        return cosines

    def nearest_paths(self, queries: TwoPart) -> list[Path]:
        """Returns the path of each query's nearest item."""
        _, slots = self.mirror.nearest(queries)
        return [self.transaction.entry(slot).path for slot in slots.tolist()]

    def has_sightings(self) -> bool:
        return self.transaction.has_sightings()

    def same_frame_pairs(self) -> tuple[Tensor, Tensor]:
        """Returns the cosine and the camera's key of pairs of sightings that share a frame, or of a sample of them."""
        pairs = _pairs_of_slots(self.transaction.sightings())
        if not len(pairs):
            return torch.zeros(0), torch.zeros(0, dtype=torch.long)
        return _cosines(pairs, self.mirror), self.mirror.column("camera")[pairs[:, 0]]

    def statistic(self, name: str, measure: Callable[["Snapshot"], Any]) -> Any:
        """Returns what `measure` gives, which JSON must be able to hold. It is kept until 2% of the items change."""
        known = self._statistics
        if name not in known:
            stored = self.transaction.setting(f"statistic {name}")
            is_fresh = stored and _is_fresh(stored["changes"], self.transaction.last_commit())
            known[name] = stored["value"] if is_fresh else measure(self)
        return known[name]


def _is_fresh(measured_at: int, commit: Commit) -> bool:
    """Whether a figure of the whole index still stands. It was measured after `measured_at` changes."""
    return 0 <= commit.changes - measured_at <= _STALE_SHARE * commit.items


class Index:
    """A store, with its numbers in memory from the first search on. `layout` is from `row_type`."""

    def __init__(self, store: Store, layout: np.dtype) -> None:
        self.store = store
        self.layout = layout
        self._mirror = Mirror(layout)
        self._lock = threading.Lock()
        self._statistics: dict[str, Any] = {}
        self._measured_at = 0

    def __len__(self) -> int:
        self.let_go_of_erased()
        with self.store.transaction() as transaction:
            return transaction.last_commit().items

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        """Yields the index as it is now, whoever has changed it. Writers wait until the block ends."""
        with self._lock, self.store.transaction() as transaction, exact_float32(torch.device("cpu")):
            reread = self._mirror.follow(transaction)
            commit = transaction.last_commit()
            if reread or not _is_fresh(self._measured_at, commit):
                self._statistics = {}
                self._measured_at = commit.changes
            yield Snapshot(transaction, self._mirror, self._statistics)

    def let_go_of_erased(self) -> None:
        """Brings the numbers in memory up to date, if there are any, so that those of erased items are overwritten."""
        if self._mirror.commit is not None:
            with self.snapshot():
                pass

    def keep_statistic(self, name: str, measure: Callable[[Snapshot], Any]) -> None:
        """Stores a `Snapshot.statistic`, so that other processes need not measure it."""
        with self.snapshot() as snapshot:
            commit = snapshot.transaction.last_commit()
            stored = snapshot.transaction.setting(f"statistic {name}")
            if stored and _is_fresh(stored["changes"], commit):
                return  # to store it again as of now would keep it fresh for ever
            value = self._statistics[name] = measure(snapshot)
        with self.store.transaction(writing=True) as transaction:
            transaction.set(f"statistic {name}", {"changes": commit.changes, "value": value})
