"""Puts recordings and their sightings into an index."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from reid_sparse.data.fingerprints import Fingerprint
from reid_sparse.errors import InputError
from reid_sparse.files import locked
from reid_sparse.index.database import hash_key
from reid_sparse.index.entries import SightingEntry, track_key
from reid_sparse.index.recordings import Recording, expired_name
from reid_sparse.index.sightings import Sighting
from reid_sparse.index.store import Store, Transaction
from reid_sparse.index.tombstones import BoxesByFrame, TrackBoxes, shares_of, track_boxes, tracks_matching_footprints
from reid_sparse.index.trimming import remove_sightings_from
from reid_sparse.index.vectors import Vectors, make_rows

EmbedSighting = Callable[[Sighting], Vectors]
SightingOutcome = Literal["added", "continued", "erased"]


class RecordingProgress(NamedTuple):
    """The frames of one recording that are done in a chunk."""

    recording: Recording
    frame_hashes: np.ndarray  # of all its frames
    fields: dict[str, Any]  # of the recording, once they are stored
    follows: Recording | None = None  # the recording whose stream it goes on with, if it does so only now


def work_folder(index_folder: Path, run: str) -> Path:
    """Returns the folder for the boxes of a recording that is not yet wholly indexed."""
    return index_folder / "unfinished" / run


def _busy_error(recording: Recording) -> InputError:
    return InputError(f"another process is indexing {recording.path}; stop it, or wait until it ends")


def _reload(transaction: Transaction, recording: Recording) -> Recording:
    stored = transaction.recording(recording.run)
    if stored is None:
        raise InputError(f"another process has erased or replaced {recording.path} meanwhile")
    return stored


class _ChunkPart(NamedTuple):
    """One recording's frames in a chunk that is being stored."""

    recording: Recording  # once they are stored
    frame_hashes: np.ndarray
    after_frame: int

    @property
    def new_hashes(self) -> list[int]:
        return self.frame_hashes[self.after_frame : self.recording.frames_done].tolist()


def _begin_part(transaction: Transaction, progress: RecordingProgress) -> _ChunkPart:
    """Stores how far a recording has got, and closes the one that it follows, which no other may then follow."""
    stored = _reload(transaction, progress.recording)
    if progress.follows and (followed := transaction.recording(progress.follows.run)):
        if followed.is_followed:
            raise _busy_error(followed)
        transaction.put_recording(replace(followed, is_followed=True))
    updated = replace(stored, **progress.fields)
    transaction.put_recording(updated)
    return _ChunkPart(updated, progress.frame_hashes, stored.frames_done)


def _entry_of(transaction: Transaction, parts: Sequence[_ChunkPart], track: int, sighting: Sighting) -> SightingEntry:
    """Returns the entry of a sighting that is counted from the start of its stream. It may begin before the parts."""
    stored = transaction.sighting(track_key(parts[0].recording.stream, track))
    candidates = (*(stored.recordings if stored else ()), *(part.recording for part in parts))
    recordings = {recording.run: recording for recording in candidates}
    overlapping = [
        recording
        for recording in recordings.values()
        if recording.frames_before < sighting.last_frame and sighting.first_frame <= recording.last_frame_in_stream
    ]
    return SightingEntry.in_stream(overlapping, track, sighting)


def _boxes_in_parts(parts: Sequence[_ChunkPart], entry: SightingEntry) -> TrackBoxes:
    """Returns a person's boxes in the new frames of all parts."""
    in_each_frame: BoxesByFrame = {}
    footprints: BoxesByFrame = {}
    runs = {recording.run for recording in entry.recordings}
    for part in parts:
        if part.recording.run in runs:
            boxes = track_boxes(entry, *part)
            in_each_frame |= boxes.in_each_frame
            footprints |= boxes.footprints
    return TrackBoxes(in_each_frame, footprints)


def _with_tracks(transaction: Transaction, part: _ChunkPart, entries: Mapping[int, SightingEntry]) -> Recording:
    """Returns the part's recording with the tracks that come into it, and with whether any in it is erased."""
    recording = _reload(transaction, part.recording)
    inside = {
        track: entry
        for track, entry in entries.items()
        if any(recording.run == other.run for other in entry.recordings)
    }
    entering = {track for track, entry in inside.items() if entry.recording.run != recording.run}
    return replace(
        recording,
        entering_tracks=tuple(sorted(entering.union(recording.entering_tracks))),
        has_erasures=recording.has_erasures or any(map(transaction.tombstones.is_erased, inside.values())),
    )


class Videos:
    """The recordings of an index."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._decoded: dict[tuple[str, int], Recording | None] = {}  # by run and version

    def at(self, paths: Iterable[Path]) -> dict[Path, list[Recording]]:
        """Returns the recordings that have each path, drafts too."""
        with self._store.transaction() as transaction:
            return {path: transaction.recordings_at(path) for path in paths}

    def all(self) -> list[Recording]:
        """Returns every recording, drafts too. Only those that have changed since the last call are read."""
        known = self._decoded
        with self._store.transaction() as transaction:
            versions = transaction.recording_versions()
            current = {
                (run, number): known.get((run, number)) or transaction.recording(run) for run, number in versions
            }
        self._decoded = current
        return list(filter(None, current.values()))

    def before(self, recording: Recording) -> Recording | None:
        """Returns the recording that this one follows in its stream, unless that is gone."""
        with self._store.transaction() as transaction:
            return transaction.recording_before(recording)

    def zones(self) -> list[str]:
        """Returns the time zones of the recordings."""
        with self._store.transaction() as transaction:
            return transaction.zones()

    def sighting_counts(self) -> dict[Recording, int]:
        """Returns each recording that is no draft, with the number of its sightings."""
        with self._store.transaction() as transaction:
            live = (recording for recording in transaction.recordings() if not recording.is_draft)
            return {recording: len(transaction.sighting_keys(recording.run)) for recording in live}

    def sighting_count(self, recording: Recording) -> int:
        with self._store.transaction() as transaction:
            return len(transaction.sighting_keys_in(recording))

    def sightings(self, stream: str, tracks: Collection[int]) -> dict[int, Sighting]:
        """Returns the sightings that some of a stream's tracks have, by track and counted from the stream's start."""
        with self._store.transaction() as transaction:
            entries = {track: transaction.sighting(track_key(stream, track)) for track in tracks}
        return {track: entry.sighting_in_stream for track, entry in entries.items() if entry}

    def entries_in(self, recordings: Iterable[Recording], frames: range) -> list[SightingEntry]:
        """Returns the sightings in some recordings of one stream that reach into these frames of that stream."""
        entries = []
        with self._store.transaction() as transaction:
            keys = dict.fromkeys(key for recording in recordings for key in transaction.sighting_keys_in(recording))
            for entry in filter(None, map(transaction.sighting, keys)):
                first = entry.recording.frames_before + entry.sighting.first_frame
                last = entry.recording.frames_before + entry.sighting.last_frame
                if first < frames.stop and frames.start <= last:
                    entries.append(entry)
        return entries

    def begin(self, recording: Recording) -> None:
        """Stores a new recording. It replaces its path's drafts. If it is no draft, it replaces empty ones too."""
        with self._store.transaction(writing=True) as transaction:
            for other in transaction.recordings_at(recording.path):
                if recording.is_draft and not other.is_draft:
                    continue
                if not other.is_draft and transaction.sighting_keys_in(other):
                    raise _busy_error(recording)
                self.remove(transaction, other)
            transaction.put_recording(recording)

    def change(self, recording: Recording, change: Callable[[Recording], Recording]) -> Recording:
        """Applies `change` to the recording as it is stored now. Returns the result."""
        with self._store.transaction(writing=True) as transaction:
            changed = change(_reload(transaction, recording))
            transaction.put_recording(changed)
        return changed

    def remove(self, transaction: Transaction, recording: Recording) -> int:
        """Removes a recording with its work, and with its part of each sighting. Returns how many items are gone."""
        count = remove_sightings_from(transaction, recording)
        self.discard_work(recording)
        transaction.remove_recording(recording.run)
        return count

    def note_erasure(self, transaction: Transaction, run: str, expired_tracks: tuple[int, ...] = ()) -> None:
        """Records that somebody is erased from a recording, and deletes its work, which may hold their boxes."""
        if stored := transaction.recording(run):
            tracks = stored.expired_tracks + expired_tracks
            transaction.put_recording(replace(stored, has_erasures=True, expired_tracks=tracks))
            self.discard_work(stored)

    def work_folder(self, recording: Recording) -> Path:
        return work_folder(self._store.path.parent, recording.run)

    @contextmanager
    def working_on(self, recording: Recording) -> Iterator[Path]:
        """Yields the recording's `work_folder`, and keeps other processes out. It stays until the work is finished."""
        folder = self.work_folder(recording)
        folder.parent.mkdir(0o700, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(folder))
            except InputError as error:
                raise _busy_error(recording) from error
            (folder / ".lock").chmod(0o600)
            try:
                with self._store.transaction() as transaction:
                    if _reload(transaction, recording).frames_done != recording.frames_done:
                        raise _busy_error(recording)
                yield folder
            finally:
                with self._store.transaction() as transaction:
                    stored = transaction.recording(recording.run)
                if stored is None or stored.is_finished:
                    shutil.rmtree(folder)

    def discard_work(self, recording: Recording) -> None:
        """Deletes a recording's `work_folder`, unless a process is at work in it."""
        folder = self.work_folder(recording)
        if folder.exists() and not self._store.is_rehearsal:
            with suppress(InputError), locked(folder):
                shutil.rmtree(folder)

    def put_sightings(
        self, progresses: Sequence[RecordingProgress], sightings: Mapping[int, Sighting], embed: EmbedSighting
    ) -> tuple[list[Recording], Counter[SightingOutcome]]:
        """Stores the sightings of a stream's next frames, and with them how far each of its recordings has got.

        The sightings are by track, and counted from the stream's start. People who were erased from these frames, in
        whichever copy of them, are left out. A draft that is now finished replaces the other recordings of its path.
        Returns the recordings as they are stored, and what became of the sightings.
        """
        rows = {track: make_rows(embed(sighting))[0] for track, sighting in sightings.items()}
        with self._store.transaction(writing=True) as transaction:
            parts = [_begin_part(transaction, progress) for progress in progresses]
            entries = {track: _entry_of(transaction, parts, track, sighting) for track, sighting in sightings.items()}
            boxes = {track: _boxes_in_parts(parts, entry) for track, entry in entries.items()}
            new_frames = [frame_hash for part in parts for frame_hash in part.new_hashes]
            footprints = transaction.tombstones.footprints_in(new_frames, only_erased=True)
            erased = tracks_matching_footprints(footprints, {track: boxes[track].in_each_frame for track in entries})
            outcomes = Counter(
                put_sighting(transaction, entry, rows[track], boxes[track].footprints, is_erased=track in erased)
                for track, entry in entries.items()
            )
            recordings = [self._put_progress(transaction, _with_tracks(transaction, part, entries)) for part in parts]
        return recordings, outcomes

    def _put_progress(self, transaction: Transaction, recording: Recording) -> Recording:
        if recording.is_draft and recording.is_finished:
            for other in transaction.recordings_at(recording.path):
                if other.run != recording.run:
                    self.remove(transaction, other)
            recording = replace(recording, is_draft=False)
        if recording.is_finished:
            transaction.remove_gap(recording.path)
        transaction.put_recording(recording)
        return recording

    def routes(self, stream: str, frame_hashes: Mapping[int, int]) -> dict[int, dict[int, np.ndarray]]:
        """Returns where a stream's tracks, erased ones too, were in some of these frames: by track and frame.

        The corners of a box are shares of the frame's width and height.
        """
        with self._store.transaction() as transaction:
            footprints = transaction.tombstones.footprints_in(frame_hashes.values())
        tracks: dict[int, dict[bytes, int]] = defaultdict(dict)  # by the frame's hash and the box
        for footprint in sorted(footprints, key=lambda footprint: footprint.track):  # the last wins if a frame recurs
            if footprint.owner == track_key(stream, footprint.track):
                tracks[footprint.frame_hash][footprint.box] = footprint.track
        routes: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
        for frame, frame_hash in frame_hashes.items():
            for box, track in tracks[frame_hash].items():
                routes[track][frame] = shares_of(box)
        return routes

    def erased_routes(self, frame_hashes: Mapping[int, int]) -> list[dict[int, np.ndarray]]:
        """Returns where each erased person was in some of these frames, as `routes` does, whatever their stream."""
        frames_by_hash = defaultdict(list)
        for frame, frame_hash in frame_hashes.items():
            frames_by_hash[frame_hash].append(frame)
        with self._store.transaction() as transaction:
            footprints = transaction.tombstones.footprints_in(frames_by_hash, only_erased=True)
        routes: dict[bytes, dict[int, np.ndarray]] = defaultdict(dict)
        for footprint in footprints:
            routes[footprint.owner] |= dict.fromkeys(frames_by_hash[footprint.frame_hash], shares_of(footprint.box))
        return list(routes.values())

    def is_erased(self, names: Collection[str]) -> bool:
        """Returns whether a whole video was erased that is known by one of these `Recording.content_names`."""
        with self._store.transaction() as transaction:
            return any(hash_key(name) in transaction.tombstones for name in names)

    def has_erasures(self) -> bool:
        """Returns whether anything was ever erased from the index, and not restored."""
        with self._store.transaction() as transaction:
            return bool(transaction.tombstones)

    def horizon(self) -> float:
        """Returns the date before which everything was erased by age, or 0."""
        with self._store.transaction() as transaction:
            return transaction.tombstones.horizon

    def expired_frames(self, fingerprint: Fingerprint) -> int:
        """Returns how many frames at the start of this footage were erased by age, as a video that has grown since."""
        with self._store.transaction() as transaction:
            lengths = _expired_prefixes(transaction, fingerprint).keys()
        return max(lengths) + 1 if lengths else 0  # the last frame is in no prefix, as it may have been cut off

    def restore(self, names: Collection[str], fingerprint: Fingerprint, start: float | None) -> None:
        """Lets in a video that is known by these names and begins at `start`, with all people in its frames."""
        with self._store.transaction(writing=True) as transaction:
            tombstones = transaction.tombstones
            footprints = tombstones.footprints_in(fingerprint.frame_hashes.tolist(), only_erased=True)
            tombstones.remove({*map(hash_key, names), *(footprint.owner for footprint in footprints)})
            tombstones.remove(_expired_prefixes(transaction, fingerprint).values())
            tombstones.lower_horizon(start)


def _expired_prefixes(transaction: Transaction, fingerprint: Fingerprint) -> dict[int, bytes]:
    """Returns the tombstones of the footage's first frames that erasing by age has left, by the number of frames."""
    if not transaction.tombstones.horizon:
        return {}
    keys = (hash_key(expired_name(prefix_hash)) for prefix_hash in fingerprint.prefix_hashes.tolist())
    return {length: key for length, key in enumerate(keys) if key in transaction.tombstones}


def put_sighting(
    transaction: Transaction, entry: SightingEntry, row: np.void, footprints: BoxesByFrame, is_erased: bool
) -> SightingOutcome:
    """Stores a sighting with its footprints. Of an erased person, only the footprints are stored."""
    is_known = bool(transaction.slots_of(entry.key)) or entry.key in transaction.tombstones
    recording = entry.recording
    may_be_erased = recording.erased_until and entry.sighting.first_frame <= recording.erased_until + recording.rate
    if is_erased or (may_be_erased and not is_known):
        transaction.tombstones.add(entry.tombstones)
        transaction.remove_item(entry.key)
    is_stored = transaction.put(entry, row)
    if is_stored or entry.key in transaction.tombstones:  # and not only older than the horizon
        transaction.tombstones.add_footprints(entry, footprints)
    if is_known:
        return "continued"
    return "added" if is_stored else "erased"
