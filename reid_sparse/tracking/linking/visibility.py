"""How much of a person a box shows, and so how much its embedding counts."""

import numpy as np

from reid_sparse.tracking.boxes.table import MAX_COVERED_SHARE, Boxes, covered_shares
from reid_sparse.tracking.linking.motion import CONFIDENT_SCORE, edge_margins
from reid_sparse.tracking.linking.sample_rate import SampleRate

_COVERED_WEIGHT = 0.25  # of a box that may show either of two people
_OCCLUDED_WEIGHT = 0.1  # of a box that is wholly behind another
_SIDE_HEIGHTS = 0.05  # from a side of the view, within which a box touches it


def occluded_shares_of(boxes: Boxes) -> np.ndarray:
    """Returns the largest share of each box that a sure box in front of it covers: [n]. Nearer feet are lower down."""
    shares = np.zeros(len(boxes))
    for rows in boxes.by_frame():
        feet = boxes.corners[rows, 3]
        is_in_front = (feet > feet[:, None]) & (boxes.scores[rows] >= CONFIDENT_SCORE)
        shares[rows] = np.where(is_in_front, covered_shares(boxes.corners[rows]), 0).max(1)
    return shares


def _shares_in_view(boxes: Boxes) -> np.ndarray:
    """Returns how much of each person's width is in view: [n]. A narrow box at a side is cut off."""
    aspects = (boxes.corners[:, 2] - boxes.corners[:, 0]) / boxes.heights
    is_at_a_side = edge_margins(boxes)[:, ::2].min(1) < _SIDE_HEIGHTS
    return np.where(is_at_a_side, np.minimum(1, aspects / np.median(aspects)), 1)


def embedding_weights(
    boxes: Boxes, overlaps: np.ndarray, occluded_shares: np.ndarray, sample_rate: SampleRate
) -> np.ndarray:
    """Returns how much each box's embedding counts: [n].

    At a high rate, a crossing has clear boxes on both sides, so all that overlap count little. At a low rate each box
    is needed, and counts as far as its person can be seen.
    """
    high_rate_weights = np.where(overlaps >= MAX_COVERED_SHARE, _COVERED_WEIGHT, 1)
    low_rate_weights = np.maximum(_OCCLUDED_WEIGHT, 1 - occluded_shares)
    return np.where(sample_rate.is_high, high_rate_weights, low_rate_weights) * _shares_in_view(boxes) ** 2
