"""Finds a recording by its content, whatever has happened to its file; and recordings and items by name."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from reid_sparse.data.fingerprints import Fingerprint
from reid_sparse.data.footage import recording_path
from reid_sparse.data.listing import SUFFIXES
from reid_sparse.errors import InputError
from reid_sparse.index.entries import IndexEntry, SightingEntry, track_key
from reid_sparse.index.recordings import Recording
from reid_sparse.index.store import Store, Transaction
from reid_sparse.index.tombstones import track_boxes
from reid_sparse.tables import abbreviate

log = logging.getLogger(__name__)

_MAX_LISTED_VIDEOS = 5
_HEX_KEY = re.compile("[0-9a-f]{24}")


def add_footprints(transaction: Transaction, recording: Recording, fingerprint: Fingerprint) -> Recording:
    """Stores the frame hashes and the footprints of a recording that lacks them. Returns the updated recording."""
    if fingerprint.digest == recording.digest:
        recording = recording.of_footage(fingerprint, len(fingerprint.frame_hashes))
    else:  # it has grown
        recording = replace(recording.of_footage(fingerprint, max(1, recording.frames_done)), is_finished=False)
    transaction.put_recording(recording)
    for _, entry in transaction.sightings_of(recording.run):
        boxes = track_boxes(entry, recording, fingerprint.frame_hashes, after_frame=0)
        transaction.tombstones.add_footprints(entry, boxes.footprints)
    return recording


def find_moved_recording(transaction: Transaction, fingerprint: Fingerprint) -> Recording | None:
    """Returns the recording that this footage was under another path, if that path no longer holds it."""

    def has_moved(recording: Recording) -> bool:
        is_elsewhere = recording.path != fingerprint.path and not recording.is_draft
        return is_elsewhere and recording.is_missing() and recording.is_start_of(fingerprint)

    unchanged = next(filter(has_moved, transaction.recordings_with(fingerprint.digest)), None)
    return unchanged or next(filter(has_moved, transaction.recordings_among(fingerprint.prefix_hashes)), None)


def identify(store: Store, fingerprint: Fingerprint, at_same_path: Sequence[Recording]) -> Recording | None:
    """Returns the recording that this footage is, or has grown from.

    `at_same_path` has the recordings at the footage's path. A recording that has moved there gets that path.
    """
    recording = next((known for known in at_same_path if not known.is_draft and known.is_start_of(fingerprint)), None)
    if recording and recording.identity and recording.stamp == fingerprint.stamp:
        return recording
    frame_count = len(fingerprint.frame_hashes)  # read now, so that no other process waits for it
    with store.transaction(writing=True) as transaction:
        if recording:
            recording = transaction.recording(recording.run)
        else:
            recording = find_moved_recording(transaction, fingerprint)
        if recording is None:
            return None
        if recording.path != fingerprint.path:
            log.info("%s has moved, and keeps its sightings.", fingerprint.path)
            for draft in transaction.recordings_at(recording.path):
                if draft.is_draft and draft.is_start_of(fingerprint):
                    transaction.put_recording(replace(draft, path=fingerprint.path))
            recording = replace(recording, path=fingerprint.path)
        if recording.identity is None:
            return add_footprints(transaction, recording, fingerprint)
        may_be_mended = recording.is_cut_short and recording.is_smaller_than(fingerprint)
        if frame_count > recording.frame_count or may_be_mended:
            recording = replace(recording, is_finished=False)
        else:
            recording = recording.of_footage(fingerprint, frame_count)
        transaction.put_recording(recording)
        return recording


def recordings_named(transaction: Transaction, name: str | Path) -> list[Recording]:
    """Returns the recordings at this path; or else those whose path ends so, with or without its suffix.

    A name that fits several paths is refused.
    """
    path = Path(name).expanduser()

    def ends_with_name(recording: Recording) -> bool:
        spellings = (recording.path, recording.path.with_suffix(""))
        return any(spelling.parts[-len(path.parts) :] == path.parts for spelling in spellings)

    recordings = transaction.recordings_at(recording_path(path))
    recordings = recordings or list(filter(ends_with_name, transaction.recordings_with_stem({path.stem, path.name})))
    paths = sorted({recording.path for recording in recordings})
    if len(paths) > 1:
        raise InputError(f"several videos are called {name}; give the path of one: {abbreviate(paths)}")
    return recordings


def _sighting_numbered(transaction: Transaction, address: str) -> SightingEntry:
    """Returns the sighting VIDEO:NUMBER. VIDEO is any that it lies in, or its name if only one has that."""
    name, _, number = address.rpartition(":")
    if not (name and number.isdecimal()):
        raise InputError(f"a sighting is named VIDEO:NUMBER, such as door.mp4:7; got {address!r}")
    recordings = [recording for recording in recordings_named(transaction, name) if not recording.is_draft]
    if not recordings:
        examples = abbreviate(sorted({recording.path for recording in transaction.recordings(_MAX_LISTED_VIDEOS)}))
        raise InputError(f"the index has no sightings from {name}; among its videos are: {examples or 'none'}")
    candidates = (
        (recording, transaction.sighting(track_key(recording.stream, int(number)))) for recording in recordings
    )
    entries = [entry for recording, entry in candidates if entry and recording in entry.recordings]
    if not entries:
        raise InputError(f"the index has no track {number} of {recordings[0].path}")
    if len(entries) > 1:
        raise InputError(
            f"the index has two videos that were at {name}; index the older one at its new path, "
            "or remove it with `search erase --missing`"
        )
    return entries[0]


def _item_with_key(transaction: Transaction, text: str) -> IndexEntry | None:
    return transaction.live_item(bytes.fromhex(text)) if _HEX_KEY.fullmatch(text) else None


def item_named(transaction: Transaction, address: str) -> IndexEntry:
    """Returns the item at an address: a sighting's VIDEO:NUMBER, a crop's path or name, or any `Hit.key`."""
    entry = _item_with_key(transaction, address) or transaction.crop(os.path.normpath(address))
    entry = entry or transaction.crop(str(Path(address).expanduser().resolve()))
    if entry is None and (_HEX_KEY.fullmatch(address) or address.lower().endswith(SUFFIXES)):
        raise InputError(f"the index has no item {address}")
    return entry or _sighting_numbered(transaction, address)


def sighting_named(transaction: Transaction, address: str) -> SightingEntry:
    """Returns the item at an address, which must be a sighting."""
    entry = item_named(transaction, address)
    if not isinstance(entry, SightingEntry):
        raise InputError(f"{entry.name} is a crop, and not a sighting from a video")
    return entry


def find_items(store: Store, addresses: Iterable[str]) -> list[IndexEntry]:
    """Returns the items at these addresses, each once."""
    with store.transaction() as transaction:
        entries = [item_named(transaction, address) for address in addresses]
    return list({entry.key: entry for entry in entries}.values())


def find_sightings(store: Store, addresses: Iterable[str]) -> list[SightingEntry]:
    """Returns the sightings at these addresses, each once."""
    with store.transaction() as transaction:
        entries = [sighting_named(transaction, address) for address in addresses]
    return list({entry.key: entry for entry in entries}.values())


def items_with_keys(store: Store, keys: Iterable[str]) -> dict[str, IndexEntry]:
    """Returns the items that these `Hit.key`s name, leaving out those that are gone."""
    with store.transaction() as transaction:
        return {key: entry for key in keys if (entry := _item_with_key(transaction, key))}


def unknown_keys(store: Store, keys: Iterable[str]) -> list[str]:
    """Returns the texts that are no item's `Hit.key`. It reads no item."""
    with store.transaction() as transaction:
        return [key for key in keys if not (_HEX_KEY.fullmatch(key) and transaction.has_live_item(bytes.fromhex(key)))]
