"""Mends the boxes of finished tracks: it takes out the detector's jitter, and fills short gaps."""

from dataclasses import replace

import numpy as np

from reid_sparse.tracking.boxes.table import Boxes

_SMOOTHED_SECONDS = 0.3  # on each side of a box; more would smooth away the shaking of a camera too
_LONGEST_FILLED_GAP = 2.0  # seconds


def smoothed(boxes: Boxes) -> Boxes:
    """Returns the boxes, each moved onto a straight line that is fitted to its track around it."""
    corners = boxes.corners.copy()
    for rows in boxes.by_track():
        times = boxes.times[rows]
        firsts = np.searchsorted(times, times - _SMOOTHED_SECONDS)
        ends = np.searchsorted(times, times + _SMOOTHED_SECONDS, side="right")
        for row, first, end in zip(rows, firsts, ends, strict=True):
            near = boxes.corners[rows[first:end]]
            mean_time = times[first:end].mean()
            offsets = times[first:end] - mean_time
            slope = offsets @ near / (offsets @ offsets or 1)
            fitted = near.mean(0) + slope * (boxes.times[row] - mean_time)
            if (fitted[2:] > fitted[:2]).all():
                corners[row] = fitted
    return replace(boxes, corners=corners)


def boxes_in_gaps(boxes: Boxes, after_frame: int = 0) -> Boxes:
    """Returns a box for each frame of a track's short gaps, on the straight line across.

    Only gaps that end after `after_frame` are filled.
    """
    filled = []
    for rows in boxes.by_track():
        frames = boxes.frames[rows]
        is_filled = (np.diff(boxes.times[rows]) <= _LONGEST_FILLED_GAP) & (frames[1:] > after_frame)
        missed = np.setdiff1d(np.arange(frames[0], frames[-1]), frames)
        missed = missed[is_filled[np.searchsorted(frames, missed) - 1]]
        edges = [np.interp(missed, frames, edge) for edge in boxes.corners[rows].T]
        filled.append(
            Boxes(
                frames=missed,
                times=np.interp(missed, frames, boxes.times[rows]),
                corners=np.stack(edges, axis=1),
                scores=np.interp(missed, frames, boxes.scores[rows]),
                tracks=np.full(len(missed), boxes.tracks[rows[0]]),
                embeddings=np.zeros((len(missed), 0), np.float16),
            )
        )
    return Boxes.concatenated(filled)
