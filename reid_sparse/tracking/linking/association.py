"""A first guess at the tracks: by motion where looks follow each other quickly, and by appearance where they do not."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from reid_sparse.extras import require, require_trackers
from reid_sparse.tracking.boxes.table import NO_TRACK, Boxes
from reid_sparse.tracking.linking.motion import SURE_SCORE
from reid_sparse.tracking.linking.sample_rate import Pace

_MIN_IOU = 0.2  # between a box and the one that the tracker expects


def follow(boxes: Boxes, look_rate: float) -> np.ndarray:
    """Returns each box's track by motion alone, from ByteTrack: [n], with NO_TRACK for a box that is in none."""
    tracker = require_trackers().ByteTrackTracker(
        frame_rate=look_rate,
        track_activation_threshold=SURE_SCORE,
        high_conf_det_threshold=SURE_SCORE,
        minimum_iou_threshold=_MIN_IOU,
    )
    detections_of = require("supervision").Detections
    tracks = np.full(len(boxes), NO_TRACK)
    for rows in boxes.by_frame():
        detections = detections_of(boxes.corners[rows], confidence=boxes.scores[rows], data={"row": rows})
        followed = tracker.update(detections, timestamp=float(boxes.times[rows[0]]))
        tracks[followed.data["row"]] = followed.tracker_id
    return tracks


def follow_quick_looks(boxes: Boxes, pace: Pace) -> np.ndarray:
    """Returns what `follow` says of the boxes of quick looks that have no track yet, and NO_TRACK for others: [n]."""
    tracks = np.full(len(boxes), NO_TRACK)
    is_followed = pace.is_quick & (boxes.tracks == NO_TRACK)
    if is_followed.any():
        look_rate = 1 / float(np.median(pace.intervals[is_followed]))
        tracks[is_followed] = follow(boxes.without_embeddings()[is_followed], look_rate)
    return tracks


def match_slow_looks(boxes: Boxes, pace: Pace) -> list[np.ndarray]:
    """Returns the rows of each chain of sure boxes that are most like each other, from one slow look to the next."""
    is_matched = ~pace.is_quick & boxes.is_embedded & (boxes.scores >= SURE_SCORE)
    looks = [rows[is_matched[rows]] for rows in boxes.by_frame() if is_matched[rows].any()]
    chains = np.where(is_matched, np.arange(len(boxes)), NO_TRACK)
    for before, after in pairwise(looks):
        if not pace.is_next_look(before[0], after[0]):
            continue
        cosines = boxes.embeddings[before].astype(np.float32) @ boxes.embeddings[after].astype(np.float32).T
        best_before = cosines.argmax(0)
        is_mutual = cosines.argmax(1)[best_before] == np.arange(len(after))
        chains[after[is_mutual]] = chains[before[best_before[is_mutual]]]
    return list(replace(boxes, tracks=chains).by_track())
