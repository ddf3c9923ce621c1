"""Post-processes finished tracks: it smooths the detector's jitter, and interpolates over short gaps."""

from dataclasses import replace

import numpy as np

from reid_sparse.tracking.boxes.table import Boxes

# On each side of a box.
_POSITION_SECONDS = 0.3  # more would smooth away the shaking of a camera too
_SIZE_SECONDS = 1.0
_MAX_FILLED_GAP_SECONDS = 3.0


def _local_linear_fit(times: np.ndarray, values: np.ndarray, seconds: float) -> np.ndarray:
    """Returns each row of values as a straight line gives it, which is fitted to those within so many seconds."""
    firsts = np.searchsorted(times, times - seconds)
    ends = np.searchsorted(times, times + seconds, side="right")
    fitted = np.empty_like(values)
    for row, (first, end) in enumerate(zip(firsts, ends, strict=True)):
        mean_time = times[first:end].mean()
        offsets = times[first:end] - mean_time
        slope = offsets @ values[first:end] / (offsets @ offsets or 1)
        fitted[row] = values[first:end].mean(0) + slope * (times[row] - mean_time)
    return fitted


def smoothed(boxes: Boxes) -> Boxes:
    """Returns the boxes, with the centre and the size of each fitted to its track around it."""
    corners = boxes.corners.copy()
    log_sizes = np.log(corners[:, 2:] - corners[:, :2])
    for rows in boxes.by_track():
        centres = _local_linear_fit(boxes.times[rows], boxes.centres[rows], _POSITION_SECONDS)
        sizes = np.exp(_local_linear_fit(boxes.times[rows], log_sizes[rows], _SIZE_SECONDS))
        corners[rows] = np.hstack([centres - sizes / 2, centres + sizes / 2])
    return replace(boxes, corners=corners)


def boxes_in_gaps(boxes: Boxes, after_frame: int = 0) -> Boxes:
    """Returns a box for each frame of a track's short gaps, on the straight line across.

    Only gaps that end after `after_frame` are filled.
    """
    filled = []
    for rows in boxes.by_track():
        frames = boxes.frames[rows]
        is_filled = (np.diff(boxes.times[rows]) <= _MAX_FILLED_GAP_SECONDS) & (frames[1:] > after_frame)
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
