"""How often the footage was looked at, and what follows from that. A look is a frame in which people were sought."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

# A person may be unseen for 3 seconds. At a slow pace that is too few looks, since one pillar can hide them in several.
_PACE_SECONDS = (0.5, 1.0, 2.0)  # from one look to the next
_GAP_LOOKS = (4.5, 4.5, 3.5)  # from the last box before a gap to the first after it, at each of those paces
_MIN_GAP_SECONDS = 3.0
_LEAD_IN_SECONDS = 3.0  # for which a person is seen before a gap, to know their looks and their velocity
_LEAD_IN_LOOKS = 1.5
_PACE_WINDOW_LOOKS = 7  # over which the pace is measured, so that a pause in the footage is no slow pace
_QUICK_INTERVAL_SECONDS = 0.3  # within it, a walker's box still overlaps the one before
_MIN_INTERVAL_SECONDS = 1e-3
_MIN_REGULAR_STEPS = 2  # between looks with boxes, before these count as a rhythm


def _intervals(look_times: np.ndarray) -> np.ndarray:
    """Returns the usual seconds between looks, around each look. A single look has no next one, and gets infinity."""
    if len(look_times) < 2:
        return np.full(len(look_times), np.inf)
    steps = median_filter(np.diff(look_times), _PACE_WINDOW_LOOKS, mode="mirror").clip(min=_MIN_INTERVAL_SECONDS)
    return np.maximum(np.append(steps[0], steps), np.append(steps, steps[-1]))


def _stride(looks_with_boxes: np.ndarray) -> int:
    """Returns N if only every Nth look has boxes, as when the user's detector skipped frames, and otherwise 1."""
    steps = np.diff(looks_with_boxes)
    if not len(steps):
        return 1
    stride = int(np.quantile(steps, 0.25, method="lower"))
    regular_steps = np.count_nonzero((abs(steps - stride) <= 1) | (steps % stride == 0))
    return stride if regular_steps >= max(_MIN_REGULAR_STEPS, len(steps) / 2) else 1


def _longest_gaps(intervals: np.ndarray) -> np.ndarray:
    return np.maximum(_MIN_GAP_SECONDS, intervals * np.interp(intervals, _PACE_SECONDS, _GAP_LOOKS))


def _slowest_interval(look_times: np.ndarray) -> np.ndarray:
    return _intervals(look_times).max() if len(look_times) > 1 else np.zeros(())


def longest_gap(look_times: np.ndarray) -> float:
    """Returns the seconds for which a person may be unseen and keep the track, at the slowest pace of these looks."""
    return float(_longest_gaps(_slowest_interval(look_times)))


def context_seconds(look_times: np.ndarray) -> float:
    """Returns how many seconds of earlier boxes `link` needs in order to go on with their tracks."""
    return longest_gap(look_times) + max(_LEAD_IN_SECONDS, _LEAD_IN_LOOKS * float(_slowest_interval(look_times)))


@dataclass(frozen=True)
class Pace:
    """The pace of the looks at each box of a table. Looks that the user's detector skipped do not count."""

    times: np.ndarray  # [n]
    looks: np.ndarray  # [n]: how many looks came before the box
    intervals: np.ndarray  # [n]: the seconds from one look to the next
    longest_gaps: np.ndarray  # [n]: the seconds within which the box's person must be seen again
    is_quick: np.ndarray  # [n]: whether the looks are so close that motion alone can follow a person
    look_count: float

    @classmethod
    def measure(cls, box_times: np.ndarray, look_times: np.ndarray) -> "Pace":
        looks = np.searchsorted(look_times, box_times)
        stride = _stride(np.unique(looks))
        intervals = _intervals(look_times)[looks] * stride
        is_quick = intervals <= _QUICK_INTERVAL_SECONDS
        return cls(box_times, looks / stride, intervals, _longest_gaps(intervals), is_quick, len(look_times) / stride)

    def __getitem__(self, rows: np.ndarray) -> "Pace":
        columns = (self.times, self.looks, self.intervals, self.longest_gaps, self.is_quick)
        times, looks, intervals, longest_gaps, is_quick = (column[rows] for column in columns)
        return Pace(times, looks, intervals, longest_gaps, is_quick, self.look_count)

    def is_next_look(self, earlier_rows: np.ndarray, later_rows: np.ndarray) -> np.ndarray:
        """Returns whether two boxes are of successive looks, with no long pause in the footage between them."""
        looks_apart = np.round(self.looks[later_rows] - self.looks[earlier_rows])
        seconds_apart = self.times[later_rows] - self.times[earlier_rows]
        return (looks_apart == 1) & (seconds_apart <= self.longest_gaps[earlier_rows])


def pairs_apart(times: np.ndarray, tracks: list[np.ndarray], seconds: float) -> np.ndarray:
    """Returns each row of the tracks, beside the first of its track that comes at least `seconds` later: [pairs, 2]."""
    pairs = [np.zeros((0, 2), int)]
    for rows in tracks:
        later = np.searchsorted(times[rows], times[rows] + seconds)
        has_later = later < len(rows)
        pairs.append(np.column_stack([rows[has_later], rows[later[has_later]]]))
    return np.concatenate(pairs)
