"""What the places and sizes of boxes say about who is who. Distances are in heights of the person, times in seconds."""

from typing import NamedTuple

import numpy as np

from reid_sparse.extras import require, require_trackers
from reid_sparse.tracking.boxes.table import NO_TRACK, Boxes

SURE_SCORE = 0.4  # a box with a lower score can go on with a track, but starts none

_LEAST_IOU = 0.2  # between a box and the one that the tracker expects
_FIT_SECONDS = 1.0  # of a tracklet's end, from which its velocity is measured
_BOX_ERROR = 0.06  # of a detector's boxes
_WALKING_SPEED = 0.8
_SWERVE = 0.2  # how much a velocity changes while its person is hidden
_SIZE_ERROR = 0.12  # of the logarithm of a height
_ROOM = 4.0  # the area in which another person might appear instead
_HEAVY_TAILS = 4  # degrees of freedom of Student's t, since some boxes are far off


def follow(boxes: Boxes, frame_rate: float) -> np.ndarray:
    """Returns each box's track by motion alone, from ByteTrack: [n], with NO_TRACK for a box that is in none."""
    tracker = require_trackers().ByteTrackTracker(
        frame_rate=frame_rate,
        track_activation_threshold=SURE_SCORE,
        high_conf_det_threshold=SURE_SCORE,
        minimum_iou_threshold=_LEAST_IOU,
    )
    detections_of = require("supervision").Detections
    tracks = np.full(len(boxes), NO_TRACK)
    for rows in boxes.by_frame():
        detections = detections_of(boxes.corners[rows], confidence=boxes.scores[rows], data={"row": rows})
        followed = tracker.update(detections, timestamp=float(boxes.times[rows[0]]))
        tracks[followed.data["row"]] = followed.tracker_id
    return tracks


class End(NamedTuple):
    """Where a run of boxes begins, or where it ends. With a leading dimension on each field, it is several ends."""

    time: np.ndarray
    middle: np.ndarray  # [2], in pixels
    height: np.ndarray  # in pixels
    velocity: np.ndarray  # [2]
    precision: np.ndarray  # of the velocity: 1 over its variance, or 0 for a single box

    @classmethod
    def of(cls, boxes: Boxes, rows: np.ndarray) -> "End":
        """Fits a straight line to a person's rows near the first of them. They may run forwards or backwards."""
        time = boxes.times[rows[0]]
        near = rows[abs(boxes.times[rows] - time) <= _FIT_SECONDS]
        height = boxes.heights[near].mean()
        mean_time = boxes.times[near].mean()
        offsets = boxes.times[near] - mean_time
        spread = offsets @ offsets
        pixels_a_second = offsets @ boxes.middles[near] / (spread or 1)
        middle = boxes.middles[near].mean(0) + pixels_a_second * (time - mean_time)
        return cls(time, middle, height, pixels_a_second / height, spread / _BOX_ERROR**2)


def _misfit(squared_errors: np.ndarray, dimensions: int) -> np.ndarray:
    """How far the log-density of Student's t lies under its peak. The errors are in standard deviations."""
    return (_HEAVY_TAILS + dimensions) / 2 * np.log1p(squared_errors / _HEAVY_TAILS)


def _place_evidence(end: End, start: End) -> np.ndarray:
    """For the start's lying where the velocities on both sides of the gap lead."""
    gap = start.time - end.time
    precision = end.precision + start.precision + 1 / _WALKING_SPEED**2
    weighted = end.velocity * end.precision[..., None] + start.velocity * start.precision[..., None]
    expected = weighted * (gap / precision)[..., None]
    moved = (start.middle - end.middle) / ((end.height + start.height) / 2)[..., None]
    variance = 2 * _BOX_ERROR**2 + (1 / precision + _SWERVE**2) * gap**2
    misfit = _misfit(np.square(moved - expected).sum(-1) / variance, dimensions=2)
    return np.log(_ROOM / (2 * np.pi * variance)) - misfit


def _velocity_evidence(end: End, start: End) -> np.ndarray:
    """For both velocities' being one person's, and not those of any two. It is 0 if either is unknown."""
    error = 1 / (end.precision + 1e-6) + 1 / (start.precision + 1e-6)
    of_one = error + _SWERVE**2 * (1 + start.time - end.time)
    of_two = of_one + 2 * _WALKING_SPEED**2
    change = np.square(start.velocity - end.velocity).sum(-1)
    return np.log(of_two / of_one) - _misfit(change / of_one, dimensions=2) + _misfit(change / of_two, dimensions=2)


def motion_evidence(end: End, start: End) -> np.ndarray:
    """Returns the log-odds that the person who was last seen at `end` is the one who is next seen at `start`."""
    size_misfit = _misfit(np.square(np.log(start.height / end.height) / _SIZE_ERROR), dimensions=1)
    return _place_evidence(end, start) + _velocity_evidence(end, start) - size_misfit
