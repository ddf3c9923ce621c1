"""Puts recordings and their sightings into an index."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from reid_sparse.errors import InputError
from reid_sparse.files import locked
from reid_sparse.index.database import key_of
from reid_sparse.index.entries import SightingEntry, track_key
from reid_sparse.index.recordings import Recording
from reid_sparse.index.sightings import Sighting
from reid_sparse.index.store import Store, Transaction
from reid_sparse.index.tombstones import GRID, Places, following, places_of
from reid_sparse.index.vectors import Vectors, make_rows

Embed = Callable[[Sighting], Vectors]
Outcome = Literal["added", "continued", "erased"]


def work_folder(index_folder: Path, run: str) -> Path:
    """Returns the folder for the boxes of a recording that is not yet wholly indexed."""
    return index_folder / "unfinished" / run


def _busy(recording: Recording) -> InputError:
    return InputError(f"another process is indexing {recording.path}; stop it, or wait until it ends")


def _stored(transaction: Transaction, recording: Recording) -> Recording:
    stored = transaction.recording(recording.run)
    if stored is None:
        raise InputError(f"another process has erased or replaced {recording.path} meanwhile")
    return stored


class Videos:
    """The recordings of an index."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def at(self, paths: Iterable[Path]) -> dict[Path, list[Recording]]:
        """Returns the recordings that have each path, drafts too."""
        with self._store.transaction() as transaction:
            return {path: transaction.recordings_at(path) for path in paths}

    def sighting_counts(self) -> dict[Recording, int]:
        """Returns each recording that is no draft, with the number of its sightings."""
        with self._store.transaction() as transaction:
            shown = (recording for recording in transaction.recordings() if not recording.is_draft)
            return {recording: len(transaction.sighting_keys(recording.run)) for recording in shown}

    def sighting_count(self, recording: Recording) -> int:
        with self._store.transaction() as transaction:
            return len(transaction.sighting_keys(recording.run))

    def sightings(self, recording: Recording, tracks: Collection[int]) -> dict[int, Sighting]:
        """Returns the sightings that some of these tracks have, by track."""
        with self._store.transaction() as transaction:
            entries = {track: transaction.sighting(track_key(recording.run, track)) for track in tracks}
        return {track: entry.sighting for track, entry in entries.items() if entry}

    def begin(self, recording: Recording) -> None:
        """Stores a new recording. It replaces the drafts of its path; and unless it is one, those without sightings."""
        with self._store.transaction(writing=True) as transaction:
            for other in transaction.recordings_at(recording.path):
                if recording.is_draft and not other.is_draft:
                    continue
                if not other.is_draft and transaction.sighting_keys(other.run):
                    raise _busy(recording)
                self.remove(transaction, other)
            transaction.put_recording(recording)

    def change(self, recording: Recording, change: Callable[[Recording], Recording]) -> Recording:
        """Applies `change` to the recording as it is stored now. Returns the result."""
        with self._store.transaction(writing=True) as transaction:
            changed = change(_stored(transaction, recording))
            transaction.put_recording(changed)
        return changed

    def remove(self, transaction: Transaction, recording: Recording) -> int:
        """Removes a recording with its work. Returns how many of the index's items were its sightings."""
        count = 0 if recording.is_draft else len(transaction.sighting_keys(recording.run))
        self.discard_work(recording)
        transaction.remove_recording(recording.run)
        return count

    @contextmanager
    def working_on(self, recording: Recording) -> Iterator[Path]:
        """Yields the recording's `work_folder`, and keeps other processes out. It stays until the work is finished."""
        folder = work_folder(self._store.path.parent, recording.run)
        folder.parent.mkdir(0o700, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(folder))
            except InputError as error:
                raise _busy(recording) from error
            (folder / ".lock").chmod(0o600)
            try:
                yield folder
            finally:
                with self._store.transaction() as transaction:
                    stored = transaction.recording(recording.run)
                if stored is None or stored.is_finished:
                    shutil.rmtree(folder)

    def discard_work(self, recording: Recording) -> None:
        """Deletes a recording's `work_folder`, unless a process is at work in it."""
        folder = work_folder(self._store.path.parent, recording.run)
        if folder.exists():
            with suppress(InputError), locked(folder):
                shutil.rmtree(folder)

    def put_sightings(
        self,
        recording: Recording,
        sightings: Mapping[int, Sighting],
        embed: Embed,
        frame_hashes: np.ndarray,
        **progress: Any,
    ) -> Counter[Outcome]:
        """Stores the sightings of a recording's next frames, by track, and with them its fields that are in `progress`.

        People who were erased from these frames, in whichever copy of them, are left out. A draft that is now finished
        replaces the other recordings of its path.
        """
        rows = {track: make_rows(embed(sighting))[0] for track, sighting in sightings.items()}
        with self._store.transaction(writing=True) as transaction:
            before = _stored(transaction, recording)
            after = replace(before, **progress)
            entries = {track: SightingEntry.of(before, track, sighting) for track, sighting in sightings.items()}
            places = {track: places_of(entry, frame_hashes, before.frames_done) for track, entry in entries.items()}
            new_frames = frame_hashes[before.frames_done : after.frames_done].tolist()
            footprints = transaction.tombstones.footprints_in(new_frames, only_erased=True)
            erased = following(footprints, {track: in_each_frame for track, (in_each_frame, _) in places.items()})
            outcomes = Counter(
                put_sighting(transaction, entry, rows[track], places[track][1], is_erased=track in erased)
                for track, entry in entries.items()
            )
            after = replace(after, has_erasures=after.has_erasures or "erased" in outcomes)
            self._put_progress(transaction, after)
        return outcomes

    def _put_progress(self, transaction: Transaction, recording: Recording) -> None:
        if recording.is_draft and recording.is_finished:
            for other in transaction.recordings_at(recording.path):
                if other.run != recording.run:
                    self.remove(transaction, other)
            recording = replace(recording, is_draft=False)
        transaction.put_recording(recording)

    def routes(self, recording: Recording, frame_hashes: Mapping[int, int]) -> dict[int, dict[int, np.ndarray]]:
        """Returns where the recording's tracks, erased ones too, were in some of these frames: by track and frame.

        The corners of a box are shares of the frame's width and height.
        """
        with self._store.transaction() as transaction:
            footprints = transaction.tombstones.footprints_in(frame_hashes.values())
        tracks: dict[int, dict[bytes, int]] = defaultdict(dict)  # by the frame's hash and the place
        for footprint in sorted(footprints, key=lambda footprint: footprint.track):  # the last wins if a frame recurs
            if footprint.owner == track_key(recording.run, footprint.track):
                tracks[footprint.frame_hash][footprint.place] = footprint.track
        routes: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
        for frame, frame_hash in frame_hashes.items():
            for place, track in tracks[frame_hash].items():
                routes[track][frame] = np.frombuffer(place, np.uint8) / GRID
        return routes

    def is_erased(self, names: Collection[str]) -> bool:
        """Returns whether a whole video was erased that is known by one of these `Recording.content_names`."""
        with self._store.transaction() as transaction:
            return any(key_of(name) in transaction.tombstones for name in names)

    def restore(self, names: Collection[str], frame_hashes: np.ndarray) -> None:
        """Lifts the tombstones of a video that is known by these names, and of all people in these frames."""
        with self._store.transaction(writing=True) as transaction:
            footprints = transaction.tombstones.footprints_in(frame_hashes.tolist(), only_erased=True)
            transaction.tombstones.lift({*map(key_of, names), *(footprint.owner for footprint in footprints)})


def put_sighting(
    transaction: Transaction, entry: SightingEntry, row: np.void, places: Places, is_erased: bool
) -> Outcome:
    """Stores a sighting with its footprints. Of an erased person, only the footprints are stored."""
    is_known = bool(transaction.slots_of(entry.key)) or entry.key in transaction.tombstones
    recording = entry.recording
    may_be_erased = recording.erased_until and entry.sighting.first_frame <= recording.erased_until + recording.rate
    if is_erased or (may_be_erased and not is_known):
        transaction.tombstones.add(entry.tombstones)
        transaction.remove_item(entry.key)
    transaction.tombstones.add_footprints(entry, places)
    is_stored = transaction.put(entry, row)
    if is_known:
        return "continued"
    return "added" if is_stored else "erased"
