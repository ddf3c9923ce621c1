"""An index over time: for each camera, how many items there are in each step, and how much of it is covered."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from reid_sparse.data.footage import counting_order
from reid_sparse.index import Index, Label, TimeSpan, label_key
from reid_sparse.times import FIRST_DATE

_MIN_GAP_SECONDS = 1  # the names of files have only whole seconds


@dataclass(frozen=True)
class Lane:
    """One camera, with a value for each step."""

    camera: Label | None
    counts: list[int]  # of the items that are in view during the step
    uncovered_seconds: list[float]  # all 0 for a camera that has only crops


def _merged(spans: np.ndarray) -> np.ndarray:
    """Returns spans [n, 2] in order, with those that overlap or nearly touch made one."""
    starts, ends = spans[spans[:, 0].argsort()].T
    ends = np.maximum.accumulate(ends)
    gaps = np.flatnonzero(starts[1:] - ends[:-1] >= _MIN_GAP_SECONDS)
    return np.column_stack([starts[np.r_[0, gaps + 1]], ends[np.r_[gaps, -1]]])


def _uncovered_seconds(spans: np.ndarray, edges: np.ndarray) -> np.ndarray:
    if not len(spans):
        return np.diff(edges)
    merged = _merged(spans)
    lengths = merged[:, 1] - merged[:, 0]
    covered_so_far = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()])
    return np.diff(edges) - np.diff(np.interp(edges, merged.ravel(), covered_so_far.ravel()))


class Timeline:
    """The times of an index as it is now. Dates are one clock, and places in undated videos are another."""

    def __init__(self, index: Index) -> None:
        self._cameras = {label_key(camera): camera for camera in index.camera_counts()}
        self._camera_keys, self._first_times, self._last_times = index.item_times()
        covered: dict[int, list[TimeSpan]] = defaultdict(list)
        horizon = index.videos.horizon()
        for recording in index.videos.all():
            if not recording.is_draft:
                key = label_key(recording.camera)
                self._cameras.setdefault(key, recording.camera)
                offset = recording.start or 0
                covered[key] += [(offset + start, offset + end) for start, end in recording.covered_since(horizon)]
        self._covered = {key: np.array(spans) for key, spans in covered.items()}

    @property
    def cameras(self) -> list[Label | None]:
        """All cameras, by name. None stands for the items that name no camera."""
        return sorted(self._cameras.values(), key=lambda camera: (camera is None, counting_order(str(camera).lower())))

    def extent(self, dated: bool) -> TimeSpan | None:
        """Returns the first and the last time of the items and the footage on one clock, if it has any."""
        covered = [spans.ravel() for spans in self._covered.values()]
        times = np.concatenate([self._first_times, self._last_times, *covered])
        times = times[times > FIRST_DATE if dated else times <= FIRST_DATE]
        return (float(times.min()), float(times.max())) if len(times) else None

    def lane(self, camera: Label | None, start: float, end: float, steps: int) -> Lane:
        """Returns a camera's values for so many equal steps from `start` to `end`."""
        key = label_key(camera)
        edges = np.linspace(start, end, steps + 1)
        is_on_camera = self._camera_keys == key
        begun = np.sort(self._first_times[is_on_camera]).searchsorted(edges[1:], side="right")
        ended = np.sort(self._last_times[is_on_camera]).searchsorted(edges[:-1])
        uncovered = _uncovered_seconds(self._covered[key], edges) if key in self._covered else np.zeros(steps)
        return Lane(camera, (begun - ended).tolist(), uncovered.tolist())
