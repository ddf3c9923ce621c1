"""Cuts the tracker's tracks wherever they may have passed from one person to another. Joining mends needless cuts."""

import numpy as np

from reid_sparse.tracking.boxes.table import MAX_COVERED_SHARE
from reid_sparse.tracking.linking.appearance import Appearance
from reid_sparse.tracking.linking.sample_rate import SampleRate

_COMPARED_BOXES = 6  # on each side of a cut, at a high rate; at a low one they might be several people


def split_at_gaps(rows: np.ndarray, sample_rate: SampleRate) -> list[np.ndarray]:
    """Cuts a track where its person was missed."""
    return np.split(rows, np.flatnonzero(~sample_rate.is_next_sample(rows[:-1], rows[1:])) + 1)


def split_at_crossings(rows: np.ndarray, overlaps: np.ndarray) -> list[np.ndarray]:
    """Cuts a tracklet where another box begins or ceases to cover it. `overlaps` is from `Boxes.overlaps`."""
    return np.split(rows, np.flatnonzero(np.diff(overlaps[rows] > MAX_COVERED_SHARE)) + 1)


def split_at_changes(rows: np.ndarray, appearance: Appearance, sample_rate: SampleRate) -> list[np.ndarray]:
    """Cuts a tracklet where the embeddings before and after seem to be of two people."""
    width = _COMPARED_BOXES if sample_rate.is_high[rows].all() else 1
    embedded = np.flatnonzero(appearance.has_embedding(rows))
    sums = np.pad(appearance.terms[rows[embedded]].cumsum(0), ((1, 0), (0, 0)))
    indices = np.arange(len(embedded))
    before = sums[indices] - sums[np.maximum(indices - width, 0)]
    after = sums[np.minimum(indices + width, len(embedded))] - sums[indices]
    evidence = appearance.evidence(before, after)  # that each box is of the same person as those before it
    cuts = []
    for index in np.flatnonzero(evidence < 0).tolist():
        first = max(0, index - width)
        if index > 0 and first + evidence[first : index + width + 1].argmin() == index:
            cuts.append(embedded[index])
    return np.split(rows, cuts)
