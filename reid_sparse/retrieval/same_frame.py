"""The threshold of a match among sightings, with no labels: two people who are seen in one frame are surely different.

Such pairs show what a stranger scores against one sighting. An index seldom has enough of them to count the rare high
scores, so those are extrapolated: above the median, the cosines' inverse tanh is taken to thin out exponentially.
(A normal curve thins out far too fast, since some strangers are dressed alike.)
"""

import math
from dataclasses import dataclass

from torch import Tensor

_MIN_PAIRS = 15
_MIN_PAIRS_PER_CAMERA = 100  # a camera with fewer is judged by those of all cameras
_TAIL_MARGIN = 1.3  # widens the tail; chosen on Market-1501, CUHK03 and generated people
_MAX_COSINE = 0.9999


@dataclass(frozen=True)
class SameFrameCalibration:
    pairs: int
    median: float  # of the inverse tanh of their cosines
    tail: float  # the rise in it that makes a score e times as rare

    @classmethod
    def fit(cls, cosines: Tensor) -> "SameFrameCalibration":
        """Fits the tail to the cosines of pairs of different people. The fewer they are, the wider a margin is left."""
        fisher_z = cosines.clamp(-_MAX_COSINE, _MAX_COSINE).atanh()
        median = fisher_z.median()
        mean_excess = float((fisher_z[fisher_z >= median] - median).mean())
        return cls(len(cosines), float(median), mean_excess * (_TAIL_MARGIN + 1 / math.sqrt(len(cosines))))

    def threshold(self, size: int, rate: float) -> float:
        """Returns the cosine that a stranger's best among `size` sightings is above in about `rate` of queries."""
        rate_per_sighting = rate / size
        return math.tanh(self.median + self.tail * math.log(0.5 / rate_per_sighting))


CalibrationsByCamera = dict[int | None, SameFrameCalibration]  # by the key of a camera; None is all cameras together


def fit_cameras(cosines: Tensor, cameras: Tensor) -> CalibrationsByCamera:
    """Fits each camera that has enough pairs, and all together. Both arguments have an entry for each pair."""
    if len(cosines) < _MIN_PAIRS:
        return {}
    calibrations: CalibrationsByCamera = {None: SameFrameCalibration.fit(cosines)}
    keys, counts = cameras.unique(return_counts=True)
    for key in keys[counts >= _MIN_PAIRS_PER_CAMERA].tolist():
        calibrations[key] = SameFrameCalibration.fit(cosines[cameras == key])
    return calibrations
