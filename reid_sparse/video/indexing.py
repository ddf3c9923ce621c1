"""Adds the sightings of videos to an index."""

import logging
import os
import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reid_sparse.data.footage import recording_digest
from reid_sparse.index.entries import Entry, Tags, digest_of, stamp_of
from reid_sparse.index.sightings import Sighting
from reid_sparse.index.store import Transaction
from reid_sparse.index.vectors import set_tags
from reid_sparse.inference import Gallery
from reid_sparse.search.crops import Label, Time, checked_label, checked_time
from reid_sparse.search.sightings import VideoRecord, embedded_row, sighting_name
from reid_sparse.search.unfinished import working_on
from reid_sparse.video.frames import ReadFrame, first_image
from reid_sparse.video.journal import Journal
from reid_sparse.video.settings import TrackingSettings
from reid_sparse.video.sources import camera_names, check_local, recording_path
from reid_sparse.video.stills import sightings_of
from reid_sparse.video.stretches import Progress, Stretch, Tracking

log = logging.getLogger(__name__)


class _IndexedVideo:
    """One video's part of an index. `camera` and `start` are None where the caller gave none."""

    def __init__(self, gallery: Gallery, path: Path, camera: Label | None, start: float | None) -> None:
        self.path = path
        self._gallery = gallery
        self._store = gallery.index.store
        self._camera = camera
        self._start = start  # the time of its first frame
        self._stamp = stamp_of(path)
        self._digest = recording_digest(path)

    def _record(self, transaction: Transaction) -> VideoRecord | None:
        """Returns its record, unless that is of another video which had this path."""
        record = VideoRecord.of(transaction, self.path)
        return record if record and record.digest == self._digest else None

    def _remove_sightings(self, transaction: Transaction) -> None:
        for slot in transaction.sightings_of(str(self.path)):
            transaction.remove(slot)

    def _relabel(self, transaction: Transaction, slot: int) -> None:
        """Gives a sighting this video's path and stamp, and the camera and the start that the caller gave."""
        entry = transaction.entry(slot)
        assert entry.sighting is not None and isinstance(entry.tags.track, int)
        tags = entry.tags
        if self._camera is not None:
            tags = replace(tags, camera=self._camera)
        if self._start is not None:
            tags = replace(tags, time=self._start + entry.sighting.first_second)
        changed = replace(entry, name=sighting_name(self.path, entry.tags.track), stamp=self._stamp, tags=tags)
        if changed != entry:
            row = transaction.rows([slot], self._gallery.index.layout)
            set_tags(row, [tags])
            transaction.remove(slot)
            transaction.put(changed, row[0])

    def _take_over_if_moved(self, transaction: Transaction) -> None:
        for entry in transaction.one_sighting_of_each_video():
            record = VideoRecord.of(transaction, entry.path)
            if record and entry.digest == self._digest and entry.is_missing():
                self._remove_sightings(transaction)
                for slot in transaction.sightings_of(str(entry.path)):
                    self._relabel(transaction, slot)
                VideoRecord.forget(transaction, entry.path)
                record.store(transaction, self.path)
                log.info("%s has moved, and keeps its sightings.", self.path)
                return

    def update_labels(self, default_camera: Label) -> None:
        """Follows the video if it has moved, and settles its camera and start: as given, or else as before."""
        with self._store.transaction(writing=True) as transaction:
            if not self._record(transaction) and transaction.with_content(self._digest, limit=1):
                self._take_over_if_moved(transaction)
            slots = transaction.sightings_of(str(self.path)) if self._record(transaction) else []
            before = transaction.entry(slots[0]) if slots else None
            if self._camera is not None or self._start is not None:
                for slot in slots:
                    self._relabel(transaction, slot)
        if self._camera is None:
            self._camera = before.tags.camera if before else default_camera
        if self._start is None and before and before.sighting:
            self._start = (before.tags.time or 0) - before.sighting.first_second

    def is_finished(self) -> bool:
        with self._store.transaction() as transaction:
            record = self._record(transaction)
        return record is not None and record.is_finished

    def _begin(self, tracking: Tracking, video: Entry, journal: Journal, restore: bool) -> VideoRecord | None:
        """Returns the record to go on from. That is None if beginning anew would bring back erased sightings."""
        settings = tracking.fingerprint()
        with self._store.transaction(writing=True) as transaction:
            record = self._record(transaction)
            has_erased = transaction.is_erased(video.marks)
            if record and record.settings == settings and not (restore and has_erased):
                return record
            if has_erased and not restore:
                log.warning("Sightings of %s were erased, so it is not indexed again; --restore does it.", self.path)
                return None
            if transaction.sightings_of(str(self.path)):
                log.warning("%s is tracked anew. Its sightings are replaced, and get new numbers.", self.path)
            journal.clear()
            self._remove_sightings(transaction)
            transaction.unmark_erased(video.marks)
            record = VideoRecord(self._digest, settings, run=secrets.token_hex(8))
            record.store(transaction, self.path)
        return record

    def _entry(self, video: Entry, track: int, sighting: Sighting) -> Entry:
        time = (self._start or 0) + sighting.first_second
        tags = Tags(self._camera, time, track, sighting.best.box)
        return replace(video, name=sighting_name(self.path, track), tags=tags, sighting=sighting)

    def _stored_sightings(self, stretch: Stretch) -> dict[int, Sighting]:
        stored = {}
        with self._store.transaction() as transaction:
            for track in set(stretch.tracked.tracks.tolist()):
                entry = transaction.entry_named(sighting_name(self.path, track))
                if entry and entry.sighting:
                    stored[track] = entry.sighting
        return stored

    def _add_stretch(
        self, stretch: Stretch, read: ReadFrame, frame_size: tuple[int, int], video: Entry, record: VideoRecord
    ) -> int:
        """Stores the stretch's sightings together with `record`. Returns how many are new."""
        stored = self._stored_sightings(stretch)
        sightings = sightings_of(stretch.tracked, stretch.found, read, frame_size, stored)
        entries = [self._entry(video, track, replace(own, run=record.run)) for track, own in sightings.items()]
        rows = [embedded_row(self._gallery.extractor, entry) for entry in entries]
        added = 0
        with self._store.transaction(writing=True) as transaction:
            for entry, row in zip(entries, rows, strict=True):
                if not transaction.is_erased([entry.track_mark]):
                    transaction.put(entry, row)
                    added += entry.tags.track not in stored
            record.store(transaction, self.path)
        return added

    def add(self, tracking: Tracking, restore: bool) -> int:
        """Indexes the video, or what is left of it. Returns how many sightings are new."""
        footage = tracking.footage
        opening = first_image(footage)
        key = int(digest_of(os.fsencode(self.path) + opening.tobytes())[:15], 16)  # it stays as a recording grows
        video = Entry(str(self.path), self._stamp, self._digest, key)  # what all its sightings have in common
        added = 0
        with working_on(self._gallery.folder, self.path) as folder, footage.reading() as read:
            journal = Journal(folder)
            record = self._begin(tracking, video, journal, restore)
            if record is None:
                return 0
            for stretch in tracking.stretches(journal, Progress(record.frames_done, record.next_track)):
                is_finished = stretch.progress.frames_done == footage.frame_count
                record = replace(record, is_finished=is_finished, **vars(stretch.progress))
                added += self._add_stretch(stretch, read, opening.size, video, record)
        return added


def add_videos(
    gallery: Gallery,
    videos: Sequence[str | os.PathLike],
    settings: TrackingSettings | None = None,
    *,
    camera: Label | None = None,
    time: Time | None = None,
    restore: bool = False,
) -> int:
    """Adds a sighting for each track in these video files or folders of frames. Returns how many are new.

    `camera` is by default each video's name, and `time` is that of its start. After a kill, the same call goes on.
    A video that is indexed already is tracked again only with other `settings`. If any of its sightings were erased,
    that also takes `restore`.
    """
    gallery.check_writable()
    settings = settings or TrackingSettings()
    camera = checked_label("camera", camera)
    start = checked_time("time", time)
    given = [Path(video).expanduser() for video in videos]
    for path in given:
        check_local(path)
    paths = [recording_path(path) for path in given]
    settings.check_count(len(paths))
    work = []
    for place, (path, default_camera) in enumerate(zip(paths, camera_names(paths), strict=True)):
        video = _IndexedVideo(gallery, path, camera, start)
        video.update_labels(default_camera)
        if restore or settings != TrackingSettings() or not video.is_finished():
            work.append((video, settings.tracking(path, gallery.extractor, place)))  # all are checked before any work
    added = sum(video.add(tracking, restore) for video, tracking in work)
    gallery.index.let_go_of_erased()
    return added
