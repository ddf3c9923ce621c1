"""An index on disk: one SQLite file. Its tables hold only numbers and hashes, but for those of `erasable`."""

import json
import os
import secrets
import sqlite3
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reid_sparse.errors import InputError
from reid_sparse.files import newer_format
from reid_sparse.index import erasable, tombstones
from reid_sparse.index.database import APPLICATION_ID, begin_transaction, connect, hash_key
from reid_sparse.index.entries import CropEntry, IndexEntry, SightingEntry, decode_crop, track_key
from reid_sparse.index.recordings import Gap, Recording
from reid_sparse.index.vectors import pack_tags, stored_row_dtype

FORMAT_VERSION = 5

_PAGE_ITEMS = 1024
_EMPTY_INDEX_SLOT_BYTES = (1024, 2)  # of a summary and an identity part; any will do while there are no rows
_MAX_LOGGED_COMMITS = 10_000  # a reader that has missed more reads everything again
_SCHEMA = f"""
PRAGMA page_size = 16384;
BEGIN IMMEDIATE;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
{erasable.SCHEMA}
{tombstones.SCHEMA}
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE items (
    slot INTEGER PRIMARY KEY, details INTEGER NOT NULL, is_live INTEGER NOT NULL, name BLOB UNIQUE,
    folder BLOB, digest BLOB, run TEXT, track INTEGER, seen_with BLOB
);
CREATE INDEX items_by_folder ON items (folder) WHERE folder NOT NULL;
CREATE INDEX items_by_digest ON items (digest) WHERE digest NOT NULL;
CREATE INDEX items_by_run ON items (run) WHERE run NOT NULL;
CREATE TABLE recordings (
    run TEXT PRIMARY KEY, details INTEGER NOT NULL, name BLOB, folder BLOB, stem BLOB, digest BLOB, identity INTEGER,
    has_gap INTEGER, stream TEXT, frames_before INTEGER, zone TEXT
);
CREATE INDEX recordings_by_name ON recordings (name);
CREATE INDEX recordings_by_folder ON recordings (folder);
CREATE INDEX recordings_by_stem ON recordings (stem);
CREATE INDEX recordings_by_digest ON recordings (digest);
CREATE INDEX recordings_by_identity ON recordings (identity);
CREATE INDEX recordings_by_has_gap ON recordings (has_gap);
CREATE INDEX recordings_by_stream ON recordings (stream, frames_before);
CREATE INDEX recordings_by_zone ON recordings (zone);
CREATE TABLE gaps (name BLOB PRIMARY KEY, details INTEGER NOT NULL, folder BLOB);
CREATE INDEX gaps_by_folder ON gaps (folder);
CREATE TABLE folders (parent BLOB, child BLOB, PRIMARY KEY (parent, child)) WITHOUT ROWID;
CREATE TABLE commits (number INTEGER PRIMARY KEY, token INTEGER, items INTEGER, changes INTEGER, slots BLOB);
INSERT INTO commits VALUES (0, random(), 0, 0, x'');
"""
_INSERT_RECORDING_SQL = """INSERT INTO recordings
    (rowid, run, details, name, folder, stem, digest, identity, has_gap, stream, frames_before, zone)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"""
_AT_OR_UNDER_SQL = """name = ?1 OR folder IN (
    WITH RECURSIVE under(key) AS (VALUES (?1) UNION SELECT child FROM folders JOIN under ON parent = key)
    SELECT key FROM under
)"""


class Commit(NamedTuple):
    """The state of an index after a transaction that changed its items."""

    number: int
    token: int  # random, so that a file that was put in this one's place is noticed
    items: int
    changes: int  # items added, changed or removed, up to here


def _folder_of(name: str) -> str:
    return os.path.dirname(name)  # noqa: PTH120  (a Path for each of a million items would be slow)


class Transaction:
    """Reads one state of the index, and may change it. Several items are returned by their slots."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute
        self.slots = erasable.Slots(connection)
        self.tombstones = tombstones.Tombstones(connection)
        self._details = erasable.Details(connection)
        self._changed_slots = array("q")
        self._item_count_change = 0
        self._known_folders: set[str] = set()
        self._recordings: dict[str, Recording] = {}  # that have been read, by run

    def setting(self, name: str) -> Any:
        """Returns the value that `put_setting` stored under this name, or None."""
        row = self._execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
        if row is None:
            return None
        (value,) = row
        return json.loads(value)

    def put_setting(self, name: str, value: Any) -> None:
        """Stores a value that JSON can hold."""
        self._execute("REPLACE INTO settings VALUES (?, ?)", (name, json.dumps(value)))

    def last_commit(self) -> Commit:
        return Commit(*self._execute("SELECT max(number), token, items, changes FROM commits").fetchone())

    def slots_changed_since(self, commit: Commit) -> list[int] | None:
        """Returns the slots that later commits have changed, or None if that commit is not among this file's."""
        rows = self._execute("SELECT token, slots FROM commits WHERE number >= ?", (commit.number,)).fetchall()
        if not rows:
            return None
        (token, _), *later_commits = rows
        if token != commit.token:
            return None
        return sorted({slot for _, slots in later_commits for slot in array("q", slots)})

    def record_commit(self) -> None:
        """Records which items have changed, for the readers to catch up."""
        if self._changed_slots:
            last = self.last_commit()
            changes = last.changes + len(self._changed_slots)
            commit = Commit(last.number + 1, secrets.randbits(63), last.items + self._item_count_change, changes)
            self._execute("INSERT INTO commits VALUES (?, ?, ?, ?, ?)", (*commit, self._changed_slots.tobytes()))
            self._execute("DELETE FROM commits WHERE number < ?", (last.number - _MAX_LOGGED_COMMITS,))

    def _register_folders(self, name: str) -> bytes:
        """Links each folder above `name` to its parent, for searches by folder. Returns the key of the nearest."""
        folder = _folder_of(name)
        while folder not in self._known_folders and _folder_of(folder) != folder:
            self._known_folders.add(folder)
            parent = _folder_of(folder)
            self._execute("INSERT OR IGNORE INTO folders VALUES (?, ?)", (hash_key(parent), hash_key(folder)))
            folder = parent
        return hash_key(_folder_of(name))

    def _delete(self, table: str, condition: str, *values: object) -> None:
        for (details,) in self._execute(f"SELECT details FROM {table} WHERE {condition}", values).fetchall():
            self._details.wipe(details)
        self._execute(f"DELETE FROM {table} WHERE {condition}", values)

    # Items

    def layout(self, attribute_width: int = 0) -> np.dtype:
        """Returns the layout of the rows. See `stored_row_dtype`."""
        return stored_row_dtype(*self.slots.sizes() or _EMPTY_INDEX_SLOT_BYTES, attribute_width)

    def rows(self, slots: Iterable[int], layout: np.dtype) -> np.ndarray:
        """Returns the rows that `put` took for these slots."""
        fields = [self.slots.read(table, slot) for slot in slots for table in ("summaries", "identity_parts")]
        return np.frombuffer(bytearray().join(fields), layout)

    def _entries(self, condition: str, *values: object) -> Iterator[tuple[int, Any]]:
        rows = self._execute(f"SELECT slot, details, run, track FROM items WHERE {condition}", values).fetchall()
        for slot, details, run, track in rows:
            data = self._details.read(details)
            yield slot, self._sighting_entry(data, run, track) if run else decode_crop(data)

    def _sighting_entry(self, data: bytes, run: str, track: int) -> SightingEntry:
        entry = SightingEntry.decode(data, self._recording(run), track)
        first = entry.recording
        if entry.sighting.last_frame <= first.frame_count:
            return entry
        later = self.recordings_of(first.stream, first.frames_before, first.frames_before + entry.sighting.last_frame)
        return replace(entry, later_recordings=tuple(later))

    def entry(self, slot: int) -> IndexEntry:
        return dict(self._entries("slot = ?", slot))[slot]

    def slots_of(self, key: bytes) -> list[int]:
        """Returns the slot of the item that has this key, if there is one."""
        return [slot for (slot,) in self._execute("SELECT slot FROM items WHERE name = ?", (key,))]

    def has_live_item(self, key: bytes) -> bool:
        return bool(self._execute("SELECT 1 FROM items WHERE name = ? AND is_live", (key,)).fetchone())

    def live_item(self, key: bytes) -> IndexEntry | None:
        return next((entry for _, entry in self._entries("name = ? AND is_live", key)), None)

    def crop(self, name: str) -> CropEntry | None:
        return next((entry for _, entry in self._entries("name = ?", hash_key(name))), None)

    def sighting(self, key: bytes) -> SightingEntry | None:
        return next((entry for _, entry in self._entries("name = ?", key)), None)

    def crops_at(self, name: str) -> dict[int, CropEntry]:
        """Returns the crop of this name, or those at any depth in this folder."""
        return dict(self._entries(_AT_OR_UNDER_SQL, hash_key(name)))

    def crops_with(self, digest: str, limit: int = -1) -> dict[int, CropEntry]:
        return dict(self._entries("digest = ? LIMIT ?", hash_key(digest), limit))

    def crops_in_slots(self, slots: list[int]) -> list[CropEntry]:
        condition = "run ISNULL AND slot IN (SELECT value FROM json_each(?))"
        return [entry for _, entry in self._entries(condition, json.dumps(slots))]

    def live_entries_from(self, slot: int, count: int) -> dict[int, IndexEntry]:
        return dict(self._entries("slot >= ? AND is_live ORDER BY slot LIMIT ?", slot, count))

    def sightings_of(self, run: str) -> Iterator[tuple[int, SightingEntry]]:
        """Yields a recording's sightings. Each is read when its turn comes, since they hold pictures."""
        return self._entries("run = ? ORDER BY track", run)

    def sighting_keys(self, run: str) -> list[bytes]:
        return [key for (key,) in self._execute("SELECT name FROM items WHERE run = ? ORDER BY track", (run,))]

    def sighting_keys_in(self, recording: Recording) -> list[bytes]:
        """Returns the keys of the sightings that begin in a recording, and of those that come into it."""
        entering = (track_key(recording.stream, track) for track in recording.entering_tracks)
        return list(dict.fromkeys([*filter(self.slots_of, entering), *self.sighting_keys(recording.run)]))

    def has_sightings(self) -> bool:
        return bool(self._execute("SELECT 1 FROM items WHERE run NOT NULL AND is_live").fetchone())

    def slots_seen_together(self) -> list[tuple[int, int]]:
        """Returns each pair of sightings that share a frame, once."""
        query = "SELECT stream, track, slot, seen_with FROM items JOIN recordings USING (run) WHERE is_live"
        rows = self._execute(query).fetchall()
        slots = {(stream, track): slot for stream, track, slot, _ in rows}
        pairs = []
        for stream, track, slot, seen_with in rows:
            later = ((stream, other) for other in array("q", seen_with) if other > track)
            pairs += [(slot, slots[other]) for other in later if other in slots]
        return sorted(pairs)

    def _note_change(self, slot: int, is_live: bool, count_change: int) -> None:
        if is_live:
            self._changed_slots.append(slot)
            self._item_count_change += count_change

    def remove_item(self, key: bytes) -> None:
        """Overwrites the item that has this key with zeros, if there is one, and frees its space."""
        for slot, is_live in self._execute("SELECT slot, is_live FROM items WHERE name = ?", (key,)).fetchall():
            self._delete("items", "slot = ?", slot)
            self.slots.wipe(slot)
            self._note_change(slot, is_live, -1)

    def put(self, entry: IndexEntry, row: np.void) -> bool:
        """Adds an item in place of any of its name, unless it was erased. `row` is one of `make_rows`.

        Returns whether it was added. Every item enters the index here.
        """
        if self.tombstones.is_erased(entry):
            return False
        self.remove_item(entry.key)
        tags = pack_tags(entry)
        slot = self.slots.add(tags + row["summary"].tobytes()[len(tags) :], row["u"].tobytes())
        columns: tuple[object, ...]
        if isinstance(entry, SightingEntry):
            columns = (None, None, entry.recording.run, entry.tags.track, array("q", entry.sighting.seen_with))
        else:
            columns = (self._register_folders(entry.name), hash_key(entry.digest), None, None, None)
        values = (slot, self._details.add(entry.encode()), entry.is_live, entry.key, *columns)
        self._execute("INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", values)
        self._note_change(slot, entry.is_live, +1)
        return True

    # Recordings

    def _recording(self, run: str) -> Recording:
        if run not in self._recordings:
            (details,) = self._execute("SELECT details FROM recordings WHERE run = ?", (run,)).fetchone()
            self._recordings[run] = Recording.decode(self._details.read(details))
        return self._recordings[run]

    def _recordings_where(self, condition: str, *values: object) -> list[Recording]:
        rows = self._execute(f"SELECT run FROM recordings WHERE {condition}", values).fetchall()
        return [self._recording(run) for (run,) in rows]

    def recording(self, run: str) -> Recording | None:
        return next(iter(self._recordings_where("run = ?", run)), None)

    def recordings(self, limit: int = -1) -> list[Recording]:
        return self._recordings_where("1 LIMIT ?", limit)

    def recording_versions(self) -> list[tuple[str, int]]:
        """Returns each recording's run, with a number that rises whenever the recording changes."""
        return self._execute("SELECT run, rowid FROM recordings ORDER BY rowid").fetchall()

    def recordings_at(self, path: str | Path, or_under: bool = False) -> list[Recording]:
        return self._recordings_where(_AT_OR_UNDER_SQL if or_under else "name = ?", hash_key(path))

    def recordings_of(self, stream: str, after_frame: int, before_frame: int) -> list[Recording]:
        """Returns the recordings of a stream whose `frames_before` lie between these two, in order."""
        condition = "stream = ? AND frames_before > ? AND frames_before < ? ORDER BY frames_before"
        return self._recordings_where(condition, stream, after_frame, before_frame)

    def recording_before(self, recording: Recording) -> Recording | None:
        """Returns the recording that this one follows in its stream, unless that is gone."""
        condition = "stream = ? AND frames_before < ? ORDER BY frames_before DESC LIMIT 1"
        earlier = self._recordings_where(condition, recording.stream, recording.frames_before)
        adjacent = (previous for previous in earlier if previous.last_frame_in_stream == recording.frames_before)
        return next(adjacent, None)

    def zones(self) -> list[str]:
        """Returns the time zones that recordings have."""
        return [zone for (zone,) in self._execute("SELECT DISTINCT zone FROM recordings WHERE zone NOT NULL")]

    def recordings_with_stem(self, stems: Iterable[str]) -> list[Recording]:
        return [recording for stem in stems for recording in self._recordings_where("stem = ?", hash_key(stem))]

    def recordings_with(self, digest: str) -> list[Recording]:
        return self._recordings_where("digest = ?", hash_key(digest))

    def recordings_among(self, prefix_hashes: np.ndarray) -> list[Recording]:
        """Returns the recordings that footage with these prefix hashes may start with."""
        hashes = json.dumps(prefix_hashes[1:].tolist())
        return self._recordings_where("identity IN (SELECT value FROM json_each(?))", hashes)

    def put_recording(self, recording: Recording) -> None:
        """Stores a recording in place of that of its run. Its sightings follow its path, camera and start."""
        previous = self.recording(recording.run) or recording
        path = recording.path
        keys = (hash_key(path), self._register_folders(str(path)), hash_key(path.stem), hash_key(recording.digest))
        has_gap = bool(recording.gap) and not recording.is_draft
        (version,) = self._execute("SELECT coalesce(max(rowid), 0) + 1 FROM recordings").fetchone()
        self._delete("recordings", "run = ?", recording.run)
        values = (version, recording.run, self._details.add(recording.encode()), *keys, recording.prefix_hash, has_gap)
        stream_columns = (recording.stream, recording.frames_before, recording.zone)
        self._execute(_INSERT_RECORDING_SQL, (*values, *stream_columns))
        self._recordings[recording.run] = recording
        has_new_tags = previous.camera != recording.camera or previous.start != recording.start
        if has_new_tags or previous.is_draft != recording.is_draft:
            self._execute("UPDATE items SET is_live = ? WHERE run = ?", (not recording.is_draft, recording.run))
            for slot, entry in self.sightings_of(recording.run):
                self.slots.write("summaries", slot, pack_tags(entry))
                self._note_change(slot, entry.is_live, 1 if previous.is_draft else 0)

    def remove_recording(self, run: str) -> None:
        """Removes a recording that no sighting begins in."""
        self._delete("recordings", "run = ?", run)

    # Gaps

    def _gaps_where(self, condition: str, *values: object) -> list[Gap]:
        rows = self._execute(f"SELECT details FROM gaps WHERE {condition}", values).fetchall()
        fields = (json.loads(self._details.read(details).rstrip(b"\0")) for (details,) in rows)
        return [Gap(Path(path), reason) for path, reason in fields]

    def gaps_at(self, path: str | Path) -> list[Gap]:
        """Returns the gaps that `put_gap` has stored for this path, or for one under it."""
        return self._gaps_where(_AT_OR_UNDER_SQL, hash_key(path))

    def stored_gaps(self, limit: int = -1) -> list[Gap]:
        return self._gaps_where("1 ORDER BY rowid LIMIT ?", limit)

    def gaps(self, limit: int = -1) -> list[Gap]:
        """Returns the gaps of recordings and those that were stored, up to `limit` of each. A path has only one."""
        of_recordings = [recording.gap for recording in self._recordings_where("has_gap = 1 LIMIT ?", limit)]
        return sorted({gap.path: gap for gap in (*self.stored_gaps(limit), *of_recordings) if gap}.values())

    def put_gap(self, gap: Gap) -> None:
        self.remove_gap(gap.path)
        details = self._details.add(json.dumps([str(gap.path), gap.reason]).encode())
        self._execute(
            "INSERT INTO gaps VALUES (?, ?, ?)", (hash_key(gap.path), details, self._register_folders(str(gap.path)))
        )

    def remove_gap(self, path: str | Path) -> None:
        self._delete("gaps", "name = ?", hash_key(path))


class Store:
    """The file of an index, which is read and changed in transactions. `after_change` is called after each change.

    It keeps no connection open, so it works across threads and forks, and sees a file that has been replaced.
    """

    is_rehearsal = False  # whether its changes are dropped

    def __init__(self, path: Path, after_change: Callable[[], None] = lambda: None) -> None:
        self.path = path
        self._after_change = after_change
        self.model: str | None = None  # a hash of the model that made the embeddings
        with self.transaction() as transaction:
            self.model = transaction.setting("model")

    @staticmethod
    def create(path: Path, model: str, fill: Callable[["Store"], None] | None = None) -> None:
        """Makes a new store, for its owner alone. It takes the place of `path` once `fill` has filled it.

        The caller holds the folder's lock.
        """
        draft = path.with_name(f".{path.name}.partial")
        draft_journal, old_journal = (file.with_name(f"{file.name}-journal") for file in (draft, path))
        for leftover in (draft, draft_journal):
            leftover.unlink(missing_ok=True)
        draft.touch(0o600)
        try:
            with connect(draft) as connection:
                connection.executescript(_SCHEMA)
                Transaction(connection).put_setting("model", model)
                connection.execute("COMMIT")
            if fill:
                fill(Store(draft))
            old_journal.unlink(missing_ok=True)  # of a file that is gone
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def transaction(self, writing: bool = False) -> Iterator[Transaction]:
        """Yields a transaction. All of its changes are stored, or after an error, a kill or a full disk, none."""
        with begin_transaction(self.path, writing) as (connection, version):
            if version < FORMAT_VERSION:
                raise InputError(f"{self.path} has format version {version}, which no release wrote; index it anew")
            if version > FORMAT_VERSION:
                raise newer_format(self.path, version, FORMAT_VERSION)
            transaction = Transaction(connection)
            if self.model not in (None, transaction.setting("model")):
                raise InputError(f"{self.path} was made by another model than the index's")
            yield transaction
            transaction.record_commit()
        if writing:
            self._after_change()

    def entries(self) -> Iterator[IndexEntry]:
        """Yields every item. They are read a few at a time, so other processes may change the index meanwhile."""
        first_slot = 0
        while True:
            with self.transaction() as transaction:
                page = transaction.live_entries_from(first_slot, _PAGE_ITEMS)
            if not page:
                return
            yield from page.values()
            first_slot = max(page) + 1
