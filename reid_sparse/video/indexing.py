"""Adds the sightings of videos to an index, camera by camera."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from reid_sparse.data.fingerprints import Fingerprint, Stamp, stamp_of
from reid_sparse.data.footage import recording_path
from reid_sparse.errors import InputError, UnreadableFootageError
from reid_sparse.index import Gap, Index, Label, Recording, identify, label_key
from reid_sparse.search import Gallery, Time
from reid_sparse.tables import abbreviate
from reid_sparse.tracking import BoxFile, Journal, PendingSegment, Span, scan
from reid_sparse.video.camera_stream import CameraStream, Predecessor, place_in_stream, seconds_between
from reid_sparse.video.discovery import Sources, sort_sources
from reid_sparse.video.expired import expired_videos
from reid_sparse.video.footage_progress import FootageProgress
from reid_sparse.video.labelling import LabelOptions, PlannedVideo, describe_reasons, plan_videos
from reid_sparse.video.opener import VideoOpener
from reid_sparse.video.recording_resolver import RecordingResolver, WouldReplaceError
from reid_sparse.video.tracking_settings import OpenedVideo, TrackingSettings
from reid_sparse.workers import WorkerLostError, Workers

log = logging.getLogger(__name__)

_FILE_ERRORS = (UnreadableFootageError, WouldReplaceError, WorkerLostError, PermissionError, FileNotFoundError)
_MAX_LISTED_ERRORS = 20
_MAX_LISTED_CONFLICTS = 3


class _ScheduledVideo(NamedTuple):
    """A video that is scheduled. The workers get to it before the tracker does."""

    recording: Recording
    opened: OpenedVideo
    predecessor: Predecessor | None


class VideoIndexer:
    """Indexes the footage of one call. A video that fails is recorded as not covered, and does not stop the others.

    Making it records the videos that the index does not hold as they are, so that a kill leaves none unnamed.
    """

    def __init__(
        self,
        gallery: Gallery,
        sources: Sources,
        opener: VideoOpener,
        workers: Workers,
        label_options: LabelOptions,
        overwrite: bool,
        restore: bool,
    ) -> None:
        self._gallery = gallery
        self._index: Index = gallery.index
        self._opener = opener
        self._workers = workers
        self._overwrite = overwrite
        self._restore = restore
        self._recordings = self._index.videos.all()
        planned = plan_videos(sources, label_options, self._recordings)
        self._expired = set() if restore else expired_videos(self._index, planned, self._recordings)
        current = ([video for video in videos if video.path not in self._expired] for videos in planned)
        self._videos_by_camera = [videos for videos in current if videos]
        self._errors = {
            folder: f"cannot read {folder}: {error.strerror}" for folder, error in sources.unreadable.items()
        }
        self._start_conflicts: list[str] = []
        self._outcomes: Counter = Counter()
        self._stream = CameraStream(gallery, workers)
        self._scheduled: dict[PendingSegment, _ScheduledVideo] = {}
        self._last_scheduled: Recording | None = None  # at its place in its stream
        self._stamps: dict[Path, Stamp] = {}
        for path in dict.fromkeys(path for path in sources.footage if path not in self._expired):
            with suppress(FileNotFoundError, PermissionError):  # it is reported at its turn
                self._stamps[path] = stamp_of(path)
        self._unchanged = {
            recording.path: recording
            for recording in self._recordings
            if recording.stamp == self._stamps.get(recording.path) and not recording.is_draft
        }
        self._done = {path for path, recording in self._unchanged.items() if self._is_done(recording)}
        if opener.settings.has_files:  # all are checked before any work
            opener.check([path for path in self._stamps if path not in self._done])
        self._record_gaps(sources, label_options)

    def _record_gaps(self, sources: Sources, label_options: LabelOptions) -> None:
        """Names what is not yet covered, and takes off the list what is no longer a gap."""
        gaps: dict[Path, str | None] = {
            path: "is not yet indexed" for path in self._stamps if path not in self._unchanged
        }
        dated = {video.parsed_path for videos in self._videos_by_camera for video in videos if video.parsed_path.clock}
        for gap in self._index.gaps():
            is_renamed = not gap.path.exists() and label_options.parse_path(gap.path) in dated  # once it was written
            is_readable_now = gap.reason.startswith("was skipped") and gap.path in sources.folders
            if gap.path in self._done or gap.path in self._expired or is_readable_now or is_renamed:
                gaps.setdefault(gap.path, None)
        self._index.set_gaps(gaps | dict(Gap.skipped(*failed) for failed in sources.unreadable.items()))

    def _is_done(self, recording: Recording) -> bool:
        """Returns whether it is sure, without opening its video, that nothing is left to do for a recording."""
        if not (recording.is_finished and recording.identity) or self._restore:
            return False
        if self._opener.settings == TrackingSettings() and not self._overwrite:
            return True
        return self._opener.has_settings_of(recording)

    @contextmanager
    def _catching_file_errors(self, path: Path) -> Iterator[None]:
        try:
            yield
        except _FILE_ERRORS as error:
            recordings = self._index.videos.at([path])[path]
            is_known = any(recording.stamp == self._stamps.get(path) for recording in recordings)
            is_erased = False
            with suppress(OSError):
                is_erased = not is_known and self._index.videos.is_erased([Fingerprint(path).digest])
            if not is_erased:
                self._errors[path] = f"{path}: {error}" if isinstance(error, WorkerLostError) else str(error)
                log.warning("Not indexed: %s.", self._errors[path])
            # A recording says itself how much of it is covered.
            self._index.set_gaps({path: None if is_known or is_erased else Gap.skipped(path, error).reason})

    def _identify(self, fingerprint: Fingerprint) -> Recording | None:
        return identify(self._index.store, fingerprint, self._index.videos.at([fingerprint.path])[fingerprint.path])

    def _follow_rotations(self) -> None:
        """If a path holds other footage now, searches the other paths for the old before it counts as replaced."""
        changed = [path for path in self._stamps if path not in self._unchanged]
        was_written_over = (
            recording.path in self._stamps and recording.path not in self._unchanged and recording.is_missing()
            for recording in self._recordings
        )
        for path in changed if any(was_written_over) else ():
            with suppress(*_FILE_ERRORS):
                self._identify(self._opener.fingerprint(path))

    def _end_stream(self) -> None:
        with closing(self._stream):
            self._stream.finish()
        self._outcomes += self._stream.outcomes
        self._stream = CameraStream(self._gallery, self._workers)

    def _relabelled(self, recording: Recording, video: PlannedVideo, start: float | None) -> Recording:
        labels = video.labels(recording, start)
        if all(getattr(recording, name) == value for name, value in labels.items()):
            return recording
        return self._index.videos.change(recording, partial(replace, **labels))

    def _begin(
        self, video: PlannedVideo, start: float | None, previous: Recording | None
    ) -> tuple[Recording | None, PendingSegment | None]:
        """Returns a video's recording, unless it was erased; and what is left to read of it, if anything is."""
        fingerprint = self._opener.fingerprint(video.path)
        known = self._identify(fingerprint)
        if known:
            known = self._relabelled(known, video, start)
            if self._is_done(known):
                return known, None
        elif conflict := video.start_conflict():
            self._start_conflicts.append(f"{video.path}: {conflict}")
        opened = self._opener.open(fingerprint)
        resolver = RecordingResolver(self._index, opened, known)
        recording = resolver.begin(video.labels(known, start), self._overwrite, self._restore)
        if recording is None or recording.is_finished:
            return recording, None
        predecessor = None
        continues_stream = False
        if previous and (seconds := seconds_between(previous, recording, video.follows)):
            continues_stream = previous is self._last_scheduled
            predecessor = Predecessor(previous, seconds) if continues_stream or previous.is_finished else None
        self._last_scheduled, segment = place_in_stream(recording, opened.footage, predecessor)
        journal = Journal(self._index.videos.work_folder(recording))
        pending = opened.pending_segment(segment, journal, recording.frames_done, continues_stream)
        self._scheduled[pending] = _ScheduledVideo(recording, opened, predecessor)
        return self._last_scheduled, pending

    def _track(self, pending: PendingSegment, box_source: BoxFile | Iterable[Span]) -> None:
        recording, opened, predecessor = self._scheduled.pop(pending)
        last = self._stream.last
        if pending.continues_stream and predecessor and last and last.run == predecessor.previous.run:
            predecessor = predecessor._replace(previous=last)
        else:
            self._end_stream()
            predecessor = None if pending.continues_stream else predecessor  # what it was to follow has failed
        on_frame = self._progress.counter(opened.footage, recording.frames_done)
        self._stream.add(recording, opened, predecessor, box_source, on_frame)

    def _camera_segments(
        self, videos: list[PlannedVideo], others: list[Recording], read_ahead: Iterator[None]
    ) -> Iterator[PendingSegment]:
        """Begins the videos of one camera. `others` are its dated recordings that are not among them."""
        self._opener.share_scale([video.path for video in videos])
        others = sorted(others, key=lambda recording: recording.start or 0, reverse=True)
        previous = None
        for planned in videos:
            while others and planned.start is not None and (others[-1].start or 0) < planned.start:
                other = others.pop()
                if previous is None or (other.start or 0) > (previous.start or 0):
                    previous = other
            start = planned.start_after(previous)
            recording = None
            pending = None
            if planned.path in self._done:
                recording = self._relabelled(self._unchanged[planned.path], planned, start)
            else:
                next(read_ahead)
                with self._catching_file_errors(planned.path):
                    recording, pending = self._begin(planned, start, previous)
                    if pending is None:
                        self._index.set_gaps({planned.path: None})
                if pending:
                    yield pending
                else:
                    self._progress.skip(planned.path)
            if recording is None and planned is not videos[-1] and videos[-1].follows:
                recording = self._placeholder(planned, start, previous, videos)
            previous = recording or previous

    def _pending_segments(self) -> Iterator[PendingSegment]:
        others = defaultdict(list)
        for recording in self._recordings:
            if recording.path not in self._stamps and recording.start is not None and not recording.is_draft:
                others[label_key(recording.camera)].append(recording)
        paths = [video.path for videos in self._videos_by_camera for video in videos if video.path not in self._done]
        read_ahead = self._opener.read_ahead(paths, self._workers)
        for videos in self._videos_by_camera:
            yield from self._camera_segments(videos, others[label_key(videos[0].camera)], read_ahead)

    def _placeholder(
        self, planned: PlannedVideo, start: float | None, previous: Recording | None, videos: list[PlannedVideo]
    ) -> Recording:
        """Returns a recording with the start and the length of a video that is not indexed, for those that follow."""
        length = 0 if start is None else self._opener.seconds_of(planned.path)
        if length is None:
            neighbours = (self._opener.seconds_of(video.path) for video in videos)
            length = previous.length if previous else next(filter(None, neighbours), 0)
            log.warning(
                "For the times of later videos, %s is taken to last %.0f s like the others.",
                planned.path,
                length,
            )
        return Recording("", planned.path, planned.camera, start, length=length, is_followed=True)

    def run(self) -> int:
        """Indexes all videos. Returns the number of new sightings, or raises InputError if any video has failed."""
        new = [video for videos in self._videos_by_camera for video in videos if video.path not in self._unchanged]
        for sentence in describe_reasons(new):
            log.info("%s", sentence)
        self._follow_rotations()
        stamps = {path: stamp for path, stamp in self._stamps.items() if path not in self._done}
        self._progress = FootageProgress(stamps)
        try:
            with self._opener.start_workers(self._workers, lambda: self._gallery.extractor, stamps):
                for pending, box_source in scan(self._pending_segments(), self._workers):
                    with self._catching_file_errors(pending.segment.footage.path):
                        self._track(pending, box_source)
                    self._gallery.keep_statistics()  # for those who search meanwhile
                self._end_stream()
        finally:
            self._stream.close()
            self._progress.close()
        self._gallery.keep_statistics()
        return self._report()

    def _report(self) -> int:
        added = self._outcomes["added"]
        if self._start_conflicts:
            log.warning("%s.", abbreviate(self._start_conflicts, _MAX_LISTED_CONFLICTS, separator="; "))
        if self._expired:
            count = len(self._expired)
            log.warning(
                "%d video(s) are as old as footage that was erased, and are left out; --restore adds them.", count
            )
        if erased := self._outcomes["erased"]:
            log.warning("%d sighting(s) were erased before, and are left out; --restore adds them.", erased)
        if self._errors:
            summary = f"{len(self._errors)} video(s) are not indexed"
            if self._stamps.keys() - self._errors.keys():
                summary += f"; the others are, with {added} new sighting(s)"
            raise InputError(f"{abbreviate(self._errors.values(), _MAX_LISTED_ERRORS, separator='; ')}. {summary}")
        return added


def add_videos(
    gallery: Gallery,
    videos: Sequence[str | os.PathLike],
    settings: TrackingSettings | None = None,
    *,
    camera: Label | None = None,
    time: Time | None = None,
    zone: str | None = None,
    layout: str | None = None,
    restore: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
) -> int:
    """Adds a sighting for each track in these video files, folders of videos or folders of frames. Returns how many.

    Each video's camera and start are read from its path, by `layout` or as recorders write them. `camera` replaces the
    cameras, `time` is the start of each camera's first video, and `zone` is that of the cameras' clocks. After a kill,
    the same call goes on, and later it does only what is new. Sightings from other `settings`, or of other footage that
    had the same path, are replaced only with `overwrite`. With `restore`, people who were erased are added again.

    The work is done by so many local `workers`, by default one for each core, or by those of the Dask `cluster` at an
    address. The sightings are the same.

    A video that cannot be indexed is recorded as not covered. The others are indexed, and then InputError is raised.
    """
    gallery.check_writable()
    label_options = LabelOptions(camera, time, zone, layout)
    sources = Sources()
    for video in videos:
        path = Path(video).expanduser()
        discovered = sort_sources([path])
        sources.extend(discovered if discovered.footage or discovered.unreadable else Sources([recording_path(path)]))
    for sentence in sources.left_out(with_crops=True):
        log.warning("%s", sentence)
    opener = VideoOpener(settings or TrackingSettings(), sources.footage, gallery.device)
    with closing(Workers(workers, cluster)) as pool:
        return VideoIndexer(gallery, sources, opener, pool, label_options, overwrite, restore).run()
