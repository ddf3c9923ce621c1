"""Adds the sightings of videos to an index."""

import logging
import os
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from reid_sparse.data.fingerprints import Fingerprint
from reid_sparse.data.footage import recording_path
from reid_sparse.errors import InputError, UnreadableFootageError
from reid_sparse.index import Gap, Label, Recording, identify
from reid_sparse.migrations import video_tombstone
from reid_sparse.search import Gallery, Time, checked_label, checked_time, embed_sighting
from reid_sparse.video.boxes import Boxes
from reid_sparse.video.frames import first_image
from reid_sparse.video.journal import Journal
from reid_sparse.video.settings import TrackingSettings
from reid_sparse.video.sources import camera_names, check_local
from reid_sparse.video.stills import sightings_of
from reid_sparse.video.stretches import Progress, Stretch, Tracking

log = logging.getLogger(__name__)

_LEAST_HOLE_SECONDS = 1  # of lost frames in a row; nobody passes unseen in less

FrameSpans = tuple[tuple[int, int], ...]


class _KeptError(InputError):
    """A video is not indexed, since that would replace sightings."""


def _covered_after(covered: FrameSpans, done: int, stretch: Stretch, every: int, rate: float) -> FrameSpans:
    """Returns the spans of frames that are covered once this stretch, which follows frame `done`, is."""
    is_covered = np.ones(stretch.progress.frames_done - done, bool)
    lost = np.array(stretch.lost_frames, int)
    for hole in np.split(lost, np.flatnonzero(np.diff(lost) > every) + 1):
        if len(hole) * every >= _LEAST_HOLE_SECONDS * rate:
            is_covered[hole[0] - done - 1 : hole[-1] - done - 1 + every] = False
    edges = np.flatnonzero(np.diff(is_covered, prepend=False, append=False)) + done
    spans = [(before + 1, last) for before, last in edges.reshape(-1, 2).tolist()]
    if covered and spans and covered[-1][1] == done == spans[0][0] - 1:
        return (*covered[:-1], (covered[-1][0], spans[0][1]), *spans[1:])
    return (*covered, *spans)


class _Job:
    """The indexing of one video. `known` is the recording that it is, if the index has one."""

    def __init__(self, gallery: Gallery, footage: Fingerprint, known: Recording | None, tracking: Tracking) -> None:
        self.path = footage.path
        self._gallery = gallery
        self._videos = gallery.index.videos
        self._footage = footage
        self._known = known
        self._tracking = tracking

    def _has_settings_of(self, recording: Recording) -> bool:
        has_grown = 0 < recording.frame_count < self._tracking.footage.frame_count
        rate_then = recording.frame_rate if has_grown and self.path.is_file() else None  # it is a mean
        return recording.settings == self._tracking.fingerprint(recording.frame_count or None, rate_then)

    def _as_it_is_now(self, recording: Recording) -> Recording:
        """Returns the recording with all the frames that its video has now."""
        video = self._tracking.footage
        return replace(
            recording.of_footage(self._footage, video.frame_count),
            frame_rate=video.frame_rate,
            is_cut_short=video.is_cut_short,
            settings=self._tracking.fingerprint(video.frame_count),
            is_finished=recording.frames_done == video.frame_count,
        )

    def _recording(self, names: list[str], labels: dict[str, Any], overwrite: bool, restore: bool) -> Recording | None:
        """Returns the recording to go on with, which may be a new one. None if the whole video was erased."""
        known = self._known
        here = self._videos.at(self.path)
        may_replace = overwrite or (restore and known is not None and known.has_erasures)
        for draft in here if may_replace else ():
            if draft.is_draft and draft.is_start_of(self._footage) and self._has_settings_of(draft):
                return draft
        if known and self._has_settings_of(known) and not (restore and known.has_erasures):
            return known
        if self._videos.is_erased(names) or (known and known.erased_until and not restore):
            log.warning("Sightings of %s were erased, so it is not indexed again; --restore does it.", self.path)
            return None
        replaced = [recording for recording in here if not recording.is_draft]
        count = sum(map(self._videos.sighting_count, replaced))
        if count and not may_replace:
            change = "was indexed with other boxes or options" if known else "holds other footage than was indexed"
            raise _KeptError(f"{self.path}: it {change}. Its {count} sighting(s) are kept; --overwrite replaces them")
        if count:
            log.warning("%s is tracked anew. When that is done, its sightings are replaced and renumbered.", self.path)
        if known:
            labels = {"camera": known.camera, "start": known.start, "zone": known.zone}
        recording = self._as_it_is_now(Recording(secrets.token_hex(8), self.path, is_draft=count > 0, **labels))
        self._videos.begin(recording)
        return recording

    def _open_tracks(self, recording: Recording, frame_size: tuple[int, int]) -> Boxes:
        """Returns the boxes of the tracks that may go on. An erased one goes on too, and so stays erased."""
        frames = self._tracking.last_looks(recording.frames_done)
        hashes = {frame: int(self._footage.frame_hashes[frame - 1]) for frame in range(frames.start, frames.stop)}
        tables = []
        for track, route in self._videos.routes(recording, hashes).items():
            known = sorted(route)
            edges = np.array([route[frame] for frame in known]).T * np.tile(frame_size, 2)[:, None]
            for frame in (frame for frame in frames if known[0] <= frame <= known[-1]):
                corners = np.array([[np.interp(frame, known, edge) for edge in edges]])
                tables.append(Boxes.of_frame(frame, 0, corners, scores=np.ones(1), tracks=np.array([track])))
        return Boxes.concatenated(tables)

    def run(self, labels: dict[str, Any], overwrite: bool, restore: bool) -> Counter:
        """Indexes the video, or what is left of it. Counts what became of its sightings."""
        tracking = self._tracking
        video = tracking.footage
        self._footage.hash_at_least(video.frame_count)
        opening = first_image(video)
        names = [self._footage.digest, video_tombstone(self.path, opening)]
        if restore:
            self._videos.restore(names, self._footage.frame_hashes)
        outcomes: Counter = Counter()
        recording = self._recording(names, labels, overwrite, restore)
        if recording is None:
            return outcomes
        embed = partial(embed_sighting, self._gallery.extractor)
        with self._videos.working_on(recording) as folder, video.reading() as read:
            recording = self._videos.change(recording, self._as_it_is_now)
            done = recording.frames_done
            covered = recording.covered_frames
            open_tracks = self._open_tracks(recording, opening.size)
            for stretch in tracking.stretches(Journal(folder), Progress(done, recording.next_track), open_tracks):
                stored = self._videos.sightings(recording, set(stretch.tracked.tracks.tolist()))
                sightings = sightings_of(stretch.tracked, stretch.found, read, opening.size, stored)
                covered = _covered_after(covered, done, stretch, tracking.every, video.frame_rate)
                done = stretch.progress.frames_done
                progress = vars(stretch.progress) | {
                    "covered_frames": covered,
                    "is_finished": done == video.frame_count,
                }
                outcomes += self._videos.put_sightings(
                    recording, sightings, embed, self._footage.frame_hashes, **progress
                )
        return outcomes


def _given_labels(camera: Label | None, time: Time | None) -> dict[str, Any]:
    """Returns the fields of a recording that the caller has given."""
    labels: dict[str, Any] = {} if camera is None else {"camera": checked_label("camera", camera)}
    if time is not None:
        labels["start"] = checked_time("time", time)
        labels["zone"] = None
    if isinstance(time, datetime):
        labels["zone"] = f"{time if time.tzinfo else time.astimezone():%z}"
    return labels


def expect_footage(gallery: Gallery, videos: Sequence[Path]) -> dict[Path, Fingerprint]:
    """Records as not covered each video that the index does not hold as it is. Returns all, by their indexed paths."""
    footage = {path: Fingerprint(path) for path in map(recording_path, videos)}
    index = gallery.index
    changed = [path for path in footage if all(one.stamp != footage[path].stamp for one in index.videos.at(path))]
    index.set_gaps(dict.fromkeys(changed, "is not yet indexed"))
    return footage


def add_videos(
    gallery: Gallery,
    videos: Sequence[str | os.PathLike],
    settings: TrackingSettings | None = None,
    *,
    camera: Label | None = None,
    time: Time | None = None,
    restore: bool = False,
    overwrite: bool = False,
) -> int:
    """Adds a sighting for each track in these video files or folders of frames. Returns how many are new.

    `camera` is by default each video's name, and `time` is that of its start. After a kill, the same call goes on, and
    of a video that has grown it indexes the rest. Sightings from other `settings`, or of other footage that had the
    same path, are replaced only with `overwrite`. With `restore`, people who were erased are added again.

    A video that cannot be indexed is recorded as not covered. The others are indexed, and then InputError is raised.
    """
    gallery.check_writable()
    settings = settings or TrackingSettings()
    labels = _given_labels(camera, time)
    given = [Path(video).expanduser() for video in videos]
    for path in given:
        check_local(path)
    paths = [recording_path(path) for path in given]
    settings.check_count(len(paths))
    index = gallery.index
    footage = expect_footage(gallery, paths)
    faults: dict[Path, str] = {}
    known: dict[Path, Recording | None] = {}

    @contextmanager
    def recording_faults(path: Path) -> Iterator[None]:
        try:
            yield
        except (UnreadableFootageError, PermissionError, _KeptError) as error:
            faults[path] = str(error)
            index.set_gaps({path: None if known.get(path) else Gap.skipped(path, error).reason})

    for path in footage:  # first, so that a video which has moved is not taken for replaced by the next at its old path
        with recording_faults(path):
            known[path] = identify(index.store, footage[path])
    jobs = []
    passed_over = []
    asks_for_more = overwrite or restore or settings != TrackingSettings()
    places = {path: place for place, path in enumerate(paths)}
    default_cameras = dict(zip(paths, camera_names(paths), strict=True))
    for path, recording in known.items():
        cameras = [one.camera for one in index.videos.at(path) if one.camera is not None]
        its_labels = {"camera": cameras[0] if cameras else default_cameras[path]} | labels
        if recording and (labels or recording.camera is None):
            recording = index.videos.change(recording, partial(replace, **labels or its_labels))
        if recording and recording.is_finished and not asks_for_more:
            passed_over.append(path)
            continue
        with recording_faults(path):  # all are checked before any work
            jobs.append(
                (
                    _Job(gallery, footage[path], recording, settings.tracking(path, gallery.extractor, places[path])),
                    its_labels,
                )
            )
    index.set_gaps(dict.fromkeys(passed_over))
    outcomes: Counter = Counter()
    for job, its_labels in jobs:
        with recording_faults(job.path):
            outcomes += job.run(its_labels, overwrite, restore)
            index.set_gaps({job.path: None})
    gallery.keep_statistics()
    if outcomes["erased"]:
        log.warning("%d sighting(s) were erased before, and are left out; --restore adds them.", outcomes["erased"])
    if faults:
        others = f"; the others are, with {outcomes['added']} new sighting(s)" if len(faults) < len(footage) else ""
        raise InputError(f"{'; '.join(faults.values())}. {len(faults)} video(s) are not indexed{others}")
    return outcomes["added"]
