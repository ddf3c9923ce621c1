"""Compares two thumbnails of one view. A thumbnail has the mean colour of each cell, which is a square of 8 pixels."""

import numpy as np
from scipy import ndimage

from reid_sparse.tracking.footage.frames import Size

# In levels of brightness or of colour, from 0 to 255.
_LEAST_STEP = 8  # that is a change
_LARGEST_NOISE_STEP = 20  # a larger one is a change however noisy the footage is
_DARK_LEVEL = 16  # is added to a brightness before it is divided by

_NOISE_MEDIANS = 7  # how far a change lies above the median step; it is 4.7 standard deviations
_LEAST_CELLS = 3  # that touch; a person of 48 pixels covers about 12
_LIGHT_CELLS = 25  # across the area in which the light is taken to change alike

TOUCHING = np.ones((3, 3), bool)


def _steps(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return (np.maximum(before, after) - np.minimum(before, after)).max(0)


def differing_cells(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Returns the cells that differ for any reason: [rows, columns]. Both thumbnails are of one size."""
    return _steps(before, after) > _LEAST_STEP


def relit(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Returns the first thumbnail in the light of the second: with its local brightness and tint."""
    before, after = before.astype(np.float32), after.astype(np.float32)
    around_before, around_after = (ndimage.uniform_filter(one, _LIGHT_CELLS, axes=(1, 2)) for one in (before, after))
    result = before + around_after - around_before
    gain = (around_after[0] + _DARK_LEVEL) / (around_before[0] + _DARK_LEVEL)
    result[0] = (before[0] + _DARK_LEVEL) * gain - _DARK_LEVEL
    return result


def changed_cells(before: np.ndarray | None, after: np.ndarray, ignored: np.ndarray | None = None) -> np.ndarray:
    """Returns the cells in which something has come, gone or moved. Noise and a change of light do not count.

    If there is no earlier thumbnail of the same size, all cells have changed.
    """
    if before is None or before.shape != after.shape:
        return np.ones(after.shape[1:], bool)
    changed = differing_cells(before, after)
    if ignored is not None and ignored.shape == changed.shape:
        changed &= ~ignored
    if np.count_nonzero(changed) < _LEAST_CELLS:
        return np.zeros_like(changed)
    steps = np.minimum(_steps(before, after), _steps(relit(before, after), after))
    noise = _NOISE_MEDIANS * np.median(steps[::2, ::2])
    changed &= steps > np.clip(noise, _LEAST_STEP, _LARGEST_NOISE_STEP)
    patches, _ = ndimage.label(changed, TOUCHING)
    return changed & (np.bincount(patches.ravel()) >= _LEAST_CELLS)[patches]


def cells_of(corners: np.ndarray, size: Size, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Returns the rows and the columns that a box touches, in a mask of this shape over a frame of this size."""
    left, top, right, bottom = (corners * np.tile(np.divide(shape[::-1], size), 2)).clip(min=0)
    return slice(int(top), int(np.ceil(bottom))), slice(int(left), int(np.ceil(right)))
