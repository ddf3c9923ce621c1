"""Cuts the tracker's tracks wherever they may have passed from one person to another. Joining mends needless cuts."""

import numpy as np

from reid_sparse.tracking.boxes.table import MOST_COVERED
from reid_sparse.tracking.linking.appearance import Appearance
from reid_sparse.tracking.linking.sample_rate import Pace

_COMPARED_BOXES = 6  # on each side of a cut, at a quick pace; at a slow one they might be several people


def split_at_gaps(rows: np.ndarray, pace: Pace) -> list[np.ndarray]:
    """Cuts a track where its person was missed."""
    return np.split(rows, np.flatnonzero(~pace.is_next_look(rows[:-1], rows[1:])) + 1)


def split_at_crossings(rows: np.ndarray, overlaps: np.ndarray) -> list[np.ndarray]:
    """Cuts a tracklet where another box begins or ceases to cover it. `overlaps` is from `Boxes.overlaps`."""
    return np.split(rows, np.flatnonzero(np.diff(overlaps[rows] > MOST_COVERED)) + 1)


def split_at_changes(rows: np.ndarray, appearance: Appearance, pace: Pace) -> list[np.ndarray]:
    """Cuts a tracklet where the embeddings before and after seem to be of two people."""
    width = _COMPARED_BOXES if pace.is_quick[rows].all() else 1
    embedded = np.flatnonzero(appearance.has_embedding(rows))
    sums = np.pad(appearance.terms[rows[embedded]].cumsum(0), ((1, 0), (0, 0)))
    places = np.arange(len(embedded))
    before = sums[places] - sums[np.maximum(places - width, 0)]
    after = sums[np.minimum(places + width, len(embedded))] - sums[places]
    evidence = appearance.evidence(before, after)  # that each box is of the same person as those before it
    cuts = []
    for place in np.flatnonzero(evidence < 0).tolist():
        first = max(0, place - width)
        if place > 0 and first + evidence[first : place + width + 1].argmin() == place:
            cuts.append(embedded[place])
    return np.split(rows, cuts)
