"""Cuts the tracker's tracks wherever they may have passed from one person to another. Joining mends needless cuts."""

import numpy as np

from reid_sparse.tracking.boxes.table import MOST_COVERED
from reid_sparse.tracking.linking.appearance import Appearance
from reid_sparse.tracking.linking.pace import Pace

_COMPARED_LOOKS = 6  # on each side of a cut


def split_at_gaps(rows: np.ndarray, pace: Pace) -> list[np.ndarray]:
    """Cuts a track where its person was missed."""
    return np.split(rows, np.flatnonzero(np.diff(pace.looks[rows]).round() > 1) + 1)


def split_at_crossings(rows: np.ndarray, overlaps: np.ndarray) -> list[np.ndarray]:
    """Cuts a tracklet where another box begins or ceases to cover it. `overlaps` is from `Boxes.overlaps`."""
    return np.split(rows, np.flatnonzero(np.diff(overlaps[rows] > MOST_COVERED)) + 1)


def split_at_changes(rows: np.ndarray, appearance: Appearance) -> list[np.ndarray]:
    """Cuts a tracklet where the looks before and after seem to be of two people."""
    looked_at = np.flatnonzero(appearance.weights[rows])
    looks = rows[looked_at]
    evidence = np.zeros(len(looks))  # that each look is of the same person as those before it
    for place in range(1, len(looks)):
        before = appearance.total(looks[max(0, place - _COMPARED_LOOKS) : place])
        after = appearance.total(looks[place : place + _COMPARED_LOOKS])
        evidence[place] = appearance.evidence(before, after)
    cuts = []
    for place in np.flatnonzero(evidence < 0).tolist():
        first = max(0, place - _COMPARED_LOOKS)
        if first + evidence[first : place + _COMPARED_LOOKS + 1].argmin() == place:
            cuts.append(looked_at[place])
    return np.split(rows, cuts)
