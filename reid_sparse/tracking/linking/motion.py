"""What the positions and sizes of boxes say about who is who. Distances are in heights of the person, times in seconds.

How fast people walk, accelerate and grow in the picture is measured on the footage, since it depends on the camera.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reid_sparse.tracking.boxes.table import NO_TRACK, Boxes
from reid_sparse.tracking.linking.sample_rate import SampleRate, pairs_apart

CONFIDENT_SCORE = 0.4  # a box with a lower score can go on with a track, but starts none

# Standard deviations. The priors hold until the footage has shown its own.
PRIOR_SPEED = 0.8  # heights a second
_PRIOR_ACCELERATION = 0.2  # the change of a velocity in a second
_PRIOR_GROWTH = 0.05  # of the logarithm of a height, in a second
_BOX_ERROR_HEIGHTS = 0.06
_SIZE_ERROR = 0.12  # of the logarithm of a height

_PRIOR_WEIGHT_STEPS = 10  # so many measured steps count as much as the prior
_MIN_SHARE_OF_PRIOR = 0.4
_ONE_DEVIATION_QUANTILE = 0.68
_STEP_SECONDS = 0.9  # at least, of a measured step; a shorter one is mostly the detector's jitter
_FIT_SECONDS = 1.5  # of a tracklet's end, from which its velocity is measured
_DEGREES_OF_FREEDOM = 4  # of Student's t, since some boxes are far off
_SAME_BYTETRACK_LOG_ODDS = 0.5  # for ByteTrack's having taken two boxes for one person

# People come and go at the edges of the view. Elsewhere, a track that ends and one that begins are more likely one.
_HIGH_RATE_AREA_SQUARE_HEIGHTS = 2.0  # the area in which another person might appear instead
_LOW_RATE_AREA_SQUARE_HEIGHTS = 4.0
_INTERIOR_LOG_ODDS = 1.5  # for an end that is far from the edges
_EXIT_LOG_ODDS = -8.0  # for an end whose velocity leads a whole height past an edge during the gap
_EDGE_SECONDS = 0.5  # of walking, besides the time to the next sample, within which an edge is near
_MISSED_LOG_ODDS = -1.0  # for each second of missed samples
_MAX_COUNTED_INTERVAL_SECONDS = 2.0


class Endpoint(NamedTuple):
    """Where a run of boxes begins, or where it ends. With a leading dimension on each field, it is several ends."""

    row: np.ndarray
    time: np.ndarray
    centre: np.ndarray  # [2]
    height: np.ndarray  # in the units of the centre
    velocity: np.ndarray  # [2]
    precision: np.ndarray  # [1], of the velocity: 1 over its variance, or 0 for a single box


def _misfit(squared_errors: np.ndarray, dimensions: int) -> np.ndarray:
    """Returns how far the log-density of Student's t lies under its peak. The errors are in standard deviations."""
    return (_DEGREES_OF_FREEDOM + dimensions) / 2 * np.log1p(squared_errors / _DEGREES_OF_FREEDOM)


def _log_density(errors: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Returns the log-density of Student's t in the plane. The last dimension is x and y."""
    return -np.log(2 * np.pi * np.sqrt(variances.prod(-1))) - _misfit((errors**2 / variances).sum(-1), dimensions=2)


def _deviation(values: np.ndarray, prior: float, min_share: float) -> np.ndarray:
    """Returns a robust standard deviation of each column around 0. With few values, it stays near the prior."""
    if not len(values):
        return np.full(values.shape[1:], prior)
    measured = np.quantile(abs(values), _ONE_DEVIATION_QUANTILE, axis=0).clip(min=min_share * prior)
    share = len(values) / (len(values) + _PRIOR_WEIGHT_STEPS)
    return np.sqrt(share * measured**2 + (1 - share) * prior**2)


def edge_margins(boxes: Boxes) -> np.ndarray:
    """Returns each box's distance from the left, top, right and bottom of the area that all boxes cover: [n, 4]."""
    area = np.append(boxes.corners[:, :2].min(0), boxes.corners[:, 2:].max(0))
    return abs(boxes.corners - area) / boxes.heights[:, None]


@dataclass(frozen=True)
class Motion:
    """How the people of some boxes move."""

    boxes: Boxes  # as a fixed camera would have seen them
    sample_rate: SampleRate
    bytetrack_ids: np.ndarray  # [n]: each box's track by ByteTrack, or NO_TRACK
    margins: np.ndarray  # [n, 4]: the `edge_margins` in the view as it was filmed
    interior: np.ndarray  # [n]: 0 at an edge, and 1 where no walker would reach one before the next sample
    speed: np.ndarray  # [2]: sideways, and up and down
    acceleration: np.ndarray  # [2]
    growth: np.ndarray
    is_stationary: np.ndarray  # [n]: whether a box's person stands still, and so may walk off in any direction

    @classmethod
    def measure(
        cls,
        boxes: Boxes,
        tracks: list[np.ndarray],
        sample_rate: SampleRate,
        bytetrack_ids: np.ndarray,
        margins: np.ndarray,
        is_stationary: np.ndarray,
    ) -> "Motion":
        """Measures the steps of the tracks. Each is the rows of what is probably one person."""
        before, after = pairs_apart(boxes.times, [rows[~is_stationary[rows]] for rows in tracks], _STEP_SECONDS).T
        seconds = boxes.times[after] - boxes.times[before]
        heights = (boxes.heights[before] + boxes.heights[after]) / 2
        velocities = np.full((len(boxes), 2), np.nan)
        velocities[before] = (boxes.centres[after] - boxes.centres[before]) / (heights * seconds)[:, None]
        accelerations = (velocities[after] - velocities[before]) / np.sqrt(seconds)[:, None]
        growths = np.log(boxes.heights[after] / boxes.heights[before]) / seconds
        # At a high rate, tracklets end where their boxes go wrong, so the calm steps between must narrow nothing.
        min_share = 1 if sample_rate.is_high.all() else _MIN_SHARE_OF_PRIOR
        speed = _deviation(velocities[before], PRIOR_SPEED, min_share)
        acceleration = _deviation(accelerations[~np.isnan(accelerations).any(1)], _PRIOR_ACCELERATION, min_share)
        growth = _deviation(growths, _PRIOR_GROWTH, min_share)
        reach = speed * (sample_rate.intervals[:, None] + _EDGE_SECONDS)
        nearest_margins = np.minimum(margins[:, :2], margins[:, 2:])
        interior = (1 - np.exp(-np.square(nearest_margins / reach) / 2)).prod(1)
        return cls(boxes, sample_rate, bytetrack_ids, margins, interior, speed, acceleration, growth, is_stationary)

    def end(self, rows: np.ndarray) -> Endpoint:
        """Fits a straight line to a person's rows near the first of them. They may run forwards or backwards."""
        time = self.boxes.times[rows[0]]
        near_count = np.count_nonzero(abs(self.boxes.times[rows] - time) <= _FIT_SECONDS)
        height = self.boxes.heights[rows[:near_count]].mean()
        fitted = rows[:1] if self.is_stationary[rows[0]] else rows[: max(2, near_count)]
        centres = self.boxes.centres[fitted]
        offsets = self.boxes.times[fitted] - self.boxes.times[fitted].mean()
        spread = offsets @ offsets
        slope = offsets @ centres / (spread or 1)
        centre = centres.mean(0) + slope * offsets[0]
        return Endpoint(rows[0], time, centre, height, slope / height, np.array([spread / _BOX_ERROR_HEIGHTS**2]))

    def _position_evidence(self, end: Endpoint, start: Endpoint, gap: np.ndarray) -> np.ndarray:
        """Returns the log-odds from how near the start lies to where the velocities on both sides of the gap lead."""
        drift = self.acceleration**2 * (1 + gap) / 2  # of a velocity, from either end to the middle of the gap
        end_precision = end.precision / (1 + end.precision * drift)
        start_precision = start.precision / (1 + start.precision * drift)
        precision = end_precision + start_precision + 1 / self.speed**2
        velocity = (end.velocity * end_precision + start.velocity * start_precision) / precision
        moved = (start.centre - end.centre) / ((end.height + start.height) / 2)[..., None]
        variances = 2 * _BOX_ERROR_HEIGHTS**2 + gap**2 / precision
        area = _HIGH_RATE_AREA_SQUARE_HEIGHTS if self.sample_rate.is_high[end.row] else _LOW_RATE_AREA_SQUARE_HEIGHTS
        return np.log(area) + _log_density(moved - velocity * gap, variances)

    def _velocity_evidence(self, end: Endpoint, start: Endpoint, gap: np.ndarray) -> np.ndarray:
        """Returns the log-odds that both velocities are one person's. They are 0 if either is unknown."""
        error = 1 / (end.precision + 1e-6) + 1 / (start.precision + 1e-6)
        same_variance = error + self.acceleration**2 * (1 + gap)
        different_variance = same_variance + 2 * self.speed**2
        change = start.velocity - end.velocity
        return _log_density(change, same_variance) - _log_density(change, different_variance)

    def _size_evidence(self, end: Endpoint, start: Endpoint) -> np.ndarray:
        variance = _SIZE_ERROR**2 + np.square(self.growth * (start.time - end.time))
        return -_misfit(np.square(np.log(start.height / end.height)) / variance, dimensions=1)

    def _edge_evidence(self, end: Endpoint, seconds: np.ndarray) -> np.ndarray:
        """Returns the log-odds that the person is in view so many seconds after this end, or before it if negative."""
        trust = end.precision / (end.precision + 1 / PRIOR_SPEED**2)
        walked = trust * end.velocity * seconds
        overshoot = (np.concatenate([-walked, walked], axis=-1) - self.margins[end.row]).max(-1)
        return _INTERIOR_LOG_ODDS * self.interior[end.row] + _EXIT_LOG_ODDS * overshoot.clip(0, 1)

    def _missed_evidence(self, end: Endpoint, start: Endpoint) -> np.ndarray:
        """Returns the log-odds against a gap at a low rate, where a few boxes may fit somebody else's by chance."""
        if self.sample_rate.is_high[end.row]:
            return np.zeros_like(start.time)
        missed_samples = self.sample_rate.sample_indices[start.row] - self.sample_rate.sample_indices[end.row] - 1
        seconds = missed_samples * min(self.sample_rate.intervals[end.row], _MAX_COUNTED_INTERVAL_SECONDS)
        return _MISSED_LOG_ODDS * seconds

    def evidence(self, end: Endpoint, start: Endpoint) -> np.ndarray:
        """Returns the log-odds that the person who was last seen at `end` is the one who is next seen at `start`."""
        gap = (start.time - end.time)[..., None]
        walk = self._position_evidence(end, start, gap) + self._velocity_evidence(end, start, gap)
        edges = self._edge_evidence(end, gap) + self._edge_evidence(start, -gap)
        has_same_id = (self.bytetrack_ids[end.row] == self.bytetrack_ids[start.row]) & (
            self.bytetrack_ids[end.row] != NO_TRACK
        )
        same_id = np.where(has_same_id, _SAME_BYTETRACK_LOG_ODDS, 0)
        return walk + edges + same_id + self._size_evidence(end, start) + self._missed_evidence(end, start)
