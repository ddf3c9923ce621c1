"""Says where the other people are around each tracked box: in a track or not, and detected or missed."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from reid_sparse.data.masking import hidden_share
from reid_sparse.index import Box
from reid_sparse.tracking import NO_TRACK, Boxes, covered_shares

_EXTRAPOLATION_SECONDS = 1.0  # for which a person is taken to be where their track begins or ends
_MAX_MISSED_FRAMES = 2  # a gap of so few is filled however long they last, as in a time lapse
# A box in no track is a second box on a tracked person if it is much the same as theirs, or lies mostly inside it.
_SECOND_BOX_MIN_IOU = 0.5
_SECOND_BOX_MIN_INSIDE_SHARE = 0.8


def _missed_boxes(tracked: Boxes, longest_gap: float) -> Iterator[Boxes]:
    """Yields boxes for where people probably were while the detector missed them.

    Those in a track's gap have its number. Those before and after it have none, as the person may go on under another.
    """
    frames, first_rows = np.unique(tracked.frames, return_index=True)
    times = tracked.times[first_rows]
    for rows in tracked.by_track():
        missed_frames = np.diff(frames.searchsorted(tracked.frames[rows])) - 1
        was_away = (np.diff(tracked.times[rows]) > longest_gap) & (missed_frames > _MAX_MISSED_FRAMES)
        for run in np.split(rows, np.flatnonzero(was_away) + 1):
            run_boxes = tracked[run]
            start = times.searchsorted(run_boxes.times[0] - _EXTRAPOLATION_SECONDS)
            end = times.searchsorted(run_boxes.times[-1] + _EXTRAPOLATION_SECONDS, side="right")
            missed = start + np.flatnonzero(~np.isin(frames[start:end], run_boxes.frames))
            is_in_gap = (run_boxes.frames[0] < frames[missed]) & (frames[missed] < run_boxes.frames[-1])
            yield Boxes(
                frames=frames[missed],
                times=times[missed],
                corners=np.column_stack(
                    [np.interp(frames[missed], run_boxes.frames, edge) for edge in run_boxes.corners.T]
                ),
                scores=np.zeros(len(missed)),
                tracks=np.where(is_in_gap, run_boxes.tracks[0], NO_TRACK),
                embeddings=np.zeros((len(missed), 0), np.float16),
            )


class Bystanders:
    """The people in the frames of `tracked`. `detections` is all boxes of these frames, in a track or not.

    `adjacent` is tracked boxes just before and after. Somebody who is unseen for over `longest_gap` seconds was away.
    """

    def __init__(self, tracked: Boxes, detections: Boxes, adjacent: Boxes, longest_gap: float) -> None:
        tracked = tracked.without_embeddings()
        unnumbered = replace(detections.without_embeddings(), tracks=np.full(len(detections), NO_TRACK))
        self._tracked_count = len(tracked)
        missed = _missed_boxes(Boxes.concatenated([tracked, adjacent]), longest_gap)
        self._everyone = Boxes.concatenated([tracked, unnumbered, *missed])
        self._rows_by_frame = {int(self._everyone.frames[rows[0]]): rows for rows in self._everyone.by_frame()}

    def _others(self, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yields each tracked row of a frame, with the other people's rows, and those of them that overlap it."""
        tracks = self._everyone.tracks[rows]
        covered = covered_shares(self._everyone.corners[rows])
        with np.errstate(divide="ignore"):
            iou = 1 / (1 / covered + 1 / covered.T - 1)
        is_second_box = (iou >= _SECOND_BOX_MIN_IOU) | (covered.T >= _SECOND_BOX_MIN_INSIDE_SHARE)
        is_other = np.where(tracks == NO_TRACK, ~is_second_box, tracks != tracks[:, None])
        is_overlapping = is_other & (covered > 0)
        for index in np.flatnonzero(rows < self._tracked_count):
            yield rows[index], rows[is_other[index]], rows[is_overlapping[index]]

    def hidden_shares(self) -> np.ndarray:
        """Returns for each tracked box the most that masking one other person hides of it, from 0 to 1."""
        boxes = self._everyone.corners.tolist()
        shares = np.zeros(self._tracked_count)
        for rows in self._rows_by_frame.values():
            for row, _, overlapping in self._others(rows):
                shares[row] = max((hidden_share(boxes[row], boxes[other]) for other in overlapping), default=0)
        return shares

    def around(self, frame: int) -> dict[int, list[Box]]:
        """Returns the other people's boxes for each track of a frame."""
        everyone = self._everyone
        others_by_row = self._others(self._rows_by_frame[frame])
        return {int(everyone.tracks[row]): everyone.corners[others].tolist() for row, others, _ in others_by_row}
