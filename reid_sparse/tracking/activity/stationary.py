"""Keeps the box of somebody who stands still, and whom the detector is therefore no longer shown."""

from dataclasses import dataclass

import numpy as np

from reid_sparse.tracking.activity.change import cells_of, changed_cells
from reid_sparse.tracking.boxes.table import HELD_SCORE, Boxes
from reid_sparse.tracking.footage.frames import Size
from reid_sparse.tracking.linking.duplicates import box_ious
from reid_sparse.tracking.linking.motion import SURE_SCORE

_GONE_SHARE = 0.1  # of a box's cells; once so many have changed, it must be found again
_SAME_IOU = 0.5


@dataclass
class _Place:
    corners: np.ndarray
    has_changed: np.ndarray | bool = False  # each of its cells, since the box was found


class Holder:
    """Takes the looks of a stream in order. Boxes are in frames of `size`."""

    def __init__(self, size: Size) -> None:
        self._size = size
        self._places: list[_Place] = []
        self._thumbnail: np.ndarray | None = None  # of the last look, unless that was passed over
        self._held: Boxes | None = None

    def _boxes(self) -> Boxes:
        corners = np.array([place.corners for place in self._places])
        return Boxes.of_frame(0, 0, corners, np.full(len(corners), HELD_SCORE))

    def passed_over(self) -> Boxes:
        """Returns the boxes of a look for which nothing has changed."""
        self._thumbnail = None
        if self._held is None:
            self._held = self._boxes()
        return self._held

    def searched(self, found: Boxes, thumbnail: np.ndarray, reference: np.ndarray | None) -> Boxes:
        """Returns the boxes that were found in a look, and after them those that are still held."""
        places = self._places
        if places and len(found):
            ious = box_ious(np.array([place.corners for place in places]), found.corners)
            best_ious = ious[:, found.scores >= SURE_SCORE].max(1, initial=0)
            places = [place for place, iou in zip(places, best_ious, strict=True) if iou < _SAME_IOU]
        if places:
            changed = changed_cells(reference if self._thumbnail is None else self._thumbnail, thumbnail)
            places = [] if changed.all() else places
            for place in places:
                place.has_changed = place.has_changed | changed[cells_of(place.corners, self._size, changed.shape)]
        self._places = [place for place in places if np.mean(place.has_changed) < _GONE_SHARE]
        held = self._boxes()
        self._places += map(_Place, found.corners[found.scores >= SURE_SCORE])
        self._thumbnail = thumbnail
        self._held = None
        return Boxes.concatenated([found, held])
