"""From boxes to tracks: a first guess is cut into tracklets, which are joined by appearance and motion together.

A tracklet is a run of boxes that surely show one person. A track is all the boxes of one person's passage.
"""

from dataclasses import replace

import numpy as np

from reid_sparse.tracking.boxes.table import MAX_COVERED_SHARE, NO_TRACK, Boxes
from reid_sparse.tracking.linking.appearance import Appearance
from reid_sparse.tracking.linking.association import associate_at_high_rate, associate_at_low_rate
from reid_sparse.tracking.linking.camera_motion import compensate_camera_motion
from reid_sparse.tracking.linking.duplicates import without_duplicates
from reid_sparse.tracking.linking.joining import TrackletJoiner
from reid_sparse.tracking.linking.motion import CONFIDENT_SCORE, Motion, edge_margins
from reid_sparse.tracking.linking.sample_rate import SampleRate, context_seconds, longest_gap
from reid_sparse.tracking.linking.splitting import split_at_changes, split_at_crossings, split_at_gaps
from reid_sparse.tracking.linking.stationary_chains import StationaryChains

__all__ = ["context_seconds", "link", "longest_gap"]

_JOINING_ROUNDS = 2  # of measuring and joining; the second measures on the tracks of the first
_MIN_CONFIDENT_SECONDS = 0.3  # for which a person must be surely detected
_MIN_CONFIDENT_BOXES = 3  # or those of one second, if that has fewer samples
_BRIEF_TRACK_SECONDS = 2.0
_BRIEF_LOW_RATE_TRACK_BOXES = 2


def _join(boxes: Boxes, sample_rate: SampleRate, overlaps: np.ndarray, is_stationary: np.ndarray) -> list[np.ndarray]:
    """Returns the rows of each track. At a low rate, each box is a tracklet by itself."""
    numbered = list(boxes.by_track())
    bytetrack_ids = associate_at_high_rate(boxes, sample_rate)
    runs = [
        piece for rows in replace(boxes, tracks=bytetrack_ids).by_track() for piece in split_at_gaps(rows, sample_rate)
    ]
    guesses = [rows[sample_rate.is_high[rows]] for rows in numbered] + runs + associate_at_low_rate(boxes, sample_rate)
    # A guess that plainly changes person would teach that one person's appearance varies that much.
    appearance = Appearance.measure(boxes, [], overlaps, sample_rate)
    tracks = [piece for rows in guesses for piece in split_at_changes(rows, appearance, sample_rate)]

    runs = [piece for rows in runs for piece in split_at_crossings(rows, overlaps)]
    is_unassigned = (bytetrack_ids == NO_TRACK) & (boxes.tracks == NO_TRACK)
    is_confident = boxes.scores >= CONFIDENT_SCORE
    single_boxes = list(np.flatnonzero(is_unassigned & is_confident)[:, None])
    # At a high rate, ByteTrack has had its pick of them.
    low_score_rows = np.flatnonzero(is_unassigned & ~is_confident & ~sample_rate.is_high)
    margins = edge_margins(boxes)
    for _ in range(_JOINING_ROUNDS):
        appearance = Appearance.measure(boxes, tracks, overlaps, sample_rate)
        motion = Motion.measure(
            compensate_camera_motion(boxes, tracks, sample_rate),
            tracks,
            sample_rate,
            bytetrack_ids,
            margins,
            is_stationary,
        )
        tracklets = [piece for rows in runs for piece in split_at_changes(rows, appearance, sample_rate)]
        tracks = TrackletJoiner(numbered + tracklets + single_boxes, low_score_rows, appearance, motion).tracks()
    return tracks


def _is_a_person(rows: np.ndarray, scores: np.ndarray, overlaps: np.ndarray, sample_rate: SampleRate) -> bool:
    """Returns whether a track is more than a detector's mistake. Those come and go, or are a second box on somebody."""
    rate = 1 / np.median(sample_rate.intervals[rows])
    needed_boxes = max(_MIN_CONFIDENT_SECONDS * rate, min(_MIN_CONFIDENT_BOXES, round(rate)))
    brief_boxes = _BRIEF_TRACK_SECONDS * rate
    if not sample_rate.is_high[rows].any():
        brief_boxes = min(brief_boxes, _BRIEF_LOW_RATE_TRACK_BOXES)
    enough_boxes = sample_rate.sample_count / 2  # in a very short clip
    is_lasting = np.count_nonzero(scores[rows] >= CONFIDENT_SCORE) >= min(needed_boxes, enough_boxes)
    is_second_box = len(rows) < min(brief_boxes, enough_boxes) and np.quantile(overlaps[rows], 0.25) > MAX_COVERED_SHARE
    return bool(is_lasting and not is_second_box)


def link(earlier: Boxes, new: Boxes, sample_times: np.ndarray, next_track: int) -> Boxes:
    """Returns those of the `new` boxes that are in a track, with its number. Both tables are in the order of frames.

    They may go on with the tracks of the `earlier` boxes. Other tracks are numbered from `next_track`, as they begin.
    `sample_times` are the rising times of all frames that were sampled, with boxes or without.
    """
    if not len(new):
        return new
    new = without_duplicates(new)
    chains = StationaryChains.among(Boxes.concatenated([earlier, new]))
    boxes = chains.boxes
    linkable, linkable_rows = chains.to_link()
    sample_rate = SampleRate.measure(boxes.times, sample_times)
    overlaps = boxes.overlaps()
    joined = _join(linkable, sample_rate[linkable_rows], overlaps[linkable_rows], chains.is_stationary[linkable_rows])
    tracks = boxes.tracks.copy()
    for rows in sorted(chains.with_chains([linkable_rows[rows] for rows in joined]), key=lambda rows: rows[0]):
        if tracks[rows[0]] != NO_TRACK:
            tracks[rows] = tracks[rows[0]]
        elif _is_a_person(rows, boxes.scores, overlaps, sample_rate):
            tracks[rows] = next_track
            next_track += 1
    linked = replace(boxes, tracks=tracks)[len(earlier) :]
    return linked[linked.tracks != NO_TRACK]
