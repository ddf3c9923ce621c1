"""Takes items out of an index, for good."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from reid_sparse.data.fingerprints import Fingerprint, digest_of
from reid_sparse.data.footage import has_video_suffix, recording_path, videos_under
from reid_sparse.data.listing import images_under
from reid_sparse.errors import InputError, SetupError
from reid_sparse.index.database import hash_key
from reid_sparse.index.entries import CropEntry, FileCrop, SightingEntry, Tags, track_key
from reid_sparse.index.lookup import add_footprints, find_moved_recording, recordings_named, sighting_named
from reid_sparse.index.recordings import Recording
from reid_sparse.index.store import Store, Transaction
from reid_sparse.index.tombstones import BoxesByFrame, tracks_matching_footprints
from reid_sparse.index.videos import Videos
from reid_sparse.tables import abbreviate

log = logging.getLogger(__name__)

_READ_ERRORS = (InputError, OSError, SetupError)


def _spellings(path: Path) -> set[str]:
    """Returns each name that the index may have for `path`: as given, as it lies in its folder, and where it leads."""
    return {os.path.normpath(path), str(path.parent.resolve() / path.name), str(path.resolve())}


def _crops_at(transaction: Transaction, path: Path) -> list[CropEntry]:
    """Returns the crops that are named `path`, lie under it, or whose files have moved there."""
    crops = {entry.name: entry for name in _spellings(path) for entry in transaction.crops_at(name).values()}
    path = path.resolve()
    for file in images_under(path) if path.is_dir() else [path]:
        if str(file) in crops or has_video_suffix(file) or not file.is_file():
            continue
        with suppress(OSError):
            content = file.read_bytes()
            file_crop = FileCrop(str(file), Tags(), digest_of(content), picture_key=0, stamp=(len(content),))
            same_content = (
                *transaction.crops_with(file_crop.digest).values(),
                *transaction.crops_with(file_crop.size_and_name).values(),
            )
            crops |= {entry.name: entry for entry in same_content if isinstance(entry, FileCrop) and entry.is_missing()}
    return list(crops.values())


def _recordings_at(transaction: Transaction, path: Path) -> list[Recording]:
    """Returns the recordings that have this path, lie under it, or whose files have moved there."""
    recordings = [
        recording for name in _spellings(path) for recording in transaction.recordings_at(name, or_under=True)
    ]
    path = recording_path(path)
    recordings += transaction.recordings_at(path)
    if not transaction.recordings(limit=1):
        return []
    nested = [*videos_under(path), *path.glob("**/*/")] if path.is_dir() else []
    for candidate in (path, *nested):
        with suppress(*_READ_ERRORS):
            fingerprint = Fingerprint(candidate)
            is_as_indexed = any(
                recording.stamp == fingerprint.stamp for recording in transaction.recordings_at(candidate)
            )
            if not is_as_indexed and (moved := find_moved_recording(transaction, fingerprint)):
                drafts = [recording for recording in transaction.recordings_at(moved.path) if recording.is_draft]
                recordings += [moved, *drafts]
    return recordings


def ensure_footprints(transaction: Transaction, recording: Recording) -> Recording:
    """Gives footprints to the recording and its byte copies where they lack them, if one of the files can be read."""
    copies = transaction.recordings_with(recording.digest)
    unhashed = [copy for copy in copies if copy.identity is None]
    for copy in unhashed:
        for other in copies:
            with suppress(*_READ_ERRORS):
                fingerprint = Fingerprint(other.path)
                if copy.is_start_of(fingerprint):
                    add_footprints(transaction, copy, fingerprint)
                    break
    return transaction.recording(recording.run) or recording


@dataclass
class _ErasureTargets:
    """What some paths name in an index."""

    crops: dict[str, CropEntry] = field(default_factory=dict)  # by name
    recordings: dict[str, Recording] = field(default_factory=dict)  # by run
    gaps: set[Path] = field(default_factory=set)
    unknown: list[Path] = field(default_factory=list)  # the paths that name nothing

    def add(self, transaction: Transaction, path: Path) -> None:
        crops = _crops_at(transaction, path)
        recordings = _recordings_at(transaction, path)
        gaps = [gap.path for name in _spellings(path) for gap in transaction.gaps_at(name)]
        if not (crops or recordings or gaps or path.exists()):
            recordings = recordings_named(transaction, path)
        if not (crops or recordings or gaps):
            self.unknown.append(path)
        self.crops |= {entry.name: entry for entry in crops}
        self.recordings |= {recording.run: recording for recording in recordings}
        self.gaps.update(gaps, (gap.path for recording in recordings for gap in transaction.gaps_at(recording.path)))


def erase_crops(transaction: Transaction, crops: Collection[CropEntry]) -> set[Path]:
    """Erases crops, and returns the paths of the other items that have the same pictures."""
    for entry in crops:
        transaction.tombstones.add(entry.tombstones)
        transaction.remove_item(entry.key)
    digests = {entry.digest for entry in crops}
    return {copy.path for digest in digests for copy in transaction.crops_with(digest).values()}


def _erase_recordings(store: Store, transaction: Transaction, recordings: Collection[Recording]) -> set[Path]:
    """Erases recordings, and returns the paths of the other recordings that have some of the same frames."""
    tombstones = transaction.tombstones
    frame_hashes = set()
    for recording in recordings:
        content_names = ensure_footprints(transaction, recording).content_names
        keys = transaction.sighting_keys_in(recording)
        frame_hashes |= {footprint.frame_hash for key in keys for footprint in tombstones.footprints_of(key)}
        tombstones.add([*map(hash_key, content_names), *keys])
        Videos(store).remove(transaction, recording)
    owners = {footprint.owner for footprint in tombstones.footprints_in(frame_hashes)}
    copies = {entry.path for entry in map(transaction.sighting, owners) if entry}
    return copies | {copy.path for recording in recordings for copy in transaction.recordings_with(recording.digest)}


def _erase_gap(transaction: Transaction, path: Path) -> None:
    """Removes a path's gap. A video that was still waiting to be indexed gets a tombstone."""
    transaction.remove_gap(path)
    if (has_video_suffix(path) or path.is_dir()) and not transaction.recordings_at(path):
        with suppress(OSError):
            transaction.tombstones.add([hash_key(Fingerprint(path).digest)])


def erase_paths(store: Store, paths: Sequence[str | os.PathLike]) -> tuple[int, list[Path]]:
    """Erases the items at these paths, and leaves tombstones. Returns their number, and the paths that name nothing."""
    if "" in paths:
        raise InputError("a path to erase is empty")
    targets = _ErasureTargets()
    with store.transaction(writing=True) as transaction:
        for path in paths:
            targets.add(transaction, Path(path).expanduser())
        live = [recording for recording in targets.recordings.values() if not recording.is_draft]
        sighting_keys = {key for recording in live for key in transaction.sighting_keys_in(recording)}
        count = len(targets.crops) + len(sighting_keys)
        for path in targets.gaps:
            _erase_gap(transaction, path)
        copies = erase_crops(transaction, targets.crops.values())
        copies |= _erase_recordings(store, transaction, targets.recordings.values())
    if copies:
        log.warning("The index still holds the same pictures under other names: %s.", abbreviate(sorted(copies)))
    return count, targets.unknown


def _sightings_in_copies(transaction: Transaction, entry: SightingEntry) -> Iterator[SightingEntry]:
    """Yields the same passage of the same person in the other recordings that have its frames."""
    footprints = transaction.tombstones.footprints_of(entry.key)
    boxes_by_key: dict[bytes, BoxesByFrame] = defaultdict(dict)
    frame_hashes = [footprint.frame_hash for footprint in footprints]
    for owner, track, frame_hash, box in transaction.tombstones.footprints_in(frame_hashes):
        if owner != track_key(entry.recording.stream, track):
            boxes_by_key[owner][frame_hash] = box
    entries = {key: other for key in boxes_by_key if (other := transaction.sighting(key))}
    for stream in {other.recording.stream for other in entries.values()}:
        tracks = {key: boxes_by_key[key] for key, other in entries.items() if other.recording.stream == stream}
        yield from (entries[key] for key in tracks_matching_footprints(footprints, tracks))


def erase_sightings(store: Store, addresses: Sequence[str]) -> list[str]:
    """Erases the sightings VIDEO:NUMBER, also from copies of their videos, and leaves tombstones. Returns the names."""
    with store.transaction(writing=True) as transaction:
        named = {entry.key: entry for entry in (sighting_named(transaction, address) for address in addresses)}
        for recording in {entry.recording for entry in named.values()}:
            if ensure_footprints(transaction, recording).identity is None:
                _block_tracking_again(transaction, recording)
        copies = {copy.key: copy for entry in named.values() for copy in _sightings_in_copies(transaction, entry)}
        erased = copies | named
        transaction.tombstones.add(erased)
        for key in erased:
            transaction.remove_item(key)
        for run in {recording.run for entry in erased.values() for recording in entry.recordings}:
            Videos(store).note_erasure(transaction, run)
    unnamed = sorted(entry.name for key, entry in copies.items() if key not in named and entry.is_live)
    if unnamed and not store.is_rehearsal:
        log.info("The same sightings in copies of the footage are erased too: %s.", abbreviate(unnamed))
    return [entry.name for entry in erased.values() if entry.is_live]


def _block_tracking_again(transaction: Transaction, recording: Recording) -> None:
    """Blocks a recording from being tracked again, since the person who is erased from it has no footprints."""
    transaction.tombstones.add([hash_key(recording.digest)])
    transaction.put_recording(replace(recording, erased_until=recording.frames_done))
    if copies := [copy.path for copy in transaction.recordings_with(recording.digest) if copy.run != recording.run]:
        log.warning("These copies of %s may hold the same people: %s.", recording.path, abbreviate(copies))
