"""The ROC curve of telling pairs of one person from pairs of two."""

import math
from dataclasses import dataclass

import numpy as np

from reid_sparse.retrieval.embeddings import Embeddings
from reid_sparse.retrieval.protocol import Labels, Protocol

_BINS_PER_UNIT = 1 << 15  # thresholds for each unit of cosine
_MIN_FALSE_ACCEPTS = 3  # with fewer expected, a sample is likely to show none at a far higher rate too


@dataclass(frozen=True, eq=False)
class Roc:
    """The shares of pairs at or above each threshold. Thresholds fall, so both rates rise from 0 to 1."""

    thresholds: np.ndarray
    fpr: np.ndarray
    tpr: np.ndarray
    false_pairs: int

    def can_show(self, fpr: float) -> bool:
        """Whether there are enough false pairs to measure this rate."""
        return fpr * self.false_pairs >= _MIN_FALSE_ACCEPTS

    def tpr_at(self, fpr: float) -> float:
        """Returns the true-positive rate at a false-positive rate, or NaN unless `can_show(fpr)`.

        It is that of the lowest threshold that lets no more than this share of false pairs through.
        """
        if not 0 <= fpr <= 1:
            raise ValueError(f"fpr must be from 0 to 1; got {fpr}")
        if not self.can_show(fpr):
            return math.nan
        last_allowed = self.fpr.searchsorted(fpr, side="right") - 1
        return float(self.tpr[last_allowed])


def _counts_at_or_above(histogram: np.ndarray) -> np.ndarray:
    """Returns the number of pairs at or above each threshold, from infinity down."""
    return np.r_[0, histogram[::-1].cumsum()]


def roc(
    query: Embeddings,
    gallery: Embeddings,
    query_ids: Labels,
    gallery_ids: Labels,
    query_cameras: Labels | None = None,
    gallery_cameras: Labels | None = None,
) -> Roc:
    """Returns the ROC curve over all the pairs that `evaluate` ranks, whose arguments it takes.

    The pairs are counted in bins of cosine, so memory does not grow with their number.
    """
    protocol = Protocol(query, gallery, query_ids, gallery_ids, query_cameras, gallery_cameras)
    all_pairs, true_pairs = np.zeros((2, 2 * _BINS_PER_UNIT + 2), np.int64)
    for _, scores, matches in protocol.rows():
        bins = (np.floor(scores.clip(-1, 1) * _BINS_PER_UNIT) + (_BINS_PER_UNIT + 1)).astype(np.intp)  # from 1
        bins[scores == -np.inf] = 0  # bin 0 takes the items without a rank, and is dropped below
        np.add.at(all_pairs, bins, 1)
        np.add.at(true_pairs, bins[matches], 1)
    false_counts = _counts_at_or_above(all_pairs[1:] - true_pairs[1:])
    true_counts = _counts_at_or_above(true_pairs[1:])
    false_pairs = int(false_counts[-1])
    return Roc(
        thresholds=np.r_[np.inf, np.arange(_BINS_PER_UNIT, -_BINS_PER_UNIT - 1, -1) / _BINS_PER_UNIT],
        fpr=false_counts / max(false_pairs, 1),
        tpr=true_counts / true_counts[-1],
        false_pairs=false_pairs,
    )
