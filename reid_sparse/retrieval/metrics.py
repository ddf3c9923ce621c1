"""Rank-k, mAP and mINP under the Market-1501 protocol."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from reid_sparse.retrieval.embeddings import Embeddings, comparable_parts, cosines

Labels = Sequence[int] | Sequence[str] | Sequence[int | None] | np.ndarray | Tensor

_JUNK = (-1, "-1")
_BLOCK_ENTRIES = 1 << 22  # similarities held at a time


@dataclass(frozen=True)
class Scores:
    """Fractions, averaged over the queries that have a possible match."""

    rank1: float
    mAP: float
    mINP: float
    skipped_queries: int  # those with no possible match
    average_precision: np.ndarray = field(repr=False, compare=False)  # of each query; NaN where skipped
    first_match: np.ndarray = field(repr=False, compare=False)  # its rank, from 1; NaN where skipped

    def rank(self, k: int) -> float:
        """The share of queries with a match among their first k results."""
        return float(np.mean(self.first_match[~np.isnan(self.first_match)] <= k))


def _as_list(name: str, labels: Labels | None, count: int) -> list:
    if labels is None:
        return [None] * count
    if len(labels) != count:
        raise ValueError(f"{name} has {len(labels)} entries for {count} embeddings")
    if isinstance(labels, Tensor | np.ndarray):
        if labels.ndim != 1:
            raise ValueError(f"{name} must have one dimension; got shape {list(labels.shape)}")
        return labels.tolist()
    return [label.item() if isinstance(label, Tensor) else label for label in labels]  # tensors hash by address


def _match_ranks(scores: np.ndarray, matches: list[int]) -> np.ndarray:
    """The ranks of the matches, from 1, in rising order. Of equal scores, the earlier gallery item ranks first."""
    own = scores[matches]
    rivals = np.sort(scores[scores >= own.min()])
    below, not_above = rivals.searchsorted(own, "left"), rivals.searchsorted(own, "right")
    ranks = len(rivals) - not_above + 1
    for n in np.flatnonzero(not_above - below > 1):
        ranks[n] += np.count_nonzero(scores[: matches[n]] == own[n])
    return np.sort(ranks)


def evaluate(
    query: Embeddings,
    gallery: Embeddings,
    query_ids: Labels,
    gallery_ids: Labels,
    query_cameras: Labels | None = None,
    gallery_cameras: Labels | None = None,
) -> Scores:
    """Ranks the gallery for each query by cosine, and scores the rankings. AP is step-wise.

    `query` and `gallery` are [n, d] tensors or two-part embeddings. A gallery item takes no rank if its identity is
    -1 (junk), or if both its identity and its camera are the query's.
    """
    if (query_cameras is None) != (gallery_cameras is None):
        raise ValueError("give both query_cameras and gallery_cameras, or neither")
    queries, items = comparable_parts(query, gallery)
    count, size = len(queries[0]), len(items[0])
    identities, cameras = _as_list("query_ids", query_ids, count), _as_list("query_cameras", query_cameras, count)
    item_cameras = _as_list("gallery_cameras", gallery_cameras, size)
    members = defaultdict(list)
    for item, identity in enumerate(_as_list("gallery_ids", gallery_ids, size)):
        members[identity].append(item)
    junk = np.array([item for identity in _JUNK for item in members.pop(identity, [])], int)

    first, precision, penalty = np.full((3, count), np.nan)
    block = max(1, _BLOCK_ENTRIES // max(size, 1))
    for start in range(0, count, block):
        rows = cosines([part[start : start + block] for part in queries], items).cpu().numpy()
        rows[:, junk] = -np.inf
        for n, scores in enumerate(rows, start):
            same = members.get(identities[n], [])
            matches = [item for item in same if cameras[n] is None or item_cameras[item] != cameras[n]]
            if not matches:
                continue
            scores[list(set(same) - set(matches))] = -np.inf
            ranks = _match_ranks(scores, matches)
            precisions = np.arange(1, len(ranks) + 1) / ranks
            first[n], precision[n], penalty[n] = ranks[0], precisions.mean(), precisions[-1]

    scored = ~np.isnan(first)
    if not scored.any():
        raise ValueError("no query has a possible match: a gallery item of its identity from another camera")
    return Scores(
        rank1=float(np.mean(first[scored] == 1)),
        mAP=float(precision[scored].mean()),
        mINP=float(penalty[scored].mean()),
        skipped_queries=int((~scored).sum()),
        average_precision=precision,
        first_match=first,
    )
