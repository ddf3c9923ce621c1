"""Exact search of the items in a store."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from reid_sparse.precision import exact_float32
from reid_sparse.retrieval.absence import least_index_score
from reid_sparse.retrieval.calibration import pair_cosines
from reid_sparse.retrieval.embeddings import TwoPart, unit_parts
from reid_sparse.retrieval.entries import Box, Entry, FileState
from reid_sparse.retrieval.filters import Condition, Filter, meets
from reid_sparse.retrieval.mirror import Mirror
from reid_sparse.retrieval.rows import embeddings_in, label_key
from reid_sparse.retrieval.store import Commit, Store, Transaction

_EXACT_AT_A_TIME = 16384  # items
_NO_SCORE = -9.0
_TYPICAL_SAMPLE = 256  # items
_LEAST_FOR_A_CAMERA = 20  # items; a camera with fewer is judged by the whole index
_OF_ALL = "of all items"
_HIGHEST = "the highest of any camera"
_STALE_SHARE = 0.02  # of the items; when so many have changed, figures of the whole index are measured again


@dataclass(frozen=True)
class Hit:
    path: Path  # for an image in memory, its name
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


@dataclass(frozen=True)
class Found:
    """An item that a search has found, before its file is looked at."""

    entry: Entry
    cosines: tuple[float, float] | None
    probability: float | None
    fits: bool

    def hit(self) -> Hit:
        state, picture = self.entry.read_file()
        identity, attributes = self.cosines or (None, None)
        score = self.cosines[0] * self.cosines[1] if self.cosines else self.probability or 0
        figures = (score, identity, attributes, self.probability, self.fits)
        return Hit(Path(self.entry.name), *figures, file=state, picture=picture, **vars(self.entry.tags))


def _candidates(lows: Tensor, highs: Tensor, among: Tensor, top: int) -> Tensor:
    """Returns the slots that may be among the `top` best, if each one's score lies between its low and its high."""
    scores = lows.masked_fill(~among, _NO_SCORE)
    lowest = scores.max() if top == 1 else scores.topk(min(top, len(scores))).values[-1]
    return (among & (highs >= lowest)).nonzero()[:, 0]


class Snapshot:
    """One state of an index, in which searches are made."""

    def __init__(self, transaction: Transaction, mirror: Mirror, typical_cosines: dict[int | str, float]) -> None:
        self.transaction = transaction
        self.mirror = mirror
        self._typical_cosines = typical_cosines

    def __len__(self) -> int:
        return len(self.mirror)

    def _exact_cosines(self, query: list[Tensor], slots: Tensor) -> Tensor:
        """[slots, 2]. Equal items get equal cosines, wherever they are."""
        pieces = []
        for some in slots.split(_EXACT_AT_A_TIME):
            items = embeddings_in(self.transaction.rows(some.tolist(), self.mirror.row_layout))
            pieces.append(torch.stack([(each * part).sum(1) for each, part in zip(items, query, strict=True)], 1))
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
        self, query: TwoPart, conditions: Sequence[Condition] = (), where: Filter | None = None, top: int = 10
    ) -> tuple[list[Found], float]:
        """Returns the nearest items that fit and pass, and the best cosine of all items."""
        if not len(self):
            return [], -1
        parts = [part[0].float() for part in unit_parts("query", query)]
        bounds = self.mirror.cosine_bounds(*parts)
        passing = (where or Filter()).passes(self.mirror)
        chances = None
        if conditions:
            chances, fits = meets(self.mirror, conditions)
            passing &= fits
        slots, cosines = self._best(parts, bounds, passing, top)
        found = []
        for slot, pair in zip(slots.tolist(), cosines.clamp(max=1).tolist(), strict=True):
            chance = None if chances is None else float(chances[slot])
            found.append(Found(self.transaction.entry(slot), tuple(pair), chance, True))
        if passing.sum() < len(self):
            _, cosines = self._best(parts, bounds, self.mirror.column("live"), 1)
        return found, float(cosines[0].prod())

    def by_attributes(self, conditions: Sequence[Condition], where: Filter | None = None, top: int = 10) -> list[Found]:
        """Returns the likeliest items that pass. Those that fit come first."""
        if not len(self) or not (passing := (where or Filter()).passes(self.mirror)).any():
            return []
        chances, fits = meets(self.mirror, conditions)
        scores = chances + fits
        slots = _candidates(scores, scores, passing, top)
        best = slots[scores[slots].argsort(descending=True, stable=True)[:top]].tolist()
        return [Found(self.transaction.entry(slot), None, float(chances[slot]), bool(fits[slot])) for slot in best]

    def embeddings(self) -> TwoPart:
        """Returns those of all items, as the mirror has them."""
        return self.mirror.embeddings(self.mirror.column("live").nonzero()[:, 0])

    def _median_cosine(self, among: Tensor) -> float:
        items = self.mirror.embeddings(self.mirror.sample(among, _TYPICAL_SAMPLE))
        return float(pair_cosines(items).median()) if len(items) > 1 else 1

    def typical_cosine(self) -> float:
        """Returns the median cosine between two items, which shows how alike the model finds their cameras' people."""
        if _OF_ALL not in self._typical_cosines:
            self._typical_cosines[_OF_ALL] = self._median_cosine(self.mirror.column("live"))
        return self._typical_cosines[_OF_ALL]

    def _typical_cosine_under(self, key: int) -> float:
        if key not in self._typical_cosines:
            among = self.mirror.column("live") & (self.mirror.column("camera") == key)
            is_enough = among.sum() >= _LEAST_FOR_A_CAMERA
            self._typical_cosines[key] = self._median_cosine(among) if is_enough else -1
        return max(self._typical_cosines[key], self.typical_cosine())

    def typical_cosine_on(self, camera: int | str | None) -> float:
        """Returns the same among the items of one camera, or among those that name none, if that is higher."""
        return self._typical_cosine_under(label_key(camera))

    def highest_typical_cosine(self) -> float:
        """Of all cameras."""
        if _HIGHEST not in self._typical_cosines:
            keys, counts = self.mirror.column("camera").unique(return_counts=True)
            on_cameras = map(self._typical_cosine_under, keys[counts >= _LEAST_FOR_A_CAMERA].tolist())
            self._typical_cosines[_HIGHEST] = max(on_cameras, default=self.typical_cosine())
        return self._typical_cosines[_HIGHEST]


def _is_fresh(measured_at: int, commit: Commit) -> bool:
    """Whether a figure of the whole index still stands. It was measured after `measured_at` changes."""
    return 0 <= commit.changes - measured_at <= _STALE_SHARE * commit.items


class Index:
    """A store, with its numbers in memory from the first search on. `layout` is from `row_type`."""

    def __init__(self, store: Store, layout: np.dtype, cohort: TwoPart | None = None) -> None:
        self.store = store
        self.layout = layout
        self.cohort = cohort
        self._mirror = Mirror(layout)
        self._lock = threading.Lock()
        self._typical_cosines: dict[int | str, float] = {}  # by the key of the camera, and under _OF_ALL and _HIGHEST
        self._cosines_measured_at = 0
        self._absence: dict | None = None  # as in the store's settings, for a store that cannot be written to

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
            if reread or not _is_fresh(self._cosines_measured_at, commit):
                self._typical_cosines.clear()
                self._cosines_measured_at = commit.changes
            yield Snapshot(transaction, self._mirror, self._typical_cosines)

    def let_go_of_erased(self) -> None:
        """Brings the numbers in memory up to date, if there are any."""
        if self._mirror.commit is not None:
            with self.snapshot():
                pass

    def absence_score(self) -> float | None:
        """Returns `least_index_score`. It takes a pass over all items, so it is stored, and kept until some change."""
        with self.snapshot() as snapshot:
            commit = snapshot.transaction.last_commit()
            for known in filter(None, (snapshot.transaction.setting("absence"), self._absence)):
                if _is_fresh(known["changes"], commit):
                    return known["score"]
            score = least_index_score(snapshot.mirror, self.cohort) if len(snapshot) else None
        measured = {"changes": commit.changes, "score": score}
        try:
            with self.store.transaction(writing=True) as transaction:
                transaction.set("absence", measured)
        except OSError:
            self._absence = measured
        return score
