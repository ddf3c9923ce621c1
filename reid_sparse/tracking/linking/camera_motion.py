"""Takes a camera's panning, zooming and shaking out of the boxes. It needs no pictures.

People change their pace and direction each by themselves, so a change that all boxes share is the camera's. Its move
from one look to the next is a shift in x, a shift in y and a zoom. All moves are fitted at once, as those that leave
the people walking most evenly. Distances are in heights of a person, and times in seconds.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.linking.motion import USUAL_SPEED
from reid_sparse.tracking.linking.sample_rate import Pace

_X, _Y, _HEIGHT = _AXES = range(3)  # of a box's place
_ZOOM = _HEIGHT  # a move has the same axes, since a zoom is what changes heights

_MOVING_AGREEMENT = 0.25  # the mean cosine between two people's swerves, above which the camera moves
_DOUBT_PAIRS = 20  # that count as not agreeing, so that a few swerves decide nothing

# Standard deviations.
_JITTER_HEIGHTS = 0.04  # of a box's middle; that of its height is twice as much
_SWERVE = 0.3  # the change of a person's velocity in a second
_GROWTH = 0.06  # of the logarithm of a person's height, in a second
_CAMERA_SPEEDS = (2.0, 2.0, 0.2)  # of each axis of a move, in a second

_OUTLIER_DEVIATIONS = 2  # an equation that is so far off counts half in the next fit
_FITS = 4
_MAX_LOG_ZOOM = 10  # a camera that drives forward seems to zoom in for ever


@dataclass(frozen=True)
class _Steps:
    """The steps that tracks take from one look to the next, track by track."""

    looks: np.ndarray  # [m]: at which each arrives
    seconds: np.ndarray  # [m]
    places: np.ndarray  # [m, 3], halfway
    velocities: np.ndarray  # [m, 3]
    continued: np.ndarray  # the steps that the next one goes on from

    @classmethod
    def of(cls, tracks: list[np.ndarray], places: np.ndarray, looks: np.ndarray, pace: Pace) -> "_Steps":
        before = np.concatenate([rows[:-1] for rows in tracks])
        after = np.concatenate([rows[1:] for rows in tracks])
        is_step = pace.is_next_look(before, after)
        before = before[is_step]
        after = after[is_step]
        seconds = pace.times[after] - pace.times[before]
        halfway = (places[before] + places[after]) / 2
        velocities = (places[after] - places[before]) / (halfway[:, _HEIGHT] * seconds)[:, None]
        return cls(looks[after], seconds, halfway, velocities, np.flatnonzero(after[:-1] == before[1:]))

    def agreement(self) -> float:
        """Returns the mean cosine between the changes of velocity of two people in one look."""
        swerves = (self.velocities[self.continued + 1] - self.velocities[self.continued])[:, [_X, _Y]]
        directions = swerves / (np.linalg.norm(swerves, axis=1, keepdims=True) + 1e-6)
        looks = self.looks[self.continued]
        sums = np.stack([np.bincount(looks, axis) for axis in directions.T])
        counts = np.bincount(looks)
        cosine_sum = np.square(sums).sum() - np.square(directions).sum()
        return float(cosine_sum / (counts @ (counts - 1) + _DOUBT_PAIRS))

    def camera_effect(self, axis: int, look_count: int) -> sparse.csr_array:
        """Returns the matrix that takes the flat moves of all looks to the velocity that they give each step."""
        effects = np.zeros_like(self.places)
        effects[:, axis] = 1
        effects[:, _ZOOM] = self.places[:, axis]
        effects /= (self.places[:, _HEIGHT] * self.seconds)[:, None]
        steps, axes = np.nonzero(effects)
        columns = len(_AXES) * self.looks[steps] + axes
        return sparse.csr_array((effects[steps, axes], (steps, columns)), (len(effects), len(_AXES) * look_count))


def _equations(steps: _Steps, look_count: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Returns the matrix and the targets of linear equations for the moves, each with an error of variance 1.

    They say that people keep their size, that they are slow, and that they keep their velocity.
    """
    jitter = 2 * (_JITTER_HEIGHTS / steps.seconds) ** 2  # the variance that it gives a velocity
    equations = [(steps.camera_effect(_HEIGHT, look_count), steps.velocities[:, _HEIGHT], 4 * jitter + _GROWTH**2)]
    first = steps.continued
    swerve_variances = (3 * jitter + _SWERVE**2 * steps.seconds)[first]
    for axis in (_X, _Y):
        effect = steps.camera_effect(axis, look_count)
        velocities = steps.velocities[:, axis]
        equations.append((effect, velocities, jitter + USUAL_SPEED**2))
        swerves = velocities[first + 1] - velocities[first]
        equations.append((effect[first + 1] - effect[first], swerves, swerve_variances))
    matrices, targets, variances = zip(*equations, strict=True)
    weights = 1 / np.sqrt(np.concatenate(variances))
    return sparse.diags_array(weights) @ sparse.vstack(matrices), weights * np.concatenate(targets)


def _fit_moves(steps: _Steps, times: np.ndarray) -> np.ndarray:
    """Returns the camera's move up to each of the looks at these times, by reweighted least squares: [looks, 3]."""
    matrix, targets = _equations(steps, len(times))
    intervals = np.diff(times, prepend=times[0] - 1)
    prior = sparse.diags_array(1 / np.square(np.outer(intervals, _CAMERA_SPEEDS)).ravel())
    weights = np.ones(len(targets))
    for _ in range(_FITS):
        weighted = matrix.T @ sparse.diags_array(weights)
        moves = spsolve((weighted @ matrix + prior).tocsc(), weighted @ targets)
        weights = 1 / (1 + np.square((matrix @ moves - targets) / _OUTLIER_DEVIATIONS))
    return moves.reshape(len(times), len(_AXES))


def steadied(boxes: Boxes, tracks: list[np.ndarray], pace: Pace) -> Boxes:
    """Returns the boxes as a fixed camera would have seen them. Each track is the rows of what is probably one person.

    If the camera does move, the corners are no longer in pixels.
    """
    if not tracks:
        return boxes
    centred = replace(boxes, corners=(boxes.corners - np.tile(boxes.middles.mean(0), 2)) / np.median(boxes.heights))
    times, looks = np.unique(boxes.times, return_inverse=True)
    steps = _Steps.of(tracks, np.column_stack([centred.middles, centred.heights]), looks, pace)
    if steps.agreement() < _MOVING_AGREEMENT:
        return boxes
    moves = _fit_moves(steps, times)
    zooms = np.exp(np.cumsum(moves[:, _ZOOM]).clip(-_MAX_LOG_ZOOM, _MAX_LOG_ZOOM))
    halfway_zooms = zooms * np.exp(-moves[:, _ZOOM] / 2)
    shifts = np.cumsum(moves[:, [_X, _Y]] / halfway_zooms[:, None], axis=0)
    return replace(boxes, corners=centred.corners / zooms[looks, None] - np.tile(shifts[looks], 2))
