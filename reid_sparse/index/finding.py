"""Finds a recording again: by its content, whatever has happened to its file, or by a name that a user gives."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reid_sparse.data.fingerprints import Fingerprint
from reid_sparse.data.footage import recording_path
from reid_sparse.errors import InputError
from reid_sparse.index.entries import SightingEntry, track_key
from reid_sparse.index.recordings import Recording
from reid_sparse.index.store import Store, Transaction
from reid_sparse.index.tombstones import places_of
from reid_sparse.tables import abbreviate

log = logging.getLogger(__name__)

_SHOWN_VIDEOS = 5


def with_footprints(transaction: Transaction, recording: Recording, footage: Fingerprint) -> Recording:
    """Completes a recording whose frames are not yet hashed, from its footage. Returns it as it is then stored."""
    if footage.digest == recording.digest:
        recording = recording.of_footage(footage, len(footage.frame_hashes))
    else:  # it has grown
        recording = replace(recording.of_footage(footage, max(1, recording.frames_done)), is_finished=False)
    transaction.put_recording(recording)
    for _, entry in transaction.sightings_of(recording.run):
        _, kept = places_of(entry, recording, footage.frame_hashes, after_frame=0)
        transaction.tombstones.add_footprints(entry, kept)
    return recording


def moved_to(transaction: Transaction, footage: Fingerprint) -> Recording | None:
    """Returns the recording that this footage was under another path, if that path no longer holds it."""

    def has_moved(recording: Recording) -> bool:
        is_elsewhere = recording.path != footage.path and not recording.is_draft
        return is_elsewhere and recording.is_missing() and recording.is_start_of(footage)

    unchanged = next(filter(has_moved, transaction.recordings_with(footage.digest)), None)
    return unchanged or next(filter(has_moved, transaction.recordings_among(footage.prefix_hashes)), None)


def identify(store: Store, footage: Fingerprint, here: Sequence[Recording]) -> Recording | None:
    """Returns the recording that this footage is, or has grown from: one of those `here`, at its path, or another.

    One that has moved here gets this path.
    """
    found = next((recording for recording in here if not recording.is_draft and recording.is_start_of(footage)), None)
    if found and found.identity and found.stamp == footage.stamp:
        return found
    frame_count = len(footage.frame_hashes)  # read now, so that no other process waits for it
    with store.transaction(writing=True) as transaction:
        found = transaction.recording(found.run) if found else moved_to(transaction, footage)
        if found is None:
            return None
        if found.path != footage.path:
            log.info("%s has moved, and keeps its sightings.", footage.path)
            for draft in transaction.recordings_at(found.path):
                if draft.is_draft and draft.is_start_of(footage):
                    transaction.put_recording(replace(draft, path=footage.path))
            found = replace(found, path=footage.path)
        if found.identity is None:
            return with_footprints(transaction, found, footage)
        has_grown = frame_count > found.frame_count or (found.is_cut_short and footage.stamp[0] > found.stamp[0])
        found = replace(found, is_finished=False) if has_grown else found.of_footage(footage, frame_count)
        transaction.put_recording(found)
        return found


def recordings_called(transaction: Transaction, name: str | Path) -> list[Recording]:
    """Returns the recordings at this path; or else those whose path ends so, with or without its suffix.

    A name that fits several paths is refused.
    """
    path = Path(name).expanduser()

    def ends_so(recording: Recording) -> bool:
        spellings = (recording.path, recording.path.with_suffix(""))
        return any(spelling.parts[-len(path.parts) :] == path.parts for spelling in spellings)

    found = transaction.recordings_at(recording_path(path))
    found = found or list(filter(ends_so, transaction.recordings_with_stem({path.stem, path.name})))
    paths = sorted({recording.path for recording in found})
    if len(paths) > 1:
        raise InputError(f"several videos are called {name}; give the path of one: {abbreviate(paths)}")
    return found


def sighting_called(transaction: Transaction, address: str) -> SightingEntry:
    """Returns the sighting VIDEO:NUMBER. VIDEO is any that it lies in, or its name if only one has that."""
    name, _, number = address.rpartition(":")
    if not (name and number.isdecimal()):
        raise InputError(f"a sighting is named VIDEO:NUMBER, such as door.mp4:7; got {address!r}")
    recordings = [recording for recording in recordings_called(transaction, name) if not recording.is_draft]
    if not recordings:
        known = abbreviate(sorted({recording.path for recording in transaction.recordings(_SHOWN_VIDEOS)}))
        raise InputError(f"the index has no sightings from {name}; among its videos are: {known or 'none'}")
    found = ((one, transaction.sighting(track_key(one.stream, int(number)))) for one in recordings)
    entries = [entry for recording, entry in found if entry and recording in entry.recordings]
    if not entries:
        raise InputError(f"the index has no track {number} of {recordings[0].path}")
    if len(entries) > 1:
        raise InputError(f"two videos have had the path {name}; index the older where it is now, or erase --missing")
    return entries[0]


def find_sighting(store: Store, address: str) -> SightingEntry:
    """Does `sighting_called` in a transaction of its own."""
    with store.transaction() as transaction:
        return sighting_called(transaction, address)
