"""Camera motion compensation: takes panning, zooming and shaking out of the boxes. It needs no pictures.

People change their speed and direction each by themselves, so a change that all boxes share is the camera's. Its move
from one sample to the next is a shift in x, a shift in y and a zoom. All moves are fitted at once, as those that leave
the people walking most evenly. Distances are in heights of a person, and times in seconds.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.linking.motion import PRIOR_SPEED
from reid_sparse.tracking.linking.sample_rate import SampleRate

_X, _Y, _HEIGHT = _AXES = range(3)  # of a box's position
_ZOOM = _HEIGHT  # a move has the same axes, since a zoom is what changes heights

_MOVING_AGREEMENT = 0.25  # the mean cosine between two people's accelerations, above which the camera moves
_PRIOR_PAIRS = 20  # that count as not agreeing, so that a few accelerations decide nothing

# Standard deviations.
_JITTER_HEIGHTS = 0.04  # of a box's centre; that of its height is twice as much
_ACCELERATION_STD = 0.3  # the change of a person's velocity in a second
_GROWTH_STD = 0.06  # of the logarithm of a person's height, in a second
_CAMERA_SPEEDS = (2.0, 2.0, 0.2)  # of each axis of a move, in a second

_OUTLIER_DEVIATIONS = 2  # an equation that is so far off counts half in the next fit
_FIT_ITERATIONS = 4
_MAX_LOG_ZOOM = 10  # a camera that drives forward seems to zoom in for ever


@dataclass(frozen=True)
class _Steps:
    """The steps that tracks take from one sample to the next, track by track."""

    sample_indices: np.ndarray  # [m]: at which each arrives
    seconds: np.ndarray  # [m]
    positions: np.ndarray  # [m, 3], halfway
    velocities: np.ndarray  # [m, 3]
    continued: np.ndarray  # the steps that the next one goes on from

    @classmethod
    def of(
        cls, tracks: list[np.ndarray], positions: np.ndarray, sample_indices: np.ndarray, sample_rate: SampleRate
    ) -> "_Steps":
        before = np.concatenate([rows[:-1] for rows in tracks])
        after = np.concatenate([rows[1:] for rows in tracks])
        is_step = sample_rate.is_next_sample(before, after)
        before = before[is_step]
        after = after[is_step]
        seconds = sample_rate.times[after] - sample_rate.times[before]
        halfway = (positions[before] + positions[after]) / 2
        velocities = (positions[after] - positions[before]) / (halfway[:, _HEIGHT] * seconds)[:, None]
        return cls(sample_indices[after], seconds, halfway, velocities, np.flatnonzero(after[:-1] == before[1:]))

    def agreement(self) -> float:
        """Returns the mean cosine between the changes of velocity of two people in one sample."""
        accelerations = (self.velocities[self.continued + 1] - self.velocities[self.continued])[:, [_X, _Y]]
        directions = accelerations / (np.linalg.norm(accelerations, axis=1, keepdims=True) + 1e-6)
        sample_indices = self.sample_indices[self.continued]
        sums = np.stack([np.bincount(sample_indices, axis) for axis in directions.T])
        counts = np.bincount(sample_indices)
        cosine_sum = np.square(sums).sum() - np.square(directions).sum()
        return float(cosine_sum / (counts @ (counts - 1) + _PRIOR_PAIRS))

    def camera_effect(self, axis: int, sample_count: int) -> sparse.csr_array:
        """Returns the matrix that takes the flat moves of all samples to the velocity that they give each step."""
        effects = np.zeros_like(self.positions)
        effects[:, axis] = 1
        effects[:, _ZOOM] = self.positions[:, axis]
        effects /= (self.positions[:, _HEIGHT] * self.seconds)[:, None]
        steps, axes = np.nonzero(effects)
        columns = len(_AXES) * self.sample_indices[steps] + axes
        return sparse.csr_array((effects[steps, axes], (steps, columns)), (len(effects), len(_AXES) * sample_count))


def _equations(steps: _Steps, sample_count: int) -> tuple[sparse.csr_array, np.ndarray]:
    """Returns the matrix and the targets of linear equations for the moves, each with an error of variance 1.

    They say that people keep their size, that they are slow, and that they keep their velocity.
    """
    jitter = 2 * (_JITTER_HEIGHTS / steps.seconds) ** 2  # the variance that it gives a velocity
    equations = [
        (steps.camera_effect(_HEIGHT, sample_count), steps.velocities[:, _HEIGHT], 4 * jitter + _GROWTH_STD**2)
    ]
    first = steps.continued
    acceleration_variances = (3 * jitter + _ACCELERATION_STD**2 * steps.seconds)[first]
    for axis in (_X, _Y):
        effect = steps.camera_effect(axis, sample_count)
        velocities = steps.velocities[:, axis]
        equations.append((effect, velocities, jitter + PRIOR_SPEED**2))
        accelerations = velocities[first + 1] - velocities[first]
        equations.append((effect[first + 1] - effect[first], accelerations, acceleration_variances))
    matrices, targets, variances = zip(*equations, strict=True)
    weights = 1 / np.sqrt(np.concatenate(variances))
    return sparse.diags_array(weights) @ sparse.vstack(matrices), weights * np.concatenate(targets)


def _fit_moves(steps: _Steps, times: np.ndarray) -> np.ndarray:
    """Returns the camera's move up to each of the samples at these times, by reweighted least squares: [samples, 3]."""
    matrix, targets = _equations(steps, len(times))
    intervals = np.diff(times, prepend=times[0] - 1)
    prior = sparse.diags_array(1 / np.square(np.outer(intervals, _CAMERA_SPEEDS)).ravel())
    weights = np.ones(len(targets))
    for _ in range(_FIT_ITERATIONS):
        weighted = matrix.T @ sparse.diags_array(weights)
        moves = spsolve((weighted @ matrix + prior).tocsc(), weighted @ targets)
        weights = 1 / (1 + np.square((matrix @ moves - targets) / _OUTLIER_DEVIATIONS))
    return moves.reshape(len(times), len(_AXES))


def compensate_camera_motion(boxes: Boxes, tracks: list[np.ndarray], sample_rate: SampleRate) -> Boxes:
    """Returns the boxes as a fixed camera would have seen them. Each track is the rows of what is probably one person.

    If the camera does move, the corners are no longer in pixels.
    """
    if not tracks:
        return boxes
    centred = replace(boxes, corners=(boxes.corners - np.tile(boxes.centres.mean(0), 2)) / np.median(boxes.heights))
    times, sample_indices = np.unique(boxes.times, return_inverse=True)
    steps = _Steps.of(tracks, np.column_stack([centred.centres, centred.heights]), sample_indices, sample_rate)
    if steps.agreement() < _MOVING_AGREEMENT:
        return boxes
    moves = _fit_moves(steps, times)
    zooms = np.exp(np.cumsum(moves[:, _ZOOM]).clip(-_MAX_LOG_ZOOM, _MAX_LOG_ZOOM))
    halfway_zooms = zooms * np.exp(-moves[:, _ZOOM] / 2)
    shifts = np.cumsum(moves[:, [_X, _Y]] / halfway_zooms[:, None], axis=0)
    return replace(boxes, corners=centred.corners / zooms[sample_indices, None] - np.tile(shifts[sample_indices], 2))
