"""Measures the sample rate, which is how often the footage was given to a detector, and what follows from it."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter

# A person may be unseen for 3 seconds. At a low rate that is too few samples, since a pillar can hide them in several.
_INTERVALS_SECONDS = (0.5, 1.0, 2.0)  # from one sample to the next
_GAP_SAMPLES = (4.5, 4.5, 3.5)  # from the last box before a gap to the first after it, at each of those intervals
_MIN_GAP_SECONDS = 3.0
_LEAD_IN_SECONDS = 3.0  # for which a person is seen before a gap, to know their appearance and their velocity
_LEAD_IN_SAMPLES = 1.5
_RATE_WINDOW_SAMPLES = 7  # over which the rate is measured, so that a pause in the footage is no low rate
_HIGH_RATE_INTERVAL_SECONDS = 0.3  # within it, a walker's box still overlaps the one before
_MIN_INTERVAL_SECONDS = 1e-3
_MIN_REGULAR_STEPS = 2  # between samples with boxes, before these count as a rhythm


def _intervals(sample_times: np.ndarray) -> np.ndarray:
    """Returns the usual seconds between samples, around each sample. A single one gets infinity."""
    if len(sample_times) < 2:
        return np.full(len(sample_times), np.inf)
    steps = median_filter(np.diff(sample_times), _RATE_WINDOW_SAMPLES, mode="mirror").clip(min=_MIN_INTERVAL_SECONDS)
    return np.maximum(np.append(steps[0], steps), np.append(steps, steps[-1]))


def _stride(samples_with_boxes: np.ndarray) -> int:
    """Returns N if only every Nth sample has boxes, as when the user's detector skipped frames, and otherwise 1."""
    steps = np.diff(samples_with_boxes)
    if not len(steps):
        return 1
    stride = int(np.quantile(steps, 0.25, method="lower"))
    regular_steps = np.count_nonzero((abs(steps - stride) <= 1) | (steps % stride == 0))
    return stride if regular_steps >= max(_MIN_REGULAR_STEPS, len(steps) / 2) else 1


def _longest_gaps(intervals: np.ndarray) -> np.ndarray:
    return np.maximum(_MIN_GAP_SECONDS, intervals * np.interp(intervals, _INTERVALS_SECONDS, _GAP_SAMPLES))


def _slowest_interval(sample_times: np.ndarray) -> np.ndarray:
    return _intervals(sample_times).max() if len(sample_times) > 1 else np.zeros(())


def longest_gap(sample_times: np.ndarray) -> float:
    """Returns the seconds for which a person may be unseen and keep the track, at these samples' lowest rate."""
    return float(_longest_gaps(_slowest_interval(sample_times)))


def context_seconds(sample_times: np.ndarray) -> float:
    """Returns how many seconds of earlier boxes `link` needs in order to go on with their tracks."""
    return longest_gap(sample_times) + max(_LEAD_IN_SECONDS, _LEAD_IN_SAMPLES * float(_slowest_interval(sample_times)))


@dataclass(frozen=True)
class SampleRate:
    """The sample rate at each box of a table. Samples that the user's detector skipped do not count."""

    times: np.ndarray  # [n]
    sample_indices: np.ndarray  # [n]: how many samples came before the box
    intervals: np.ndarray  # [n]: the seconds from one sample to the next
    longest_gaps: np.ndarray  # [n]: the seconds within which the box's person must be seen again
    is_high: np.ndarray  # [n]: whether the samples are so close that motion alone can follow a person
    sample_count: float

    @classmethod
    def measure(cls, box_times: np.ndarray, sample_times: np.ndarray) -> "SampleRate":
        sample_indices = np.searchsorted(sample_times, box_times)
        stride = _stride(np.unique(sample_indices))
        intervals = _intervals(sample_times)[sample_indices] * stride
        is_high = intervals <= _HIGH_RATE_INTERVAL_SECONDS
        return cls(
            box_times, sample_indices / stride, intervals, _longest_gaps(intervals), is_high, len(sample_times) / stride
        )

    def __getitem__(self, rows: np.ndarray) -> "SampleRate":
        columns = (self.times, self.sample_indices, self.intervals, self.longest_gaps, self.is_high)
        times, sample_indices, intervals, longest_gaps, is_high = (column[rows] for column in columns)
        return SampleRate(times, sample_indices, intervals, longest_gaps, is_high, self.sample_count)

    def is_next_sample(self, earlier_rows: np.ndarray, later_rows: np.ndarray) -> np.ndarray:
        """Returns whether two boxes are of successive samples, with no long pause in the footage between them."""
        samples_apart = np.round(self.sample_indices[later_rows] - self.sample_indices[earlier_rows])
        seconds_apart = self.times[later_rows] - self.times[earlier_rows]
        return (samples_apart == 1) & (seconds_apart <= self.longest_gaps[earlier_rows])


def pairs_apart(times: np.ndarray, tracks: list[np.ndarray], seconds: float) -> np.ndarray:
    """Returns each row of the tracks, beside the first of its track that comes at least `seconds` later: [pairs, 2]."""
    pairs = [np.zeros((0, 2), int)]
    for rows in tracks:
        later = np.searchsorted(times[rows], times[rows] + seconds)
        has_later = later < len(rows)
        pairs.append(np.column_stack([rows[has_later], rows[later[has_later]]]))
    return np.concatenate(pairs)
