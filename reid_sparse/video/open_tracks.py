"""Finds the people who were in view where the tracking of a stream has stopped, so that their tracks go on."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from reid_sparse.data.fingerprints import Fingerprint
from reid_sparse.errors import InputError
from reid_sparse.index import Index, Recording
from reid_sparse.tracking import Boxes, FrameSampling, Segment, Tracker
from reid_sparse.video.tracking_settings import OpenedVideo, open_footage


def _reopen(recording: Recording, frame_rate: float | None) -> tuple[Segment, Fingerprint] | None:
    """Returns an earlier recording at its place in its stream, if its file is still there."""
    with suppress(InputError, OSError):
        fingerprint = Fingerprint(recording.path)
        if recording.is_start_of(fingerprint) and len(fingerprint.frame_hashes) == recording.frame_count:
            footage = open_footage(fingerprint, frame_rate)
            return Segment(footage, recording.frames_before, recording.seconds_before), fingerprint
    return None


def _boxes_from_routes(
    index: Index,
    recording: Recording,
    segments: Sequence[tuple[Segment, Fingerprint]],
    after: float,
    sampling: FrameSampling,
) -> Boxes:
    """Returns the boxes of the stream's tracks after this time. An erased one is among them, and so stays erased."""
    hashes = {}
    sampled_frames = set()
    for segment, fingerprint in segments:
        sampled_frames.update((segment.frames_before + sampling.group_starts(segment)).tolist())
        for frame_index in np.flatnonzero(segment.times > after).tolist():
            if segment.frames_before + frame_index < recording.frames_before + recording.frames_done:
                hashes[segment.frames_before + frame_index + 1] = int(fingerprint.frame_hashes[frame_index])
            else:
                break
    tables = []
    for track, route in index.videos.routes(recording.stream, hashes).items():
        route_frames = sorted(route)
        edges = np.array([route[frame] for frame in route_frames]).T * np.tile(recording.frame_size, 2)[:, None]
        for frame in range(route_frames[0], route_frames[-1] + 1):
            if frame in sampled_frames or frame == route_frames[-1]:
                corners = np.array([[np.interp(frame, route_frames, edge) for edge in edges]])
                tables.append(Boxes.of_frame(frame, 0, corners, scores=np.ones(1), tracks=np.array([track])))
    return Boxes.concatenated(tables)


def resume_tracks(
    index: Index, tracker: Tracker, recording: Recording, segment: Segment, opened: OpenedVideo, saved: Boxes | None
) -> None:
    """Gives the tracker the tracks that may go on: those `saved`, or else those that the index has routes of."""
    segments = [(segment, opened.fingerprint)]
    earliest: Recording | None = recording
    start = tracker.context_start([segment])
    while earliest and earliest.seconds_before > start and (earliest := index.videos.before(earliest)):
        earlier = _reopen(earliest, opened.settings.frame_rate)
        if earlier is None:
            break
        segments.insert(0, earlier)
        start = tracker.context_start([earlier_segment for earlier_segment, _ in segments])
    if saved is None:
        saved = _boxes_from_routes(index, recording, segments, start, opened.settings.sampling)
    tracker.resume_tracks([earlier_segment for earlier_segment, _ in segments], saved)
