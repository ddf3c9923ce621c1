"""What keeps erased items from coming back.

A tombstone is a hash of what an erased item is known by. A person in a video is also known by footprints. A footprint
is the hash of a frame and a coarse box in it: it names no video, time or look, and fits any footage with that frame.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from reid_sparse.index.database import key_of
from reid_sparse.index.entries import Entry, FileCrop, SightingEntry
from reid_sparse.index.recordings import Recording

SCHEMA = """
CREATE TABLE tombstones (owner BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE footprints (
    owner BLOB, track INTEGER, frame_hash INTEGER, place BLOB, PRIMARY KEY (owner, frame_hash)
) WITHOUT ROWID;
CREATE INDEX footprints_by_frame ON footprints (frame_hash);
"""
GRID = 255  # steps across a frame, and down it

Place = bytes  # x1, y1, x2, y2, in steps
Places = dict[int, Place]  # where one person is, by the hashes of frames
Key = TypeVar("Key", bound=Hashable)

_ADD_FOOTPRINT = "INSERT OR IGNORE INTO footprints VALUES (?, ?, ?, ?)"
_FOOTPRINTS_A_SECOND = 4
_LANDMARK_SHARE = 16  # one frame in so many is chosen by its hash, so that copies which are cut elsewhere choose it too
_LONGEST_STEP_SECONDS = 4  # between two boxes of a track, for the person to be taken to have walked straight
# These were chosen on PETS09-S2L1. An overlap is an intersection over a union.
_LEAST_OVERLAP = 0.4  # of two boxes on one person
_SAME_BOX_OVERLAP = 0.85
_ENOUGH_FOOTPRINTS = 28  # that fit a track, however many others do not
_STRAY_FOOTPRINTS = 3  # so few may be a detector's mistake that lies on somebody else


class Footprint(NamedTuple):
    owner: bytes  # the key of its track
    track: int
    frame_hash: int
    place: Place


def places_of(
    entry: SightingEntry, recording: Recording, frame_hashes: np.ndarray, after_frame: int
) -> tuple[Places, Places]:
    """Returns the person's place in a recording's frames after `after_frame`; and those to keep as footprints."""
    sighting = entry.sighting
    rate = recording.rate
    boxes = sorted(sighting.boxes.items())
    boxed = np.array([frame for frame, _ in boxes]) + entry.recording.frames_before - recording.frames_before
    frames = np.arange(max(boxed[0], after_frame + 1), min(boxed[-1], len(frame_hashes)) + 1)
    between_boxes = boxed[boxed.searchsorted(frames)] - boxed[boxed.searchsorted(frames, side="right") - 1]
    frames = frames[between_boxes <= _LONGEST_STEP_SECONDS * rate]
    hashes = frame_hashes[frames - 1]

    shares = np.array([box for _, box in boxes]) / np.tile(sighting.frame_size, 2)
    corners = np.column_stack([np.interp(frames, boxed, edge) for edge in shares.T])
    corners = (corners.clip(0, 1) * GRID).round()
    corners[:, 2:] = np.maximum(corners[:, 2:], corners[:, :2] + 1).clip(max=GRID)
    places = dict(zip(hashes.tolist(), map(bytes, corners.astype(np.uint8)), strict=True))

    is_due = frames % max(1, int(rate / _FOOTPRINTS_A_SECOND)) == 0
    is_kept = is_due | np.isin(frames, boxed) | (hashes % _LANDMARK_SHARE == 0)
    return places, {frame_hash: places[frame_hash] for frame_hash in hashes[is_kept].tolist()}


def _overlap(one: Place, other: Place) -> float:
    width = max(0, min(one[2], other[2]) - max(one[0], other[0]))
    height = max(0, min(one[3], other[3]) - max(one[1], other[1]))
    areas = sum((right - left) * (bottom - top) for left, top, right, bottom in (one, other))
    return width * height / max(1, areas - width * height)


def _follows(overlaps: list[float], place_count: int) -> bool:
    """Returns whether a track with so many places is the person whose footprints it overlaps by this much."""
    fitting = sum(overlap >= _LEAST_OVERLAP for overlap in overlaps)
    may_be_stray = fitting <= _STRAY_FOOTPRINTS and place_count > 4 * fitting and max(overlaps) < _SAME_BOX_OVERLAP
    return fitting >= min(len(overlaps) / 2, _ENOUGH_FOOTPRINTS) and not may_be_stray


def following(footprints: Iterable[Footprint], tracks: Mapping[Key, Places]) -> set[Key]:
    """Returns those tracks of one video that follow some person's footprints.

    A footprint fits only the track that overlaps it most, so that somebody who walks beside the person is spared.
    """
    by_frame: dict[int, dict[Key, Place]] = defaultdict(dict)
    for track, places in tracks.items():
        for frame_hash, place in places.items():
            by_frame[frame_hash][track] = place
    by_pair: dict[tuple[bytes, Key], list[float]] = defaultdict(list)
    for footprint in footprints:
        overlaps = {track: _overlap(place, footprint.place) for track, place in by_frame[footprint.frame_hash].items()}
        for track, overlap in overlaps.items():
            by_pair[footprint.owner, track].append(overlap if overlap == max(overlaps.values()) else 0)
    return {track for (_, track), found in by_pair.items() if _follows(found, len(tracks[track]))}


def _aliases(entry: Entry) -> list[bytes]:
    """Returns each tombstone that would keep this item out."""
    return [*entry.tombstones, key_of(entry.size_and_name)] if isinstance(entry, FileCrop) else entry.tombstones


class Tombstones:
    """The tombstones and the footprints of an index, in one transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute
        self._execute_many = connection.executemany

    def __contains__(self, tombstone: bytes) -> bool:
        return bool(self._execute("SELECT 1 FROM tombstones WHERE owner = ?", (tombstone,)).fetchone())

    def __bool__(self) -> bool:
        return bool(self._execute("SELECT 1 FROM tombstones").fetchone())

    def keep_out(self, entry: Entry) -> bool:
        """Returns whether the item was erased."""
        return any(alias in self for alias in _aliases(entry))

    def let_in(self, entry: Entry) -> None:
        self.lift(_aliases(entry))

    def add(self, owners: Iterable[bytes]) -> None:
        self._execute_many("INSERT OR IGNORE INTO tombstones VALUES (?)", zip(owners))

    def lift(self, owners: Iterable[bytes]) -> None:
        """Removes these tombstones, with their footprints."""
        for owner in owners:
            self._execute("DELETE FROM tombstones WHERE owner = ?", (owner,))
            self.drop_footprints(owner)

    def copy_from(self, other: "Tombstones") -> None:
        """Takes over all that another index has erased."""
        self.add(owner for (owner,) in other._execute("SELECT owner FROM tombstones"))
        self._execute_many(_ADD_FOOTPRINT, other._execute("SELECT * FROM footprints WHERE owner IN tombstones"))

    def add_footprints(self, entry: SightingEntry, places: Places) -> None:
        owner = entry.key
        self._execute_many(_ADD_FOOTPRINT, ((owner, entry.tags.track, *footprint) for footprint in places.items()))

    def drop_footprints(self, owner: bytes) -> None:
        """Removes a track's footprints, unless it is erased."""
        self._execute("DELETE FROM footprints WHERE owner = ? AND owner NOT IN tombstones", (owner,))

    def footprints_of(self, owner: bytes) -> list[Footprint]:
        return list(map(Footprint._make, self._execute("SELECT * FROM footprints WHERE owner = ?", (owner,))))

    def footprints_in(self, frame_hashes: Iterable[int], only_erased: bool = False) -> list[Footprint]:
        """Returns the footprints in these frames."""
        query = "SELECT * FROM footprints WHERE frame_hash IN (SELECT value FROM json_each(?))"
        query += " AND +owner IN tombstones" if only_erased else ""  # the plus keeps SQLite from scanning them all
        return list(map(Footprint._make, self._execute(query, (json.dumps(list(frame_hashes)),))))
