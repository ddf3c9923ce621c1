"""Decides by the probes of a stream which samples need the detector. A probe is the thumbnail of one frame."""

from collections import deque
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from reid_sparse.tracking.activity.change import EIGHT_NEIGHBOURS, changed_cells, differing_cells, match_lighting

_REMEMBERED_PROBES = 16
_LINGER_SECONDS = 1.0  # for which the detector still runs after a change, so that somebody who stops is found twice

# The seconds of a burnt-in clock are a small patch that differs in nearly every probe.
_MIN_CLOCK_PROBES = 4
_CLOCK_SHARE = 0.75  # of the remembered probes
_CLOCK_RIM_SHARE = 0.3  # for the cells that only some digits reach
_CALM_SHARE = 0.1  # of all cells; if more differ in the same light, a probe tells nothing about a clock
_TALLEST_CLOCK_SHARE = 0.08  # of the frame's height
_TALLEST_CLOCK_CELLS = 7  # in a small frame
_WIDEST_CLOCK_HEIGHTS = 2
_MINUTES_HEIGHTS = 1.5  # how far to the left of the seconds the last digit of the minutes may begin


class ReferenceThumbnail(NamedTuple):
    """What a sample is compared with, to find where it has changed."""

    thumbnail: np.ndarray | None = None  # without one, all of it has
    ignored: np.ndarray | None = None  # cells


class _Probe(NamedTuple):
    time: float
    reference: ReferenceThumbnail


def _dilated(cells: np.ndarray) -> np.ndarray:
    """Dilates a mask by one cell. SciPy takes five times as long, and this is done for every probe."""
    padded = np.pad(cells, 1)
    rows = padded[:-2] | padded[1:-1] | padded[2:]
    return rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:]


def _clock_cells(shares: np.ndarray) -> np.ndarray:
    """Returns the cells of a clock's last digits. `shares` says how often each cell has differed."""
    clock = np.zeros(shares.shape, bool)
    tallest = max(_TALLEST_CLOCK_CELLS, _TALLEST_CLOCK_SHARE * len(shares))
    for rows, columns in ndimage.find_objects(ndimage.label(shares > _CLOCK_RIM_SHARE, EIGHT_NEIGHBOURS)[0]):
        height = rows.stop - rows.start
        is_small = height <= tallest and columns.stop - columns.start <= _WIDEST_CLOCK_HEIGHTS * tallest
        if is_small and shares[rows, columns].max() >= _CLOCK_SHARE:
            clock[rows, max(0, columns.start - round(_MINUTES_HEIGHTS * height)) : columns.stop] = True
    return clock


class MotionGate:
    """Takes probes in the order of time. Each sample is asked about as soon as a probe at or after it is added."""

    def __init__(self) -> None:
        self._probes: deque[_Probe] = deque(maxlen=_REMEMBERED_PROBES)
        self._differences: deque[np.ndarray] = deque(maxlen=_REMEMBERED_PROBES)
        self._clock_mask: np.ndarray | None = None
        self._last_change_time = np.inf  # the time of the last probe that showed one
        self._last_sample_time = -np.inf

    def _learn_clock(self, before: np.ndarray | None, after: np.ndarray) -> None:
        if before is None or before.shape != after.shape:
            self._differences.clear()
            self._clock_mask = None
            return
        differing = differing_cells(before, after)
        if differing.mean() > _CALM_SHARE:
            differing &= differing_cells(match_lighting(before, after), after)
        if differing.mean() > _CALM_SHARE:
            return
        self._differences.append(_dilated(differing))
        if len(self._differences) >= _MIN_CLOCK_PROBES:
            counts = np.array(self._differences).sum(0, np.uint8)
            self._clock_mask = _clock_cells(counts / np.float32(len(self._differences)))

    def add(self, time: float, thumbnail: np.ndarray | None) -> None:
        """Takes the next probe. With no thumbnail, anything may have happened up to this time."""
        before = self._probes[-1].reference.thumbnail if self._probes else None
        if thumbnail is None or changed_cells(before, thumbnail, self._clock_mask).any():
            self._last_change_time = time
        if thumbnail is not None:
            self._learn_clock(before, thumbnail)
        self._probes.append(_Probe(time, ReferenceThumbnail(thumbnail, self._clock_mask)))

    def reference_for(self, time: float) -> ReferenceThumbnail | None:
        """Returns what the next sample is to be compared with, or None if nothing has changed for it to see."""
        since = min(self._last_sample_time, time - _LINGER_SECONDS)
        self._last_sample_time = time
        if self._last_change_time <= since:
            return None
        earlier = (probe.reference for probe in reversed(self._probes) if probe.time <= since)
        return next((reference for reference in earlier if reference.thumbnail is not None), ReferenceThumbnail())
