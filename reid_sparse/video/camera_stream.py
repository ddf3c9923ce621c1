"""Tracks the recordings that follow each other on one camera as one stream, and stores one chunk after another."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from reid_sparse.index import Recording, RecordingProgress
from reid_sparse.search import Gallery, embed_sighting
from reid_sparse.tracking import DETECTIONS_KIND, BoxFile, Chunk, Footage, Journal, Segment, Span, Tracker
from reid_sparse.video.open_tracks import resume_tracks
from reid_sparse.video.stills import sightings_of
from reid_sparse.video.tracking_settings import OpenedVideo
from reid_sparse.workers import Workers

_LONGEST_BREAK_SECONDS = 10  # between two recordings of one stream; and between two frames, for it to be covered
_LONGEST_OVERLAP_SECONDS = 5  # a recorder may begin a file with the last keyframe of the one before
_MIN_HOLE_SECONDS = 1  # of lost frames in a row; nobody passes unseen in less


class Predecessor(NamedTuple):
    """What a recording follows in its stream."""

    previous: Recording
    seconds: float  # from the start of that one to its own


def seconds_between(previous: Recording, recording: Recording, is_next_in_series: bool) -> float | None:
    """Returns the seconds from one recording's start to the next one's, if that can go on with its stream."""
    is_taken = previous.is_followed or recording.frames_done > 0
    has_given_tracks = previous.has_given_tracks or recording.has_given_tracks
    if is_taken or has_given_tracks or previous.frame_size != recording.frame_size:
        return None
    if previous.start is None or recording.start is None:
        return previous.length if is_next_in_series else None
    seconds = round(recording.start - previous.start, 6)
    longest_overlap = min(_LONGEST_OVERLAP_SECONDS, previous.length / 2, recording.length / 2)
    return seconds if -longest_overlap <= seconds - previous.length <= _LONGEST_BREAK_SECONDS else None


def place_in_stream(
    recording: Recording, footage: Footage, predecessor: Predecessor | None
) -> tuple[Recording, Segment]:
    """Returns a recording at its place in a stream, and its footage there."""
    overlap = 0.0
    if predecessor:
        previous, seconds = predecessor
        overlap = max(0, previous.length - seconds)
        recording = replace(
            recording,
            first_run=previous.stream,
            frames_before=previous.frames_before + previous.frame_count,
            seconds_before=round(previous.seconds_before + seconds, 6),
            next_track=previous.next_track,
        )
    return recording, Segment(footage, recording.frames_before, recording.seconds_before, overlap)


def _coverage_fields(recording: Recording, footage: Footage, lost_frames: list[int], last_frame: int) -> dict[str, Any]:
    """Returns the fields that say what is covered of a recording, once it is done up to `last_frame`."""
    done = recording.frames_done
    edges = np.r_[footage.times[done : last_frame + 1], footage.seconds][: last_frame - done + 1].round(6)
    lost = np.array([frame - done - 1 for frame in lost_frames if done < frame <= last_frame], int)
    holes = np.split(lost, np.flatnonzero(np.diff(lost) > 1) + 1) if len(lost) else []
    if holes and done + holes[-1][-1] + 1 == footage.frame_count and (footage.is_cut_short or len(holes[-1]) == 1):
        holes.pop()  # the recorder may still be writing it
    is_covered = np.diff(edges) <= max(_LONGEST_BREAK_SECONDS, 2 * footage.clock.period)
    is_damaged = recording.is_damaged
    for hole in holes:
        if edges[hole[-1] + 1] - edges[hole[0]] >= _MIN_HOLE_SECONDS:
            is_covered[hole] = False
            is_damaged = True
    covered = list(recording.covered)
    for start, end in edges[np.flatnonzero(np.diff(is_covered, prepend=False, append=False))].reshape(-1, 2).tolist():
        if covered and start - covered[-1][1] < footage.clock.period / 2:
            start, _ = covered.pop()
        covered.append((start, end))
    frames_lost = recording.frames_lost + sum(map(len, holes))
    return {"covered": tuple(covered), "is_damaged": is_damaged, "frames_lost": frames_lost}


@dataclass(eq=False)
class _OpenRecording:
    """A recording that is read, and not yet wholly stored."""

    recording: Recording  # at its place in the stream, which is stored with its first chunk
    follows: Recording | None  # until then
    segment: Segment
    frame_hashes: np.ndarray
    journal: Journal
    lock: ExitStack  # keeps other processes out

    def progress_after(self, chunk: Chunk) -> RecordingProgress:
        recording = self.recording
        footage = self.segment.footage
        frames_done = min(chunk.last_frame - recording.frames_before, footage.frame_count)
        fields = _coverage_fields(recording, footage, self.segment.lost_frames, frames_done)
        fields |= {name: getattr(recording, name) for name in ("first_run", "frames_before", "seconds_before")}
        fields |= {"frames_done": frames_done, "next_track": chunk.next_track}
        return RecordingProgress(
            recording, self.frame_hashes, fields | {"is_finished": frames_done == footage.frame_count}, self.follows
        )


def _kind_of_recent(recording: Recording) -> str:
    """Returns what the journal files the last tracks of a chunk under. Their numbers are those of one stream."""
    return f"recent{recording.first_run}"


class CameraStream:
    """Takes recordings one by one. Until `finish`, the end of what it has read is not stored."""

    def __init__(self, gallery: Gallery, workers: Workers) -> None:
        self._workers = workers
        self._gallery = gallery
        self._videos = gallery.index.videos
        self._tracker: Tracker | None = None
        self._open: list[_OpenRecording] = []
        self.last: Recording | None = None  # that it has read to its end
        self.outcomes: Counter = Counter()

    def add(
        self,
        recording: Recording,
        opened: OpenedVideo,
        predecessor: Predecessor | None,
        box_source: BoxFile | Iterable[Span],
        on_frame: Callable[[int], None],
    ) -> None:
        """Reads what is left of a recording. `box_source` is what `scan` gives for it."""
        recording, segment = place_in_stream(recording, opened.footage, predecessor)
        previous = predecessor.previous if predecessor else None
        lock = ExitStack()
        journal = Journal(lock.enter_context(self._videos.working_on(recording)))
        self._open.append(_OpenRecording(recording, previous, segment, opened.fingerprint.frame_hashes, journal, lock))
        self.last = None
        self._tracker = self._tracker or self._new_tracker(self._open[-1], opened)
        for chunk in self._tracker.read(segment, box_source, recording.frames_lost, on_frame):
            self._store(chunk)
        self.last = recording

    def _new_tracker(self, first: _OpenRecording, opened: OpenedVideo) -> Tracker:
        recording = first.recording
        frames_done = recording.frames_before + recording.frames_done
        workers = None if opened.box_source.has_tracks else self._workers
        tracker = Tracker(workers, recording.frame_size, opened.settings.sampling, frames_done, recording.next_track)
        if frames_done and workers:
            saved = first.journal.read(_kind_of_recent(recording), frames_done)
            resume_tracks(
                self._gallery.index, tracker, recording, first.segment, opened, saved.boxes if saved else None
            )
        return tracker

    def _store(self, chunk: Chunk) -> None:
        first = self._open[0].recording
        continuing = next(
            (unfinished for unfinished in self._open if unfinished.segment.last_frame > chunk.last_frame), None
        )
        if continuing:
            continuing.journal.write(_kind_of_recent(continuing.recording), chunk.last_frame, chunk.recent)
        stored = self._videos.sightings(first.stream, set(chunk.tracked.tracks.tolist()))
        sightings = sightings_of(chunk, first.frame_size, stored)
        advanced = [unfinished for unfinished in self._open if unfinished.segment.frames_before < chunk.last_frame]
        embed = partial(embed_sighting, self._gallery.extractor)
        recordings, outcomes = self._videos.put_sightings(
            [unfinished.progress_after(chunk) for unfinished in advanced], sightings, embed
        )
        self.outcomes += outcomes
        for unfinished, recording in zip(advanced, recordings, strict=True):
            unfinished.recording = recording
            unfinished.follows = None
            unfinished.journal.forget(DETECTIONS_KIND, recording.frames_done)
            unfinished.journal.forget(_kind_of_recent(recording), chunk.last_frame)
            if recording.is_finished:
                self._open.remove(unfinished)
                unfinished.lock.close()

    def finish(self) -> None:
        """Stores all that it has read."""
        for chunk in self._tracker.finish() if self._tracker else ():
            self._store(chunk)

    def close(self) -> None:
        """Lets other processes at the recordings that are not finished."""
        while self._open:
            self._open.pop().lock.close()
