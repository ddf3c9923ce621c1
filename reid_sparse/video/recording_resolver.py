"""Decides which recording the indexing of one video goes on with, or begins a new one."""

import logging
import math
import secrets
from dataclasses import replace
from typing import Any

from reid_sparse.errors import InputError
from reid_sparse.index import Index, Recording
from reid_sparse.migrations import video_tombstones
from reid_sparse.video.tracking_settings import OpenedVideo

log = logging.getLogger(__name__)

_RATE_TOLERANCE = 0.25  # of the mean rate of the same frames, once the clock is mended with later ones in view


class WouldReplaceError(InputError):
    """A video is not indexed, since that would replace sightings."""


class RecordingResolver:
    """Finds or creates the recording of one video. `known` is the recording that it is, if the index has one."""

    def __init__(self, index: Index, opened: OpenedVideo, known: Recording | None) -> None:
        self._videos = index.videos
        self._opened = opened
        self._path = opened.footage.path
        self._known = known

    def _has_grown(self, recording: Recording) -> bool:
        return 0 < recording.frame_count < self._opened.footage.frame_count

    def _has_settings_of(self, recording: Recording) -> bool:
        earlier_rate = None
        if self._has_grown(recording):  # its mean rate has changed with that, unless it was given
            times = self._opened.footage.times[: max(2, recording.frame_count)]
            rate = (len(times) - 1) / (times[-1] - times[0])
            earlier_rate = (
                recording.frame_rate if math.isclose(rate, recording.frame_rate, rel_tol=_RATE_TOLERANCE) else rate
            )
        return self._opened.has_digest(recording.settings, recording.frame_count or None, earlier_rate)

    def _updated(self, recording: Recording) -> Recording:
        """Returns the recording with all the frames that its video has now."""
        opened = self._opened
        footage = opened.footage
        is_finished = recording.frames_done == footage.frame_count
        if recording.frames_done and not recording.covered:  # it was converted, and its rate was not known
            recording = replace(recording, covered=((0, recording.frames_done / footage.frame_rate),))
        return replace(
            recording.of_footage(opened.fingerprint, footage.frame_count),
            frame_rate=footage.frame_rate,
            frame_size=footage.size,
            length=footage.seconds,
            is_cut_short=footage.is_cut_short,
            settings=opened.digest,
            has_given_tracks=opened.box_source.has_tracks,
            is_finished=is_finished,
        )

    def _resume_or_create(self, new: Recording, names: list[str], overwrite: bool, restore: bool) -> Recording | None:
        known = self._known
        at_path = self._videos.at([self._path])[self._path]
        has_same_settings = known is not None and self._has_settings_of(known)
        # The next video has taken the numbers that further frames and tracks of this one would get.
        is_outgrown = known is not None and has_same_settings and known.is_followed and self._has_grown(known)
        is_restored = restore and known is not None and known.has_erasures
        may_replace = overwrite or is_restored or is_outgrown
        for draft in at_path if may_replace else ():
            if draft.is_draft and draft.is_start_of(self._opened.fingerprint) and self._has_settings_of(draft):
                return draft
        if has_same_settings and not (is_restored or is_outgrown):
            return known
        if self._videos.is_erased(names) or (known and known.erased_until and not restore):
            log.warning("Sightings of %s were erased, so it is not indexed again; --restore does it.", self._path)
            return None
        replaced = [recording for recording in at_path if not recording.is_draft]
        count = sum(map(self._videos.sighting_count, replaced))
        if count and not may_replace:
            change = "was indexed with other boxes or options" if known else "holds other footage than was indexed"
            raise WouldReplaceError(
                f"{self._path}: it {change}. Its {count} sighting(s) are kept; --overwrite replaces them"
            )
        if count:
            log.warning("%s is tracked anew. When that is done, its sightings are replaced and renumbered.", self._path)
        if not known and any(recording.has_erasures for recording in replaced):
            log.warning("If %s is its earlier footage encoded again, erase from it again whom you erased.", self._path)
        new = replace(new, is_draft=count > 0)
        self._videos.begin(new)
        return new

    def begin(self, labels: dict[str, Any], overwrite: bool, restore: bool) -> Recording | None:
        """Returns the stored recording to go on with, which has these labels. None if the whole video was erased."""
        new = self._updated(Recording(secrets.token_hex(8), self._path, **labels))
        names = new.content_names + (video_tombstones(self._path) if self._videos.has_erasures() else [])
        if restore:
            self._videos.restore(names, self._opened.fingerprint, new.start)
        elif self._known is None:
            expired_frames = self._videos.expired_frames(self._opened.fingerprint)
            if new.ends_by(self._videos.horizon()) or expired_frames >= new.frame_count:
                log.warning("%s is as old as footage that was erased, and is left out; --restore adds it.", self._path)
                return None
            new = replace(new, erased_until=expired_frames, has_erasures=expired_frames > 0)
        recording = self._resume_or_create(new, names, overwrite, restore)
        if recording is None or recording.run == new.run:
            return recording
        return self._videos.change(recording, lambda stored: replace(self._updated(stored), **labels))
