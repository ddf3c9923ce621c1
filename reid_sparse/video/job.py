"""Indexes one video: it decides which recording to go on with, and stores one stretch after another."""

import logging
import secrets
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from reid_sparse.data.fingerprints import Fingerprint
from reid_sparse.errors import InputError
from reid_sparse.index import Recording
from reid_sparse.migrations import video_tombstone
from reid_sparse.search import Gallery, embed_sighting
from reid_sparse.tracking.boxes.journal import Journal
from reid_sparse.tracking.boxes.table import Boxes
from reid_sparse.tracking.footage.frames import first_image
from reid_sparse.tracking.stretches import Progress, Stretch, Tracking
from reid_sparse.video.stills import sightings_of

log = logging.getLogger(__name__)

_LEAST_HOLE_SECONDS = 1  # of lost frames in a row; nobody passes unseen in less

FrameSpans = tuple[tuple[int, int], ...]


class WouldReplaceError(InputError):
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


class VideoJob:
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

    def _recording(self, new: Recording, names: list[str], overwrite: bool, restore: bool) -> Recording | None:
        """Returns the recording to go on with, which may be the `new` one. None if the whole video was erased."""
        known = self._known
        here = self._videos.at([self.path])[self.path]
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
            raise WouldReplaceError(
                f"{self.path}: it {change}. Its {count} sighting(s) are kept; --overwrite replaces them"
            )
        if count:
            log.warning("%s is tracked anew. When that is done, its sightings are replaced and renumbered.", self.path)
        if known:
            new = replace(new, camera=known.camera, start=known.start, zone=known.zone)
        elif any(recording.has_erasures for recording in replaced):
            log.warning("If %s is its earlier footage encoded again, erase from it again whom you erased.", self.path)
        new = replace(new, is_draft=count > 0)
        self._videos.begin(new)
        return new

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
        new = self._as_it_is_now(Recording(secrets.token_hex(8), self.path, **labels))
        names = [*new.content_names, video_tombstone(self.path, opening)]
        if restore:
            self._videos.restore(names, self._footage.frame_hashes)
        outcomes: Counter = Counter()
        recording = self._recording(new, names, overwrite, restore)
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
