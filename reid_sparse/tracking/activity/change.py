"""Compares two thumbnails of one scene. A thumbnail has the mean colour of each cell, which is a square of 8 pixels."""

import numpy as np
from scipy import ndimage

from reid_sparse.tracking.footage.frames import Size

# In levels of brightness or of colour, from 0 to 255.
_MIN_CHANGE_LEVELS = 8  # that is a change
_MAX_NOISE_LEVELS = 20  # a larger one is a change however noisy the footage is
_DARK_LEVEL = 16  # is added to a brightness before it is divided by

_NOISE_MEDIANS = 7  # how far a change lies above the median difference; it is 4.7 standard deviations
_MIN_CELLS = 3  # that touch; a person of 48 pixels covers about 12
_LIGHT_CELLS = 25  # across the area in which the light is taken to change alike

EIGHT_NEIGHBOURS = np.ones((3, 3), bool)


def _cell_differences(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return (np.maximum(before, after) - np.minimum(before, after)).max(0)


def differing_cells(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Returns the cells that differ for any reason: [rows, columns]. Both thumbnails are of one size."""
    return _cell_differences(before, after) > _MIN_CHANGE_LEVELS


def match_lighting(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Returns the first thumbnail in the light of the second: with its local brightness and tint."""
    before, after = before.astype(np.float32), after.astype(np.float32)
    around_before, around_after = (
        ndimage.uniform_filter(thumbnail, _LIGHT_CELLS, axes=(1, 2)) for thumbnail in (before, after)
    )
    adjusted = before + around_after - around_before
    gain = (around_after[0] + _DARK_LEVEL) / (around_before[0] + _DARK_LEVEL)
    adjusted[0] = (before[0] + _DARK_LEVEL) * gain - _DARK_LEVEL
    return adjusted


def changed_cells(before: np.ndarray | None, after: np.ndarray, ignored: np.ndarray | None = None) -> np.ndarray:
    """Returns the cells in which something has come, gone or moved. Noise and a change of light do not count.

    If there is no earlier thumbnail of the same size, all cells have changed.
    """
    if before is None or before.shape != after.shape:
        return np.ones(after.shape[1:], bool)
    changed = differing_cells(before, after)
    if ignored is not None and ignored.shape == changed.shape:
        changed &= ~ignored
    if np.count_nonzero(changed) < _MIN_CELLS:
        return np.zeros_like(changed)
    differences = np.minimum(_cell_differences(before, after), _cell_differences(match_lighting(before, after), after))
    noise = _NOISE_MEDIANS * np.median(differences[::2, ::2])
    changed &= differences > np.clip(noise, _MIN_CHANGE_LEVELS, _MAX_NOISE_LEVELS)
    patches, _ = ndimage.label(changed, EIGHT_NEIGHBOURS)
    return changed & (np.bincount(patches.ravel()) >= _MIN_CELLS)[patches]


def cells_of(corners: np.ndarray, size: Size, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Returns the rows and the columns that a box touches, in a mask of this shape over a frame of this size."""
    left, top, right, bottom = (corners * np.tile(np.divide(shape[::-1], size), 2)).clip(min=0)
    return slice(int(top), int(np.ceil(bottom))), slice(int(left), int(np.ceil(right)))
