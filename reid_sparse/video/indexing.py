"""Adds the sightings of videos to an index."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from reid_sparse.data.fingerprints import Fingerprint
from reid_sparse.data.footage import recording_path
from reid_sparse.errors import InputError, UnreadableFootageError
from reid_sparse.index import Gap, Index, Label, Recording, identify
from reid_sparse.search import Gallery, Time, checked_label, checked_time
from reid_sparse.tables import abbreviate
from reid_sparse.video.job import VideoJob, WouldReplaceError
from reid_sparse.video.settings import TrackingSettings
from reid_sparse.video.sources import camera_names, check_local

log = logging.getLogger(__name__)


def _given_labels(camera: Label | None, time: Time | None) -> dict[str, Any]:
    """Returns the fields of a recording that the caller has given."""
    labels: dict[str, Any] = {} if camera is None else {"camera": checked_label("camera", camera)}
    if time is not None:
        labels["start"] = checked_time("time", time)
        labels["zone"] = None
    if isinstance(time, datetime):
        labels["zone"] = f"{time if time.tzinfo else time.astimezone():%z}"
    return labels


def expect_footage(index: Index, videos: Sequence[Path]) -> dict[Path, Fingerprint]:
    """Records as not covered each video that the index does not hold as it is. Returns all, by their indexed paths."""
    footage = {path: Fingerprint(path) for path in map(recording_path, videos)}
    stored = index.videos.at(footage)
    changed = [path for path in footage if all(one.stamp != footage[path].stamp for one in stored[path])]
    index.set_gaps(dict.fromkeys(changed, "is not yet indexed"))
    return footage


class _Batch:
    """The videos of one call. One that fails is recorded as not covered, and does not stop the others."""

    def __init__(self, index: Index, paths: Sequence[Path]) -> None:
        self._index = index
        self.footage = expect_footage(index, paths)
        self.faults: list[str] = []
        self.known: dict[Path, Recording | None] = {}  # of each video that can be read, the recording that it is
        # All moves are followed first, so that no video is taken for replaced by the next one at its old path.
        for path, here in index.videos.at(self.footage).items():
            with self.attempt(path):
                self.known[path] = identify(index.store, self.footage[path], here)

    @contextmanager
    def attempt(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (UnreadableFootageError, PermissionError, WouldReplaceError) as error:
            self.faults.append(str(error))
            is_recording = self.known.get(path) is not None  # which says itself how much of it is covered
            self._index.set_gaps({path: None if is_recording else Gap.skipped(path, error).reason})

    def relabel(self, given: dict[str, Any], default_cameras: dict[Path, str]) -> dict[Path, dict[str, Any]]:
        """Gives the known recordings the labels that were given. Returns those for a new recording at each path."""
        labels = {}
        for path, here in self._index.videos.at(self.known).items():
            camera = next((one.camera for one in here if one.camera is not None), default_cameras[path])
            labels[path] = {"camera": camera} | given
            recording = self.known[path]
            changes = given if recording and recording.camera is not None else labels[path]
            if recording and replace(recording, **changes) != recording:
                self.known[path] = self._index.videos.change(recording, partial(replace, **changes))
        return labels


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
    given_labels = _given_labels(camera, time)
    given = [Path(video).expanduser() for video in videos]
    for path in given:
        check_local(path)
    paths = [recording_path(path) for path in given]
    settings.check_count(len(paths))
    places = {path: place for place, path in enumerate(paths)}
    batch = _Batch(gallery.index, paths)
    labels = batch.relabel(given_labels, dict(zip(paths, camera_names(paths), strict=True)))
    asks_for_more = overwrite or restore or settings != TrackingSettings()
    done = {path for path, recording in batch.known.items() if recording and recording.is_finished}
    gallery.index.set_gaps(dict.fromkeys(done))
    jobs = []
    for path, recording in batch.known.items():  # all are checked before any work
        if asks_for_more or path not in done:
            with batch.attempt(path):
                tracking = settings.tracking(path, gallery.extractor, places[path])
                jobs.append(VideoJob(gallery, batch.footage[path], recording, tracking))
    outcomes: Counter = Counter()
    for job in jobs:
        with batch.attempt(job.path):
            outcomes += job.run(labels[job.path], overwrite, restore)
            gallery.index.set_gaps({job.path: None})
    gallery.keep_statistics()
    if outcomes["erased"]:
        log.warning("%d sighting(s) were erased before, and are left out; --restore adds them.", outcomes["erased"])
    if batch.faults:
        summary = f"{len(batch.faults)} video(s) are not indexed"
        if len(batch.faults) < len(places):
            summary += f"; the others are, with {outcomes['added']} new sighting(s)"
        raise InputError(f"{abbreviate(batch.faults, separator='; ')}. {summary}")
    return outcomes["added"]
