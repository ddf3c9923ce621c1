"""The ROC curve of telling pairs of one person from pairs of two."""

import math
from dataclasses import dataclass

import numpy as np

from reid_sparse.retrieval.embeddings import Embeddings
from reid_sparse.retrieval.protocol import Labels, Protocol

_STEPS = 1 << 15  # thresholds for each unit of cosine
_LEAST_FALSE_ACCEPTS = 3  # with fewer expected, a sample is likely to show none at a far higher rate too


@dataclass(frozen=True, eq=False)
class Roc:
    """The shares of pairs at or above each threshold. Thresholds fall, so both rates rise from 0 to 1."""

    thresholds: np.ndarray
    fpr: np.ndarray
    tpr: np.ndarray
    false_pairs: int

    def can_show(self, fpr: float) -> bool:
        """Whether there are enough false pairs to measure this rate."""
        return fpr * self.false_pairs >= _LEAST_FALSE_ACCEPTS

    def tpr_at(self, fpr: float) -> float:
        """At the lowest threshold that lets no more than this share of false pairs through. NaN unless `can_show`."""
        if not 0 <= fpr <= 1:
            raise ValueError(f"fpr must be from 0 to 1; got {fpr}")
        return float(self.tpr[self.fpr.searchsorted(fpr, "right") - 1]) if self.can_show(fpr) else math.nan


def roc(
    query: Embeddings,
    gallery: Embeddings,
    query_ids: Labels,
    gallery_ids: Labels,
    query_cameras: Labels | None = None,
    gallery_cameras: Labels | None = None,
) -> Roc:
    """Over all the pairs that `evaluate` ranks. They are counted in bins of cosine, so memory does not grow."""
    every, true = np.zeros((2, 2 * _STEPS + 2), np.int64)  # bin 0 takes the items without a rank
    for _, scores, matches in Protocol(query, gallery, query_ids, gallery_ids, query_cameras, gallery_cameras).rows():
        bins = (np.floor(scores.clip(-1, 1) * _STEPS) + (_STEPS + 1)).astype(np.intp) * (scores > -np.inf)
        np.add.at(every, bins, 1)
        np.add.at(true, bins[matches], 1)
    false_counts, true_counts = (np.r_[0, counts[:0:-1].cumsum()] for counts in (every - true, true))
    thresholds = np.r_[np.inf, np.arange(_STEPS, -_STEPS - 1, -1) / _STEPS]
    false_pairs = int(false_counts[-1])
    return Roc(thresholds, false_counts / max(false_pairs, 1), true_counts / true_counts[-1], false_pairs)
