"""Finds the people who were in view where the tracking of a stream has stopped, so that their tracks go on."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from reid_sparse.data.fingerprints import Fingerprint
from reid_sparse.errors import InputError
from reid_sparse.index import Index, Recording
from reid_sparse.tracking import Boxes, Cadence, Segment, Tracker
from reid_sparse.video.settings import Tracking, open_footage


def _opened(recording: Recording, frame_rate: float | None) -> tuple[Segment, Fingerprint] | None:
    """Returns an earlier recording at its place in its stream, if its file is still there."""
    with suppress(InputError, OSError):
        fingerprint = Fingerprint(recording.path)
        if recording.is_start_of(fingerprint) and len(fingerprint.frame_hashes) == recording.frame_count:
            footage = open_footage(fingerprint, frame_rate)
            return Segment(footage, recording.frames_before, recording.seconds_before), fingerprint
    return None


def _in_footprints(
    index: Index, recording: Recording, opened: Sequence[tuple[Segment, Fingerprint]], after: float, cadence: Cadence
) -> Boxes:
    """Returns the boxes of the stream's tracks after this time. An erased one is among them, and so stays erased."""
    hashes = {}
    looks = set()
    for segment, fingerprint in opened:
        looks.update((segment.frames_before + cadence.group_starts(segment)).tolist())
        for place in np.flatnonzero(segment.times > after).tolist():
            if segment.frames_before + place < recording.frames_before + recording.frames_done:
                hashes[segment.frames_before + place + 1] = int(fingerprint.frame_hashes[place])
            else:
                break
    tables = []
    for track, route in index.videos.routes(recording.stream, hashes).items():
        known = sorted(route)
        edges = np.array([route[frame] for frame in known]).T * np.tile(recording.frame_size, 2)[:, None]
        for frame in range(known[0], known[-1] + 1):
            if frame in looks or frame == known[-1]:
                corners = np.array([[np.interp(frame, known, edge) for edge in edges]])
                tables.append(Boxes.of_frame(frame, 0, corners, scores=np.ones(1), tracks=np.array([track])))
    return Boxes.concatenated(tables)


def recall(
    index: Index, tracker: Tracker, recording: Recording, segment: Segment, tracking: Tracking, saved: Boxes | None
) -> None:
    """Gives the tracker the tracks that may go on: those `saved`, or else those that the index has footprints of."""
    opened = [(segment, tracking.fingerprint)]
    earliest: Recording | None = recording
    start = tracker.context_start([segment])
    while earliest and earliest.seconds_before > start and (earliest := index.videos.before(earliest)):
        earlier = _opened(earliest, tracking.settings.frame_rate)
        if earlier is None:
            break
        opened.insert(0, earlier)
        start = tracker.context_start([one for one, _ in opened])
    if saved is None:
        saved = _in_footprints(index, recording, opened, start, tracking.settings.cadence)
    tracker.recall([one for one, _ in opened], saved)
