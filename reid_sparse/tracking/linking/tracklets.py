"""From boxes to tracks: a tracker follows them by motion, and its tracks are then split and joined by appearance.

A tracklet is a run of boxes that surely show one person. A track is all the boxes of one person's passage.
"""

from dataclasses import replace

import numpy as np

from reid_sparse.tracking.boxes.table import MOST_COVERED, NO_TRACK, Boxes
from reid_sparse.tracking.linking.appearance import Appearance
from reid_sparse.tracking.linking.joining import Joiner
from reid_sparse.tracking.linking.motion import SURE_SCORE, follow
from reid_sparse.tracking.linking.pace import Pace, context_seconds, longest_gap
from reid_sparse.tracking.linking.splitting import split_at_changes, split_at_crossings, split_at_gaps

__all__ = ["context_seconds", "link", "longest_gap"]

_LEAST_SECONDS = 0.3  # for which a person must be surely detected
_LEAST_BOXES = 3
_BRIEF = 2.0  # seconds


def _unbroken_tracklets(boxes: Boxes, followed: np.ndarray, pace: Pace) -> list[np.ndarray]:
    """Returns the tracker's runs of boxes, and each sure box that is in none as a run of its own."""
    tracks = replace(boxes, tracks=followed).by_track()
    tracklets = [part for rows in tracks for part in split_at_gaps(rows, pace)]
    is_loose = (followed == NO_TRACK) & (boxes.tracks == NO_TRACK) & (boxes.scores >= SURE_SCORE)
    return tracklets + list(np.flatnonzero(is_loose)[:, None])


def _is_a_person(track: Boxes, overlaps: np.ndarray, rate: float) -> bool:
    """Whether a track is more than a detector's mistake. Those come and go, or are a second box on somebody."""
    sure_boxes = (track.scores >= SURE_SCORE).sum()
    is_second_box = len(track) < _BRIEF * rate and np.quantile(overlaps, 0.25) > MOST_COVERED
    return sure_boxes >= max(min(_LEAST_BOXES, rate), _LEAST_SECONDS * rate) and not is_second_box


def link(earlier: Boxes, new: Boxes, look_times: np.ndarray, next_track: int) -> Boxes:
    """Returns those of the `new` boxes that are in a track, with its number. Both tables are in the order of frames.

    They may go on with the tracks of the `earlier` boxes. Other tracks are numbered from `next_track`, as they begin.
    `look_times` are those of all frames that were looked at, with or without boxes.
    """
    if not len(new):
        return new
    boxes = Boxes.concatenated([earlier, new])
    pace = Pace.measure(boxes.times, look_times)
    rate = 1 / min(1e3, float(np.median(pace.intervals)))
    followed = np.concatenate([np.full(len(earlier), NO_TRACK), follow(new, rate)])
    numbered = list(boxes.by_track())
    tracklets = _unbroken_tracklets(boxes, followed, pace)
    if not tracklets:
        return Boxes.empty()
    appearance = Appearance.measure(boxes, numbered + tracklets)
    overlaps = boxes.overlaps()
    tracklets = [part for rows in tracklets for part in split_at_crossings(rows, overlaps)]
    tracklets = [part for rows in tracklets for part in split_at_changes(rows, appearance)]
    joined = Joiner(boxes, numbered + tracklets, followed, appearance, pace).tracks()

    tracks = boxes.tracks.copy()
    for rows in sorted(joined, key=lambda rows: rows[0]):
        if tracks[rows[0]] != NO_TRACK:
            tracks[rows] = tracks[rows[0]]
        elif _is_a_person(boxes[rows], overlaps[rows], rate):
            tracks[rows] = next_track
            next_track += 1
    linked = replace(new, tracks=tracks[len(earlier) :])
    return linked[linked.tracks != NO_TRACK]
