"""Adds the sightings of videos to an index, camera by camera."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from reid_sparse.data.fingerprints import Fingerprint, Stamp, stamp_of
from reid_sparse.data.footage import recording_path
from reid_sparse.errors import InputError, UnreadableFootageError
from reid_sparse.index import Gap, Index, Label, Recording, identify, label_key
from reid_sparse.search import Gallery, Time
from reid_sparse.tables import abbreviate
from reid_sparse.video.job import VideoJob, WouldReplaceError
from reid_sparse.video.plan import Labelling, Planned, plan_videos, reasons_in_words
from reid_sparse.video.progress import Progress
from reid_sparse.video.settings import Opener, TrackingSettings
from reid_sparse.video.sources import Sources, sort_sources
from reid_sparse.video.stream import Stream, seconds_between

log = logging.getLogger(__name__)

_FAULTS_OF_ONE_FILE = (UnreadableFootageError, WouldReplaceError, PermissionError, FileNotFoundError)
_NAMED_FAULTS = 20
_NAMED_DOUBTS = 3


class Indexing:
    """One call's work on footage. A video that fails is recorded as not covered, and does not stop the others.

    Making it records the videos that the index does not hold as they are, so that a kill leaves none unnamed.
    """

    def __init__(
        self, gallery: Gallery, sources: Sources, opener: Opener, labelling: Labelling, overwrite: bool, restore: bool
    ) -> None:
        self._gallery = gallery
        self._index: Index = gallery.index
        self._opener = opener
        self._overwrite = overwrite
        self._restore = restore
        self._recordings = self._index.videos.all()
        self._cameras = plan_videos(sources, labelling, self._recordings)
        self._faults = {
            folder: f"cannot read {folder}: {error.strerror}" for folder, error in sources.unreadable.items()
        }
        self._doubts: list[str] = []
        self._outcomes: Counter = Counter()
        self._stream = Stream(gallery)
        self._stamps: dict[Path, Stamp] = {}
        for path in dict.fromkeys(sources.footage):
            with suppress(FileNotFoundError, PermissionError):  # it is reported at its turn
                self._stamps[path] = stamp_of(path)
        self._unchanged = {
            one.path: one for one in self._recordings if one.stamp == self._stamps.get(one.path) and not one.is_draft
        }
        self._done = {path for path, recording in self._unchanged.items() if self._is_done(recording)}
        if opener.settings.detections or opener.settings.tracks:  # all are checked before any work
            opener.check([path for path in self._stamps if path not in self._done])
        self._record_gaps(sources, labelling)

    def _record_gaps(self, sources: Sources, labelling: Labelling) -> None:
        """Names what is not yet covered, and takes off the list what is no longer a gap."""
        gaps: dict[Path, str | None] = {
            path: "is not yet indexed" for path in self._stamps if path not in self._unchanged
        }
        dated = {video.naming for videos in self._cameras for video in videos if video.naming.clock}
        for gap in self._index.gaps():
            is_renamed = not gap.path.exists() and labelling.naming_of(gap.path) in dated  # once it was written
            is_readable_now = gap.reason.startswith("was skipped") and gap.path in sources.folders
            if gap.path in self._done or is_readable_now or is_renamed:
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
    def _attempt(self, path: Path) -> Iterator[None]:
        try:
            yield
        except _FAULTS_OF_ONE_FILE as error:
            is_known = any(one.stamp == self._stamps.get(path) for one in self._index.videos.at([path])[path])
            is_erased = False
            with suppress(OSError):
                is_erased = not is_known and self._index.videos.is_erased([Fingerprint(path).digest])
            if not is_erased:
                self._faults[path] = str(error)
                log.warning("Not indexed: %s.", error)
            # A recording says itself how much of it is covered.
            self._index.set_gaps({path: None if is_known or is_erased else Gap.skipped(path, error).reason})

    def _identify(self, fingerprint: Fingerprint) -> Recording | None:
        return identify(self._index.store, fingerprint, self._index.videos.at([fingerprint.path])[fingerprint.path])

    def _follow_rotations(self) -> None:
        """If a path holds other footage now, looks for that under the other paths before it is taken for replaced."""
        changed = [path for path in self._stamps if path not in self._unchanged]
        was_written_over = (
            recording.path in self._stamps and recording.path not in self._unchanged and recording.is_missing()
            for recording in self._recordings
        )
        for path in changed if any(was_written_over) else ():
            with suppress(*_FAULTS_OF_ONE_FILE):
                self._identify(self._opener.fingerprint(path))

    def _end_stream(self) -> None:
        with closing(self._stream):
            self._stream.finish()
        self._outcomes += self._stream.outcomes
        self._stream = Stream(self._gallery)

    def _relabelled(self, recording: Recording, planned: Planned, start: float | None) -> Recording:
        labels = planned.labels(recording, start)
        if all(getattr(recording, name) == value for name, value in labels.items()):
            return recording
        return self._index.videos.change(recording, partial(replace, **labels))

    def _track(self, planned: Planned, start: float | None, previous: Recording | None) -> Recording | None:
        """Indexes what is left of one video. Returns its recording, unless it was erased."""
        fingerprint = self._opener.fingerprint(planned.path)
        known = self._identify(fingerprint)
        if known:
            known = self._relabelled(known, planned, start)
            if self._is_done(known):
                return known
        elif doubt := planned.doubt():
            self._doubts.append(f"{planned.path}: {doubt}")
        tracking = self._opener.open(fingerprint)
        job = VideoJob(self._index, tracking, known)
        recording = job.begin(planned.labels(known, start), self._overwrite, self._restore)
        if recording is None or recording.is_finished:
            return recording
        seconds = previous and seconds_between(previous, recording, planned.follows)
        last = self._stream.last
        if not (previous and seconds and last and last.run == previous.run):
            self._end_stream()
            seconds = seconds if previous and previous.is_finished else None
        after = (previous, seconds) if previous and seconds else None
        self._stream.add(recording, tracking, after, self._progress.counter(tracking.footage, recording.frames_done))
        return self._stream.last

    def _index_camera(self, videos: list[Planned], others: list[Recording]) -> None:
        """Indexes the videos of one camera. `others` are its dated recordings that are not among them."""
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
            if planned.path in self._done:
                recording = self._relabelled(self._unchanged[planned.path], planned, start)
            else:
                with self._attempt(planned.path):
                    recording = self._track(planned, start, previous)
                    if recording is None or recording.is_finished:
                        self._index.set_gaps({planned.path: None})
                self._progress.pass_over(planned.path)
            if recording is None and planned is not videos[-1] and videos[-1].follows:
                recording = self._stand_in(planned, start, previous, videos)
            previous = recording or previous
        self._end_stream()

    def _stand_in(
        self, planned: Planned, start: float | None, previous: Recording | None, videos: list[Planned]
    ) -> Recording:
        """Returns a recording with the start and the length of a video that is not indexed, for those that follow."""
        length = 0 if start is None else self._opener.seconds_of(planned.path)
        if length is None:
            neighbours = (self._opener.seconds_of(video.path) for video in videos)
            length = previous.length if previous else next(filter(None, neighbours), 0)
            log.warning(
                "For the times of later videos, %s is taken to last %.0f s like the others.", planned.path, length
            )
        return Recording("", planned.path, planned.camera, start, length=length, is_followed=True)

    def run(self) -> int:
        """Indexes all videos. Returns the number of new sightings, or raises InputError if any video has failed."""
        new = [video for videos in self._cameras for video in videos if video.path not in self._unchanged]
        for sentence in reasons_in_words(new):
            log.info("%s", sentence)
        self._follow_rotations()
        others = defaultdict(list)
        for recording in self._recordings:
            if recording.path not in self._stamps and recording.start is not None and not recording.is_draft:
                others[label_key(recording.camera)].append(recording)
        self._progress = Progress({path: stamp for path, stamp in self._stamps.items() if path not in self._done})
        try:
            for videos in self._cameras:
                self._index_camera(videos, others[label_key(videos[0].camera)])
        finally:
            self._stream.close()
            self._progress.close()
        self._gallery.keep_statistics()
        return self._report()

    def _report(self) -> int:
        added = self._outcomes["added"]
        if self._doubts:
            log.warning("%s.", abbreviate(self._doubts, _NAMED_DOUBTS, separator="; "))
        if erased := self._outcomes["erased"]:
            log.warning("%d sighting(s) were erased before, and are left out; --restore adds them.", erased)
        if self._faults:
            summary = f"{len(self._faults)} video(s) are not indexed"
            if self._stamps.keys() - self._faults.keys():
                summary += f"; the others are, with {added} new sighting(s)"
            raise InputError(f"{abbreviate(self._faults.values(), _NAMED_FAULTS, separator='; ')}. {summary}")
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
) -> int:
    """Adds a sighting for each track in these video files, folders of videos or folders of frames. Returns how many.

    Each video's camera and start are read from its path, by `layout` or as recorders write them. `camera` replaces the
    cameras, `time` is the start of each camera's first video, and `zone` is that of the cameras' clocks. After a kill,
    the same call goes on, and later it does only what is new. Sightings from other `settings`, or of other footage that
    had the same path, are replaced only with `overwrite`. With `restore`, people who were erased are added again.

    A video that cannot be indexed is recorded as not covered. The others are indexed, and then InputError is raised.
    """
    gallery.check_writable()
    labelling = Labelling(camera, time, zone, layout)
    sources = Sources()
    for video in videos:
        path = Path(video).expanduser()
        found = sort_sources([path])
        sources.extend(found if found.footage or found.unreadable else Sources([recording_path(path)]))
    for sentence in sources.left_out(with_crops=True):
        log.warning("%s", sentence)
    opener = Opener(settings or TrackingSettings(), sources.footage, gallery.device)
    return Indexing(gallery, sources, opener, labelling, overwrite, restore).run()
