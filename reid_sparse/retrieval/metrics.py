"""CMC, mAP and mINP under the Market-1501 protocol."""

from dataclasses import dataclass, field

import numpy as np

from reid_sparse.retrieval.embeddings import Embeddings
from reid_sparse.retrieval.protocol import Labels, Protocol


@dataclass(frozen=True)
class Scores:
    """Fractions, averaged over the queries that have a possible match."""

    rank1: float
    mAP: float  # step-wise
    mAP_trapezoid: float  # as Market-1501's own MATLAB code has it
    mINP: float
    skipped_queries: int  # those with no possible match
    average_precision: np.ndarray = field(repr=False, compare=False)  # of each query; NaN where skipped
    first_match: np.ndarray = field(repr=False, compare=False)  # its rank, from 1; NaN where skipped

    def rank(self, k: int) -> float:
        """Returns the share of queries with a match among their first k results."""
        return float(np.mean(self.first_match[~np.isnan(self.first_match)] <= k))

    def cmc(self, length: int = 20) -> list[float]:
        """Returns `rank(k)` for each k from 1 to `length`, which may be more than the gallery holds."""
        return [self.rank(k) for k in range(1, length + 1)]


def _match_ranks(scores: np.ndarray, matches: list[int]) -> np.ndarray:
    """Returns the ranks of the matches, from 1, in rising order. Of equal scores, the earlier item ranks first."""
    match_scores = scores[matches]
    sorted_scores = np.sort(scores[scores >= match_scores.min()])
    below = sorted_scores.searchsorted(match_scores, side="left")
    not_above = sorted_scores.searchsorted(match_scores, side="right")
    ranks = len(sorted_scores) - not_above + 1
    for tied in np.flatnonzero(not_above - below > 1):
        ranks[tied] += np.count_nonzero(scores[: matches[tied]] == match_scores[tied])
    return np.sort(ranks)


def evaluate(
    query: Embeddings,
    gallery: Embeddings,
    query_ids: Labels,
    gallery_ids: Labels,
    query_cameras: Labels | None = None,
    gallery_cameras: Labels | None = None,
    rerank: bool = False,
) -> Scores:
    """Ranks the gallery for each query by cosine, or by k-reciprocal re-ranking, and scores the rankings.

    `query` and `gallery` are [n, d] tensors or two-part embeddings; the cosines are taken on the gallery's device.
    A gallery item takes no rank if its identity is -1 (junk), or if both its identity and its camera are the query's.
    """
    protocol = Protocol(query, gallery, query_ids, gallery_ids, query_cameras, gallery_cameras)
    first_match, stepwise, trapezoid, last_precision = np.full((4, protocol.query_count), np.nan)
    for row, scores, matches in protocol.rows(rerank=rerank):
        ranks = _match_ranks(scores, matches)
        match_counts = np.arange(1, len(matches) + 1)
        precisions = match_counts / ranks
        precisions_before = np.where(ranks > 1, (match_counts - 1) / np.maximum(ranks - 1, 1), 1)  # one rank earlier
        first_match[row] = ranks[0]
        stepwise[row] = precisions.mean()
        trapezoid[row] = (stepwise[row] + precisions_before.mean()) / 2
        last_precision[row] = precisions[-1]

    is_scored = ~np.isnan(first_match)
    return Scores(
        rank1=float(np.mean(first_match[is_scored] == 1)),
        mAP=float(stepwise[is_scored].mean()),
        mAP_trapezoid=float(trapezoid[is_scored].mean()),
        mINP=float(last_precision[is_scored].mean()),
        skipped_queries=int((~is_scored).sum()),
        average_precision=stepwise,
        first_match=first_match,
    )
