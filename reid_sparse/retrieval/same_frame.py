"""The threshold of a match among sightings, with no labels: two people who are seen in one frame are surely different.

Such pairs show what a stranger scores against one sighting. An index seldom has enough of them to count the rare high
scores, so those are extrapolated: above the median, the cosines' inverse tanh is taken to thin out exponentially.
(A normal curve thins out far too fast, since some strangers are dressed alike.)
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from reid_sparse.index.store import SightingRow
from reid_sparse.index.vector_cache import Mirror

_LEAST_PAIRS = 15
_LEAST_FOR_A_CAMERA = 100  # pairs; a camera with fewer is judged by those of all cameras
_MOST_PAIRS = 5000  # of a camera
_MARGIN = 1.3  # widens the tail; chosen on Market-1501, CUHK03 and generated people
_HIGHEST_COSINE = 0.9999


@dataclass(frozen=True)
class SameFrameCalibration:
    pairs: int
    median: float  # of the inverse tanh of their cosines
    tail: float  # the rise in it that makes a score e times as rare

    @classmethod
    def fit(cls, cosines: Tensor) -> "SameFrameCalibration":
        """Takes the cosines of pairs of different people. The fewer they are, the wider a margin is left."""
        stretched = cosines.clamp(-_HIGHEST_COSINE, _HIGHEST_COSINE).atanh()
        median = stretched.median()
        mean_excess = float((stretched[stretched >= median] - median).mean())
        return cls(len(cosines), float(median), mean_excess * (_MARGIN + 1 / math.sqrt(len(cosines))))

    def threshold(self, size: int, rate: float) -> float:
        """Returns the cosine that a stranger's best among `size` sightings is above in about `rate` of queries."""
        rate_of_one = rate / size
        return math.tanh(self.median + self.tail * math.log(0.5 / rate_of_one))


Calibrations = dict[int | None, SameFrameCalibration]  # by the key of a camera; None is all cameras together


def fit_cameras(cosines: Tensor, cameras: Tensor) -> Calibrations:
    """Fits each camera that has enough pairs, and all together. Both arguments have an entry for each pair."""
    if len(cosines) < _LEAST_PAIRS:
        return {}
    calibrations: Calibrations = {None: SameFrameCalibration.fit(cosines)}
    keys, counts = cameras.unique(return_counts=True)
    for key in keys[counts >= _LEAST_FOR_A_CAMERA].tolist():
        calibrations[key] = SameFrameCalibration.fit(cosines[cameras == key])
    return calibrations


def _pairs_of_slots(sightings: Sequence[SightingRow]) -> Tensor:
    """Returns each pair of sightings that share a frame, once: [pairs, 2]."""
    slots = {(one.video, one.track): one.slot for one in sightings}
    pairs = []
    for one in sightings:
        others = (slots.get((one.video, track)) for track in one.seen_with if track > one.track)
        pairs += [(one.slot, other) for other in others if other is not None]
    return torch.tensor(pairs, dtype=torch.long).view(-1, 2)


def _cosines(pairs: Tensor, mirror: Mirror) -> Tensor:
    slots, places = pairs.unique(return_inverse=True)
    first, second = places.T
    identity, attributes = ((part[first].float() * part[second]).sum(1) for part in mirror.embeddings(slots))
    return identity * attributes


def calibrate_by_frames(sightings: Sequence[SightingRow], mirror: Mirror) -> Calibrations:
    """Returns the calibrations on an index's sightings. There are none if too few share a frame."""
    pairs = _pairs_of_slots(sightings)
    if not len(pairs):
        return {}
    cameras = mirror.column("camera")[pairs[:, 0]]
    samples = [mirror.sample(cameras == key, _MOST_PAIRS) for key in cameras.unique()]
    cosines = torch.cat([_cosines(pairs[sample], mirror) for sample in samples])
    return fit_cameras(cosines, cameras[torch.cat(samples)])
