"""One state of an index, and the exact search of it."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from reid_sparse.index.entries import IndexEntry
from reid_sparse.index.filters import AttributeCondition, Filter, match_conditions
from reid_sparse.index.hits import ScoredEntry
from reid_sparse.index.store import Commit, Transaction
from reid_sparse.index.vector_cache import VectorCache
from reid_sparse.index.vectors import embeddings_in
from reid_sparse.retrieval import TwoPart, rejection_penalties, unit_parts

_EXACT_BATCH_ITEMS = 16384
_PENALISED_SHORTLIST_FACTOR = 8  # a longer shortlist leaves fewer items that a penalty could let in
_MAX_SAME_FRAME_PAIRS = 20_000
_STALE_SHARE = 0.02  # of the items; when so many have changed, a statistic is measured again


def is_fresh(statistic: dict | None, commit: Commit, stale_share: float = _STALE_SHARE) -> bool:
    """Returns whether a statistic, which was measured after `statistic["changes"]` changes, still stands."""
    return statistic is not None and 0 <= commit.changes - statistic["changes"] <= stale_share * commit.items


def _shortlist(lows: Tensor, highs: Tensor, mask: Tensor, top: int) -> Tensor:
    """Returns the slots that may be among the `top` best, if each one's score lies between its low and its high."""
    scores = lows.masked_fill(~mask, -torch.inf)
    cutoff = scores.max() if top == 1 else scores.topk(min(top, len(scores))).values[-1]
    return (mask & (highs >= cutoff)).nonzero()[:, 0]


class _Scores(NamedTuple):
    slots: Tensor
    cosines: Tensor  # of both parts: [slots, 2]
    penalties: Tensor

    @property
    def totals(self) -> Tensor:
        return self.cosines.prod(1) - self.penalties

    def best(self, top: int) -> "_Scores":
        order = self.totals.argsort(descending=True, stable=True)[:top]
        return _Scores(self.slots[order], self.cosines[order], self.penalties[order])


class Snapshot:
    """Answers questions about all items. `statistics` is kept from one snapshot to the next."""

    def __init__(self, transaction: Transaction, cache: VectorCache, statistics: dict[str, dict]) -> None:
        self._transaction = transaction
        self._cache = cache
        self._statistics = statistics
        self._commit = transaction.last_commit()

    def __len__(self) -> int:
        return len(self._cache)

    def _stored_embeddings(self, slots: Sequence[int]) -> TwoPart:
        return embeddings_in(self._transaction.rows(slots, self._cache.row_layout))

    def _exact_scores(self, query_parts: list[Tensor], slots: Tensor, rejected: TwoPart | None) -> _Scores:
        """Scores some slots. Equal items get equal cosines, wherever they are."""
        cosine_batches = []
        penalty_batches = []
        for batch in slots.split(_EXACT_BATCH_ITEMS):
            items = self._stored_embeddings(batch.tolist())
            parts = zip(items, query_parts, strict=True)
            cosines = torch.stack([(item_part * query_part).sum(1) for item_part, query_part in parts], 1)
            cosine_batches.append(cosines)
            penalty_batches.append(
                rejection_penalties(cosines.prod(1), items, rejected) if rejected else torch.zeros(len(batch))
            )
        return _Scores(slots, torch.cat(cosine_batches), torch.cat(penalty_batches))

    def _best(
        self,
        query_parts: list[Tensor],
        bounds: tuple[Tensor, Tensor],
        mask: Tensor,
        top: int,
        rejected: TwoPart | None = None,
    ) -> _Scores:
        """Returns the exact scores of the best slots, in order."""
        shortlist = _shortlist(*bounds, mask, _PENALISED_SHORTLIST_FACTOR * top if rejected else top)
        best = self._exact_scores(query_parts, shortlist, rejected).best(top)
        if not best.penalties.any():
            return best
        _, highs = bounds
        contenders = (mask & (highs >= best.totals[-1])).nonzero()[:, 0]  # a penalty never raises a score
        if torch.isin(contenders, shortlist).all():
            return best
        return self._exact_scores(query_parts, contenders, rejected).best(top)

    def _slots_of(self, entries: Sequence[IndexEntry]) -> list[int]:
        return [slot for entry in entries for slot in self._transaction.slots_of(entry.key)]

    def _live_except(self, entries: Sequence[IndexEntry]) -> Tensor:
        mask = self._cache.column("live")
        mask[self._slots_of(entries)] = False
        return mask

    def embeddings_of(self, entries: Sequence[IndexEntry]) -> TwoPart:
        """Returns a row for each of the items that is still there."""
        return self._stored_embeddings(self._slots_of(entries))

    def by_embedding(
        self,
        query: TwoPart,
        conditions: Sequence[AttributeCondition] = (),
        where: Filter | None = None,
        top: int = 10,
        exclude: Sequence[IndexEntry] = (),
        rejected: TwoPart | None = None,
    ) -> tuple[list[ScoredEntry], float]:
        """Returns the nearest items that fit the conditions and pass the filter, and the best cosine of all items.

        The items in `exclude` count for neither. Items that look like the `rejected` embeddings are ranked lower.
        """
        searched = self._live_except(exclude)
        if not searched.any():
            return [], -1
        parts = [part[0].float() for part in unit_parts("query", query)]
        bounds = self._cache.cosine_bounds(*parts)
        passing = searched & (where or Filter()).passes(self._cache)
        probabilities = None
        if conditions:
            probabilities, fits = match_conditions(self._cache, conditions)
            passing &= fits
        best = self._best(parts, bounds, passing, top, rejected)
        results = []
        scores = zip(best.slots.tolist(), best.cosines.clamp(max=1).tolist(), best.penalties.tolist(), strict=True)
        for slot, cosines, penalty in scores:
            probability = None if probabilities is None else float(probabilities[slot])
            results.append(ScoredEntry(self._transaction.entry(slot), tuple(cosines), probability, penalty=penalty))
        if rejected or passing.sum() < searched.sum():
            best = self._best(parts, bounds, searched, top=1)
        return results, float(best.totals[0])

    def by_attributes(
        self,
        conditions: Sequence[AttributeCondition],
        where: Filter | None = None,
        top: int = 10,
        exclude: Sequence[IndexEntry] = (),
    ) -> list[ScoredEntry]:
        """Returns the items that pass the filter and are likeliest to meet the conditions. Those that fit lead."""
        passing = self._live_except(exclude) & (where or Filter()).passes(self._cache)
        if not passing.any():
            return []
        probabilities, fits = match_conditions(self._cache, conditions)
        scores = torch.where(fits, probabilities + 1, probabilities)  # so each item that fits beats all others
        slots = _shortlist(scores, scores, passing, top)
        order = scores[slots].argsort(descending=True, stable=True)[:top]
        return [
            ScoredEntry(self._transaction.entry(slot), probability=float(probabilities[slot]), fits=bool(fits[slot]))
            for slot in slots[order].tolist()
        ]

    def embeddings(self) -> TwoPart:
        """Returns the embeddings of all items, at the cache's precision."""
        return self._cache.embeddings(self._cache.column("live").nonzero()[:, 0])

    def camera_sizes(self) -> dict[int, int]:
        """Returns the number of items under each camera's `label_key`."""
        keys, counts = self._cache.column("camera")[self._cache.column("live")].unique(return_counts=True)
        return dict(zip(keys.tolist(), counts.tolist(), strict=True))

    def sample(self, count: int, cameras: Collection[int] | None = None) -> tuple[TwoPart, Tensor]:
        """Returns the embeddings and the cameras' keys of a seeded choice of items: of all, or of these cameras."""
        mask = self._cache.column("live")
        keys = self._cache.column("camera")
        if cameras is not None:
            mask &= torch.isin(keys, torch.tensor(list(cameras), dtype=torch.long))
        slots = self._cache.sample(mask, count)
        return self._cache.embeddings(slots), keys[slots]

    def best_on_other_cameras(self, queries: TwoPart, cameras: Tensor) -> Tensor:
        """Returns each query's best cosine with an item that names another camera than the query's key."""
        cosines, _ = self._cache.nearest(queries, other_cameras_than=cameras)
        return cosines

    def nearest_paths(self, queries: TwoPart) -> list[Path]:
        """Returns the path of each query's nearest item."""
        _, slots = self._cache.nearest(queries)
        return [self._transaction.entry(slot).path for slot in slots.tolist()]

    def has_sightings(self) -> bool:
        return self._transaction.has_sightings()

    def same_frame_pairs(self) -> tuple[Tensor, Tensor]:
        """Returns the cosine and the camera's key of pairs of sightings that share a frame, or of a sample of them."""
        pairs = torch.tensor(self._transaction.slots_seen_together(), dtype=torch.long).view(-1, 2)
        pairs = pairs[self._cache.sample(torch.ones(len(pairs)), _MAX_SAME_FRAME_PAIRS)]
        slots, positions = pairs.unique(return_inverse=True)
        first, second = positions.T
        identity, attributes = ((part[first].float() * part[second]).sum(1) for part in self._cache.embeddings(slots))
        return identity * attributes, self._cache.column("camera")[pairs[:, 0]]

    def statistic(self, name: str, measure: Callable[["Snapshot"], Any]) -> Any:
        """Returns what `measure` gives, which JSON must be able to hold. It is kept until 2% of the items change."""
        commit = self._commit
        if not is_fresh(self._statistics.get(name), commit):
            stored = self._transaction.setting(f"statistic {name}")
            is_stored = is_fresh(stored, commit)
            self._statistics[name] = stored if is_stored else self.measured(measure)
        return self._statistics[name]["value"]

    def measured(self, measure: Callable[["Snapshot"], Any]) -> dict:
        """Returns a statistic as it is stored."""
        return {"changes": self._commit.changes, "value": measure(self)}
