"""What keeps erased items from coming back.

A tombstone is a hash of what an erased item is known by. A person in a video is also known by footprints. A footprint
is the hash of a frame and a coarse box in it: it names no video, time or look, and fits any footage with that frame.
The horizon is the date before which everything was erased by age.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from reid_sparse.index.database import hash_key
from reid_sparse.index.entries import FileCrop, IndexEntry, SightingEntry
from reid_sparse.index.recordings import Recording
from reid_sparse.times import is_date_before

SCHEMA = """
CREATE TABLE tombstones (owner BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE footprints (
    owner BLOB, track INTEGER, frame_hash INTEGER, place BLOB, PRIMARY KEY (owner, frame_hash)
) WITHOUT ROWID;
CREATE INDEX footprints_by_frame ON footprints (frame_hash);
"""
GRID_STEPS = 255  # across a frame, and down it

GridBox = bytes  # x1, y1, x2, y2, in steps of the grid
BoxesByFrame = dict[int, GridBox]  # where one person is, by the hashes of frames
TrackKey = TypeVar("TrackKey", bound=Hashable)

_INSERT_FOOTPRINT_SQL = "INSERT OR IGNORE INTO footprints VALUES (?, ?, ?, ?)"
_FOOTPRINTS_PER_SECOND = 4
_FRAMES_PER_LANDMARK = 16  # a landmark is chosen by its hash, so that copies which are cut elsewhere choose it too
_MAX_INTERPOLATED_SECONDS = 4  # between two boxes of a track, for the person to be taken to have walked straight
# These were chosen on PETS09-S2L1. IoU is the intersection over the union.
_MIN_IOU = 0.4  # of two boxes on one person
_SAME_BOX_IOU = 0.85
_DECISIVE_FOOTPRINTS = 28  # that fit a track, however many others do not
_MAX_STRAY_FOOTPRINTS = 3  # so few may be a detector's mistake that lies on somebody else


class Footprint(NamedTuple):
    owner: bytes  # the key of its track
    track: int
    frame_hash: int
    box: GridBox


class TrackBoxes(NamedTuple):
    """Where one person is in some frames."""

    in_each_frame: BoxesByFrame
    footprints: BoxesByFrame  # the subset that is stored


def track_boxes(entry: SightingEntry, recording: Recording, frame_hashes: np.ndarray, after_frame: int) -> TrackBoxes:
    """Interpolates the person's box in each of a recording's frames after `after_frame`, and picks the footprints."""
    sighting = entry.sighting
    rate = recording.rate
    boxes = sorted(sighting.boxes.items())
    boxed_frames = np.array([frame for frame, _ in boxes]) + entry.recording.frames_before - recording.frames_before
    frames = np.arange(max(boxed_frames[0], after_frame + 1), min(boxed_frames[-1], len(frame_hashes)) + 1)
    next_boxed = boxed_frames[boxed_frames.searchsorted(frames)]
    previous_boxed = boxed_frames[boxed_frames.searchsorted(frames, side="right") - 1]
    frames = frames[next_boxed - previous_boxed <= _MAX_INTERPOLATED_SECONDS * rate]
    hashes = frame_hashes[frames - 1]

    relative_boxes = np.array([box for _, box in boxes]) / np.tile(sighting.frame_size, 2)
    corners = np.column_stack([np.interp(frames, boxed_frames, edge) for edge in relative_boxes.T])
    corners = (corners.clip(0, 1) * GRID_STEPS).round()
    corners[:, 2:] = np.maximum(corners[:, 2:], corners[:, :2] + 1).clip(max=GRID_STEPS)
    grid_boxes = dict(zip(hashes.tolist(), map(bytes, corners.astype(np.uint8)), strict=True))

    is_periodic = frames % max(1, int(rate / _FOOTPRINTS_PER_SECOND)) == 0
    is_footprint = is_periodic | np.isin(frames, boxed_frames) | (hashes % _FRAMES_PER_LANDMARK == 0)
    return TrackBoxes(grid_boxes, {frame_hash: grid_boxes[frame_hash] for frame_hash in hashes[is_footprint].tolist()})


def shares_of(box: GridBox) -> np.ndarray:
    """Returns a box's corners as shares of the frame's width and height."""
    return np.frombuffer(box, np.uint8) / GRID_STEPS


def _iou(first: GridBox, second: GridBox) -> float:
    lefts, tops, rights, bottoms = zip(first, second, strict=True)
    width = max(0, min(rights) - max(lefts))
    height = max(0, min(bottoms) - max(tops))
    areas = sum((right - left) * (bottom - top) for left, top, right, bottom in (first, second))
    return width * height / max(1, areas - width * height)


def _is_same_person(ious: list[float], box_count: int) -> bool:
    """Returns whether a track with `box_count` boxes is the person whose footprints it has these IoUs with."""
    matching = sum(1 for iou in ious if iou >= _MIN_IOU)
    may_be_stray = matching <= _MAX_STRAY_FOOTPRINTS and box_count > 4 * matching and max(ious) < _SAME_BOX_IOU
    return matching >= min(len(ious) / 2, _DECISIVE_FOOTPRINTS) and not may_be_stray


def tracks_matching_footprints(
    footprints: Iterable[Footprint], tracks: Mapping[TrackKey, BoxesByFrame]
) -> set[TrackKey]:
    """Returns those tracks of one video that follow some person's footprints.

    A footprint fits only the track that overlaps it most, so that somebody who walks beside the person is spared.
    """
    boxes_by_frame: dict[int, dict[TrackKey, GridBox]] = defaultdict(dict)
    for track, boxes in tracks.items():
        for frame_hash, box in boxes.items():
            boxes_by_frame[frame_hash][track] = box
    ious_by_pair: dict[tuple[bytes, TrackKey], list[float]] = defaultdict(list)
    for footprint in footprints:
        ious = {track: _iou(box, footprint.box) for track, box in boxes_by_frame[footprint.frame_hash].items()}
        for track, iou in ious.items():
            ious_by_pair[footprint.owner, track].append(iou if iou == max(ious.values()) else 0)
    return {track for (_, track), pair_ious in ious_by_pair.items() if _is_same_person(pair_ious, len(tracks[track]))}


def _tombstones_of(entry: IndexEntry) -> list[bytes]:
    """Returns each tombstone that would keep this item out."""
    return [*entry.tombstones, hash_key(entry.size_and_name)] if isinstance(entry, FileCrop) else entry.tombstones


class Tombstones:
    """The tombstones and the footprints of an index, in one transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute
        self._execute_many = connection.executemany

    def __contains__(self, tombstone: bytes) -> bool:
        return bool(self._execute("SELECT 1 FROM tombstones WHERE owner = ?", (tombstone,)).fetchone())

    def __bool__(self) -> bool:
        return bool(self._execute("SELECT 1 FROM tombstones").fetchone())

    @cached_property
    def horizon(self) -> float:
        """The date before which no item is added, or 0."""
        (value,) = self._execute("SELECT value FROM settings WHERE name = 'horizon'").fetchone() or (0,)
        return float(value)

    def _set_horizon(self, date: float) -> None:
        self._execute("REPLACE INTO settings VALUES ('horizon', ?)", (json.dumps(date),))
        self.horizon = date

    def raise_horizon(self, date: float) -> None:
        """Keeps out all that is older than this date."""
        if date > self.horizon:
            self._set_horizon(date)

    def lower_horizon(self, time: float | None) -> None:
        """Lets items from this time on be added."""
        if time is not None and is_date_before(time, self.horizon):
            self._set_horizon(time)

    def is_erased(self, entry: IndexEntry) -> bool:
        """Returns whether the item was erased, or is older than the horizon."""
        is_expired = is_date_before(entry.tags.time, self.horizon)
        return is_expired or any(tombstone in self for tombstone in _tombstones_of(entry))

    def restore(self, entry: IndexEntry) -> None:
        """Removes the item's tombstones, so that it can be added again."""
        self.remove(_tombstones_of(entry))
        self.lower_horizon(entry.tags.time)

    def add(self, owners: Iterable[bytes]) -> None:
        self._execute_many("INSERT OR IGNORE INTO tombstones VALUES (?)", zip(owners))

    def remove(self, owners: Iterable[bytes]) -> None:
        """Removes these tombstones, with their footprints."""
        for owner in owners:
            self._execute("DELETE FROM tombstones WHERE owner = ?", (owner,))
            self.drop_footprints(owner)

    def copy_from(self, other: "Tombstones") -> None:
        """Takes over all that another index has erased."""
        self.raise_horizon(other.horizon)
        self.add(owner for (owner,) in other._execute("SELECT owner FROM tombstones"))
        self._execute_many(_INSERT_FOOTPRINT_SQL, other._execute("SELECT * FROM footprints WHERE owner IN tombstones"))

    def add_footprints(self, entry: SightingEntry, boxes: BoxesByFrame) -> None:
        owner = entry.key
        self._execute_many(
            _INSERT_FOOTPRINT_SQL, ((owner, entry.tags.track, *footprint) for footprint in boxes.items())
        )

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
