"""How often the footage was looked at, and what follows from that. A look is a frame in which people were sought."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

_GAP_SECONDS = 3.0  # for which a person may be unseen, at any pace
_GAP_LOOKS = 2.5  # the same at a slow pace, where it lets a person be missed once
_CONTEXT_GAPS = 2  # one for the gap itself, and one for seeing the person before it
_PACE_WINDOW_LOOKS = 7  # over which the pace is measured, so that a pause in the footage is no slow pace
_LEAST_REGULAR_STEPS = 2  # between looks with boxes, before these count as a rhythm


def _intervals(look_times: np.ndarray) -> np.ndarray:
    """Returns the usual seconds between looks, around each look. A single look has no next one, and gets infinity."""
    if len(look_times) < 2:
        return np.full(len(look_times), np.inf)
    steps = median_filter(np.diff(look_times), _PACE_WINDOW_LOOKS, mode="mirror")
    return np.maximum(np.append(steps[0], steps), np.append(steps, steps[-1]))


def _stride(looks_with_boxes: np.ndarray) -> int:
    """Returns N if only every Nth look has boxes, as when the user's detector skipped frames, and otherwise 1."""
    steps = np.diff(looks_with_boxes)
    if not len(steps):
        return 1
    stride = int(np.quantile(steps, 0.25, method="lower"))
    regular_steps = np.count_nonzero(abs(steps - stride) <= 1)
    return stride if regular_steps >= max(_LEAST_REGULAR_STEPS, len(steps) / 2) else 1


def _gaps(intervals: np.ndarray) -> np.ndarray:
    return np.maximum(_GAP_SECONDS, _GAP_LOOKS * intervals)


def longest_gap(look_times: np.ndarray) -> float:
    """Returns the seconds for which a person may be unseen and keep the track, at the slowest pace of these looks."""
    if len(look_times) < 2:
        return _GAP_SECONDS
    return float(_gaps(_intervals(look_times)).max())


def context_seconds(look_times: np.ndarray) -> float:
    """Returns how many seconds of earlier boxes `link` needs in order to go on with their tracks."""
    return _CONTEXT_GAPS * longest_gap(look_times)


@dataclass(frozen=True)
class Pace:
    """The pace of the looks at each box of a table. Looks that the detector skipped do not count."""

    looks: np.ndarray  # [n]: how many looks came before the box
    intervals: np.ndarray  # [n]: the seconds from one look to the next
    look_count: float

    @classmethod
    def measure(cls, box_times: np.ndarray, look_times: np.ndarray) -> "Pace":
        looks = np.searchsorted(look_times, box_times)
        stride = _stride(np.unique(looks))
        return cls(looks / stride, _intervals(look_times)[looks] * stride, len(look_times) / stride)

    @property
    def longest_gaps(self) -> np.ndarray:
        """Returns the seconds for which each box's person may be unseen after it: [n]."""
        return _gaps(self.intervals)
