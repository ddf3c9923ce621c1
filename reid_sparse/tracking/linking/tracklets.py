"""From boxes to tracks: a first guess is cut into tracklets, which are joined by appearance and motion together.

A tracklet is a run of boxes that surely show one person. A track is all the boxes of one person's passage.
"""

from dataclasses import replace

import numpy as np

from reid_sparse.tracking.boxes.table import MOST_COVERED, NO_TRACK, Boxes
from reid_sparse.tracking.linking.appearance import Appearance
from reid_sparse.tracking.linking.association import follow_quick_looks, match_slow_looks
from reid_sparse.tracking.linking.camera_motion import steadied
from reid_sparse.tracking.linking.duplicates import without_duplicates
from reid_sparse.tracking.linking.joining import Joiner
from reid_sparse.tracking.linking.motion import SURE_SCORE, Motion, edge_margins
from reid_sparse.tracking.linking.sample_rate import Pace, context_seconds, longest_gap
from reid_sparse.tracking.linking.splitting import split_at_changes, split_at_crossings, split_at_gaps
from reid_sparse.tracking.linking.stationary_chains import HeldBoxes

__all__ = ["context_seconds", "link", "longest_gap"]

_ROUNDS = 2  # of measuring and joining; the second measures on the tracks of the first
_MIN_SURE_SECONDS = 0.3  # for which a person must be surely detected
_MIN_SURE_BOXES = 3  # or those of one second, if that has fewer looks
_BRIEF_TRACK_SECONDS = 2.0
_BRIEF_SLOW_TRACK_BOXES = 2


def _join(boxes: Boxes, pace: Pace, overlaps: np.ndarray, is_held: np.ndarray) -> list[np.ndarray]:
    """Returns the rows of each track. At a slow pace, each box is a tracklet by itself."""
    numbered = list(boxes.by_track())
    followed = follow_quick_looks(boxes, pace)
    runs = [part for rows in replace(boxes, tracks=followed).by_track() for part in split_at_gaps(rows, pace)]
    guesses = [rows[pace.is_quick[rows]] for rows in numbered] + runs + match_slow_looks(boxes, pace)
    # A guess that plainly changes person would teach that one person's looks vary that much.
    appearance = Appearance.measure(boxes, [], overlaps, pace)
    tracks = [part for rows in guesses for part in split_at_changes(rows, appearance, pace)]

    runs = [part for rows in runs for part in split_at_crossings(rows, overlaps)]
    is_loose = (followed == NO_TRACK) & (boxes.tracks == NO_TRACK)
    is_sure = boxes.scores >= SURE_SCORE
    single_boxes = list(np.flatnonzero(is_loose & is_sure)[:, None])
    unsure_rows = np.flatnonzero(is_loose & ~is_sure & ~pace.is_quick)  # ByteTrack has had its pick of the others
    margins = edge_margins(boxes)
    for _ in range(_ROUNDS):
        appearance = Appearance.measure(boxes, tracks, overlaps, pace)
        motion = Motion.measure(steadied(boxes, tracks, pace), tracks, pace, followed, margins, is_held)
        tracklets = [part for rows in runs for part in split_at_changes(rows, appearance, pace)]
        tracks = Joiner(numbered + tracklets + single_boxes, unsure_rows, appearance, motion).tracks()
    return tracks


def _is_a_person(rows: np.ndarray, scores: np.ndarray, overlaps: np.ndarray, pace: Pace) -> bool:
    """Returns whether a track is more than a detector's mistake. Those come and go, or are a second box on somebody."""
    rate = 1 / np.median(pace.intervals[rows])
    needed_boxes = max(_MIN_SURE_SECONDS * rate, min(_MIN_SURE_BOXES, round(rate)))
    brief_boxes = _BRIEF_TRACK_SECONDS * rate
    if not pace.is_quick[rows].any():
        brief_boxes = min(brief_boxes, _BRIEF_SLOW_TRACK_BOXES)
    enough_boxes = pace.look_count / 2  # in a very short clip
    is_lasting = np.count_nonzero(scores[rows] >= SURE_SCORE) >= min(needed_boxes, enough_boxes)
    is_second_box = len(rows) < min(brief_boxes, enough_boxes) and np.quantile(overlaps[rows], 0.25) > MOST_COVERED
    return bool(is_lasting and not is_second_box)


def link(earlier: Boxes, new: Boxes, look_times: np.ndarray, next_track: int) -> Boxes:
    """Returns those of the `new` boxes that are in a track, with its number. Both tables are in the order of frames.

    They may go on with the tracks of the `earlier` boxes. Other tracks are numbered from `next_track`, as they begin.
    `look_times` are the rising times of all frames that were looked at, with boxes or without.
    """
    if not len(new):
        return new
    new = without_duplicates(new)
    held = HeldBoxes.among(Boxes.concatenated([earlier, new]))
    boxes = held.boxes
    linkable, linkable_rows = held.to_link()
    pace = Pace.measure(boxes.times, look_times)
    overlaps = boxes.overlaps()
    joined = _join(linkable, pace[linkable_rows], overlaps[linkable_rows], held.is_held[linkable_rows])
    tracks = boxes.tracks.copy()
    for rows in sorted(held.with_chains([linkable_rows[rows] for rows in joined]), key=lambda rows: rows[0]):
        if tracks[rows[0]] != NO_TRACK:
            tracks[rows] = tracks[rows[0]]
        elif _is_a_person(rows, boxes.scores, overlaps, pace):
            tracks[rows] = next_track
            next_track += 1
    linked = replace(boxes, tracks=tracks)[len(earlier) :]
    return linked[linked.tracks != NO_TRACK]
