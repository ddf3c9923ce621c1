"""Repeats the boxes of stationary people, whom the detector is no longer shown since nothing changes there."""

from dataclasses import dataclass

import numpy as np

from reid_sparse.tracking.activity.change import cells_of, changed_cells
from reid_sparse.tracking.boxes.table import STATIONARY_SCORE, Boxes
from reid_sparse.tracking.footage.frames import Size
from reid_sparse.tracking.linking.duplicates import box_ious
from reid_sparse.tracking.linking.motion import CONFIDENT_SCORE

_GONE_SHARE = 0.1  # of a box's cells; once so many have changed, it must be found again
_SAME_IOU = 0.5


@dataclass
class _WatchedBox:
    corners: np.ndarray
    has_changed: np.ndarray | bool = False  # each of its cells, since the box was found


class StationaryBoxes:
    """Takes the samples of a stream in order. Boxes are in frames of `size`."""

    def __init__(self, size: Size) -> None:
        self._size = size
        self._watched: list[_WatchedBox] = []
        self._thumbnail: np.ndarray | None = None  # of the last sample, unless that was skipped
        self._unchanged_boxes: Boxes | None = None

    def _boxes(self) -> Boxes:
        corners = np.array([box.corners for box in self._watched])
        return Boxes.of_frame(0, 0, corners, np.full(len(corners), STATIONARY_SCORE))

    def skip(self) -> Boxes:
        """Returns the boxes of a sample for which nothing has changed."""
        self._thumbnail = None
        if self._unchanged_boxes is None:
            self._unchanged_boxes = self._boxes()
        return self._unchanged_boxes

    def update(self, detections: Boxes, thumbnail: np.ndarray, reference: np.ndarray | None) -> Boxes:
        """Returns the boxes that were found in a sample, and after them those of people who are still stationary."""
        watched = self._watched
        if watched and len(detections):
            ious = box_ious(np.array([box.corners for box in watched]), detections.corners)
            best_ious = ious[:, detections.scores >= CONFIDENT_SCORE].max(1, initial=0)
            watched = [box for box, iou in zip(watched, best_ious, strict=True) if iou < _SAME_IOU]
        if watched:
            changed = changed_cells(reference if self._thumbnail is None else self._thumbnail, thumbnail)
            watched = [] if changed.all() else watched
            for box in watched:
                box.has_changed = box.has_changed | changed[cells_of(box.corners, self._size, changed.shape)]
        self._watched = [box for box in watched if np.mean(box.has_changed) < _GONE_SHARE]
        stationary = self._boxes()
        self._watched += map(_WatchedBox, detections.corners[detections.scores >= CONFIDENT_SCORE])
        self._thumbnail = thumbnail
        self._unchanged_boxes = None
        return Boxes.concatenated([detections, stationary])
