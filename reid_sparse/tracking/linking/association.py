"""Frame-to-frame association, as a first guess at the tracks: by motion at a high sample rate, else by appearance."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from reid_sparse.extras import require, require_trackers
from reid_sparse.tracking.boxes.table import NO_TRACK, Boxes
from reid_sparse.tracking.linking.motion import CONFIDENT_SCORE
from reid_sparse.tracking.linking.sample_rate import SampleRate

_MIN_IOU = 0.2  # between a box and the one that the tracker expects


def run_bytetrack(boxes: Boxes, frame_rate: float) -> np.ndarray:
    """Returns each box's track by motion alone, from ByteTrack: [n], with NO_TRACK for a box that is in none."""
    tracker = require_trackers().ByteTrackTracker(
        frame_rate=frame_rate,
        track_activation_threshold=CONFIDENT_SCORE,
        high_conf_det_threshold=CONFIDENT_SCORE,
        minimum_iou_threshold=_MIN_IOU,
    )
    detections_of = require("supervision").Detections
    tracks = np.full(len(boxes), NO_TRACK)
    for rows in boxes.by_frame():
        detections = detections_of(boxes.corners[rows], confidence=boxes.scores[rows], data={"row": rows})
        tracked = tracker.update(detections, timestamp=float(boxes.times[rows[0]]))
        tracks[tracked.data["row"]] = tracked.tracker_id
    return tracks


def associate_at_high_rate(boxes: Boxes, sample_rate: SampleRate) -> np.ndarray:
    """Runs ByteTrack on the boxes at a high sample rate that have no track yet. The others get NO_TRACK: [n]."""
    tracks = np.full(len(boxes), NO_TRACK)
    is_new = sample_rate.is_high & (boxes.tracks == NO_TRACK)
    if is_new.any():
        frame_rate = 1 / float(np.median(sample_rate.intervals[is_new]))
        tracks[is_new] = run_bytetrack(boxes.without_embeddings()[is_new], frame_rate)
    return tracks


def associate_at_low_rate(boxes: Boxes, sample_rate: SampleRate) -> list[np.ndarray]:
    """Returns the rows of each chain of sure boxes that are mutual nearest neighbours, at a low sample rate."""
    is_matched = ~sample_rate.is_high & boxes.is_embedded & (boxes.scores >= CONFIDENT_SCORE)
    samples = [rows[is_matched[rows]] for rows in boxes.by_frame() if is_matched[rows].any()]
    chains = np.where(is_matched, np.arange(len(boxes)), NO_TRACK)
    for before, after in pairwise(samples):
        if not sample_rate.is_next_sample(before[0], after[0]):
            continue
        cosines = boxes.embeddings[before].astype(np.float32) @ boxes.embeddings[after].astype(np.float32).T
        best_before = cosines.argmax(0)
        is_mutual = cosines.argmax(1)[best_before] == np.arange(len(after))
        chains[after[is_mutual]] = chains[before[best_before[is_mutual]]]
    return list(replace(boxes, tracks=chains).by_track())
