"""What embeddings say about who is who, on a scale that is measured on the footage itself.

A look is the embedding of one box. Two looks in one frame show two people, and two looks of one unbroken tracklet show
one. So the cosines of both kinds are known with no labels, whatever the model. A model that cannot tell the kinds apart
gives little evidence, and leaves the decision to motion.
"""

from dataclasses import dataclass

import numpy as np

from reid_sparse.tracking.boxes.table import MOST_COVERED, Boxes, are_apart

_LEAST_PAIRS = 10  # of each kind
_SAME_APART = 1.0  # seconds between two looks of one person; those of the next frame would be too alike
_POOLING_GAIN = 2.0  # the mean cosine of two tracklets varies less than that of two looks
_MOST_EVIDENCE = 16.0  # more than motion ever gives, so a clear change of looks always splits a track
_HALF_WEIGHT_LOOKS = 1.0  # so many looks count for half of what very many do
_COVERED_WEIGHT = 0.25  # of a look that may show either of two people


def _cosines_of_two_people(boxes: Boxes, looks: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    cosines = [np.zeros(0)]
    for rows in boxes.by_frame():
        rows = rows[is_known[rows]]
        cosines.append((looks[rows] @ looks[rows].T)[np.triu(are_apart(boxes.corners[rows]))])
    return np.concatenate(cosines)


def _cosines_of_one_person(boxes: Boxes, looks: np.ndarray, tracklets: list[np.ndarray]) -> np.ndarray:
    cosines = [np.zeros(0)]
    for rows in tracklets:
        later = np.searchsorted(boxes.times[rows], boxes.times[rows] + _SAME_APART)
        has_later = later < len(rows)
        cosines.append((looks[rows[has_later]] * looks[rows[later[has_later]]]).sum(1))
    return np.concatenate(cosines)


@dataclass(frozen=True)
class Appearance:
    """The looks of some boxes, and the line that takes their cosines to log-odds."""

    looks: np.ndarray  # [n, d], of unit length; zeros where a box was not embedded
    weights: np.ndarray  # [n]: how much each counts
    slope: float
    undecided_cosine: float

    @classmethod
    def measure(cls, boxes: Boxes, tracklets: list[np.ndarray]) -> "Appearance":
        """Measures both kinds of cosine. Each tracklet is the rows of one person, by motion alone."""
        is_embedded = boxes.is_embedded
        looks = boxes.embeddings.astype(np.float32)
        weights = is_embedded * np.where(boxes.overlaps() < MOST_COVERED, 1, _COVERED_WEIGHT)
        different = _cosines_of_two_people(boxes, looks, is_embedded)
        same = _cosines_of_one_person(boxes, looks, [rows[is_embedded[rows]] for rows in tracklets])
        if min(len(different), len(same)) < _LEAST_PAIRS:
            return cls(looks, weights, slope=0, undecided_cosine=0)
        distance = max(0, same.mean() - different.mean())
        variance = (same.var() + different.var()) / 2 + 1e-6
        return cls(looks, weights, _POOLING_GAIN * distance / variance, different.mean() + distance / 2)

    def total(self, rows: np.ndarray) -> np.ndarray:
        """Returns the weighted sum of these rows' looks, followed by the sum of the weights: [d + 1]."""
        weights = self.weights[rows]
        return np.append(weights @ self.looks[rows], weights.sum())

    def evidence(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Returns the log-odds that two `total`s are of one person. Leading dimensions broadcast."""
        one_weight = one[..., -1]
        other_weight = other[..., -1]
        mean_cosine = (one[..., :-1] * other[..., :-1]).sum(-1) / np.maximum(one_weight * other_weight, 1e-6)
        least_weight = np.minimum(one_weight, other_weight)
        trust = least_weight / (least_weight + _HALF_WEIGHT_LOOKS)
        log_odds = self.slope * (mean_cosine - self.undecided_cosine)
        return trust * log_odds.clip(-_MOST_EVIDENCE, _MOST_EVIDENCE)
