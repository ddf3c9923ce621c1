"""An index on disk: one SQLite file, from which an item can be erased without a trace.

SQLite's own DELETE can leave copies of a row in pages that it has rebalanced, even with `secure_delete`. So names,
embeddings and pictures are kept in rows that are never deleted, resized or moved. They are overwritten with zeros in
place, and their room is used again. Every other table holds only numbers and hashes.
"""

import hashlib
import json
import os
import secrets
import sqlite3
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reid_sparse.errors import InputError
from reid_sparse.files import newer_format
from reid_sparse.index.entries import Entry, Tags
from reid_sparse.index.sightings import Sighting

VERSION = 3

_BEFORE_SIGHTINGS = 2  # this version lacks only their table, and is raised when it gets its first
_APPLICATION = int.from_bytes(b"reid")
_WAIT_SECONDS = 600  # for another process's transaction
_SIZE_STEP = 64  # bytes; rows of details are padded to it, so that others fit into them later
_SIGHTING_SIZE_STEP = 8192
_SLOTS_PER_ROW = 128  # of `summaries` and `identity_parts`: a million rows of their own would be slow to read
_PAGE = 1024  # items
_COMMITS_KEPT = 10_000  # a reader that has missed more reads everything again
_FIELD_TABLES = {"summary": "summaries", "u": "identity_parts"}
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
_SIGHTINGS_TABLE = "CREATE TABLE sightings (slot INTEGER PRIMARY KEY, track INTEGER, last_time REAL, seen_with BLOB)"
_SCHEMA = f"""
PRAGMA page_size = 16384;
BEGIN IMMEDIATE;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {VERSION};
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE summaries (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE identity_parts (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE details (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE spare_slots (slot INTEGER PRIMARY KEY);
CREATE TABLE spare_details (size INTEGER, id INTEGER, PRIMARY KEY (size, id)) WITHOUT ROWID;
CREATE TABLE items (slot INTEGER PRIMARY KEY, details INTEGER NOT NULL, name BLOB UNIQUE, folder BLOB, content BLOB);
CREATE INDEX items_by_folder ON items (folder);
CREATE INDEX items_by_content ON items (content);
CREATE TABLE folders (parent BLOB, child BLOB, PRIMARY KEY (parent, child)) WITHOUT ROWID;
{_SIGHTINGS_TABLE};
CREATE TABLE erased (mark BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE commits (number INTEGER PRIMARY KEY, token INTEGER, items INTEGER, changes INTEGER, slots BLOB);
INSERT INTO commits VALUES (0, random(), 0, 0, x'');
"""
_ENTRIES = "SELECT slot, data FROM items JOIN details ON details.id = items.details"
_FOLDERS_UNDER = """
WITH RECURSIVE under(key) AS (VALUES (?) UNION SELECT child FROM folders JOIN under ON parent = key)
SELECT key FROM under
"""


class Commit(NamedTuple):
    """The state of an index after a transaction that changed its items."""

    number: int
    token: int  # random, so that a file that was put in this one's place is noticed
    items: int
    changes: int  # items added, changed or removed, up to here


class SightingRow(NamedTuple):
    """What is known of a sighting without reading its pictures."""

    slot: int
    video: bytes  # a hash of its path
    track: int
    seen_with: Sequence[int]


def damaged(path: Path, fault: object) -> InputError:
    """Returns the error for a damaged file of an index, which says how to recover."""
    return InputError(
        f"the index in {path.parent} is damaged ({fault}). Put back {path.name} from a backup; or index the crops "
        f"again into a new folder, with --model {path.parent / 'index-model.safetensors'}"
    )


def _key(text: str) -> bytes:
    return hashlib.blake2b(os.fsencode(text), digest_size=12).digest()


def _folder_of(name: str) -> str:
    return os.path.dirname(name)  # noqa: PTH120  (a Path for each of a million items would be slow)


class Transaction:
    """Reads one state of the index, and may change it. A slot is an item's place among the `summaries`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._execute = connection.execute
        self._changed_slots = array("q")
        self._growth = 0
        self._known_folders: set[str] = set()
        (self._version,) = self._execute("PRAGMA user_version").fetchone()

    def setting(self, name: str) -> Any:
        """Returns the value that `set` stored under this name, or None."""
        row = self._execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else None

    def set(self, name: str, value: Any) -> None:
        """Stores a value that JSON can hold."""
        self._execute("REPLACE INTO settings VALUES (?, ?)", (name, json.dumps(value)))

    def settings_from(self, prefix: str) -> dict[str, Any]:
        """Returns the values whose names start with `prefix`, by their names."""
        rows = self._execute("SELECT name, value FROM settings WHERE name GLOB ?", (f"{prefix}*",))
        return {name: json.loads(value) for name, value in rows}

    def last_commit(self) -> Commit:
        return Commit(*self._execute("SELECT max(number), token, items, changes FROM commits").fetchone())

    def slots_changed_since(self, commit: Commit) -> list[int] | None:
        """Returns the slots that later commits have changed, or None if that commit is not among this file's."""
        rows = self._execute("SELECT token, slots FROM commits WHERE number >= ?", (commit.number,)).fetchall()
        if not rows:
            return None
        (token, _), *later = rows
        if token != commit.token:
            return None
        return sorted({slot for _, slots in later for slot in array("q", slots)})

    @contextmanager
    def _place(self, table: str, slot: int, readonly: bool = False) -> Iterator[tuple[sqlite3.Blob, int]]:
        """Yields the row that holds a slot, at the slot's start, and the size of a slot."""
        row, place = divmod(slot, _SLOTS_PER_ROW)
        with self._connection.blobopen(table, "data", row, readonly=readonly) as blob:
            size = len(blob) // _SLOTS_PER_ROW
            blob.seek(place * size)
            yield blob, size

    def _read_slot(self, table: str, slot: int) -> bytes:
        with self._place(table, slot, readonly=True) as (blob, size):
            return blob.read(size)

    def summary(self, slot: int) -> bytes:
        return self._read_slot("summaries", slot)

    def rows(self, slots: Iterable[int], layout: np.dtype) -> np.ndarray:
        """Returns the rows that `put` took for these slots."""
        fields = [self._read_slot(table, slot) for slot in slots for table in _FIELD_TABLES.values()]
        return np.frombuffer(bytearray().join(fields), layout)

    def summaries(self) -> Iterator[bytes]:
        """Yields the summaries of all slots in order, a power of two at a time. An empty slot's is zeros."""
        for (data,) in self._execute("SELECT data FROM summaries ORDER BY id"):
            yield data

    def _entries(self, condition: str, *values: object) -> dict[int, Entry]:
        return {slot: Entry.decode(data) for slot, data in self._execute(f"{_ENTRIES} WHERE {condition}", values)}

    def entry(self, slot: int) -> Entry:
        return self._entries("slot = ?", slot)[slot]

    def named(self, name: str) -> dict[int, Entry]:
        """Returns the item of this name by its slot, if there is one."""
        return self._entries("name = ?", _key(name))

    def entry_named(self, name: str) -> Entry | None:
        """Returns the item of this name, without its slot."""
        return next(iter(self.named(name).values()), None)

    def under(self, folder: str) -> dict[int, Entry]:
        """Returns the items at any depth in this folder, by their slots."""
        return self._entries(f"folder IN ({_FOLDERS_UNDER})", _key(folder))

    def with_content(self, content: str, limit: int | None = None) -> dict[int, Entry]:
        """Returns the items that have this `Entry.content`, by their slots."""
        if limit is None:
            return self._entries("content = ?", _key(content))
        return self._entries("content = ? LIMIT ?", _key(content), limit)

    def entries_from(self, slot: int, count: int) -> dict[int, Entry]:
        """Returns the first `count` items from this slot on, by their slots."""
        return self._entries("slot >= ? ORDER BY slot LIMIT ?", slot, count)

    def _on_sightings_table(self, query: str, *values: object) -> list[Any]:
        return [] if self._version == _BEFORE_SIGHTINGS else self._execute(query, values).fetchall()

    def has_sightings(self) -> bool:
        return bool(self._on_sightings_table("SELECT 1 FROM sightings LIMIT 1"))

    def sightings(self) -> list[SightingRow]:
        """Returns a row for each sighting, by rising slot."""
        query = "SELECT slot, folder, track, seen_with FROM sightings JOIN items USING (slot) ORDER BY slot"
        rows = self._on_sightings_table(query)
        return [SightingRow(slot, video, track, array("q", others)) for slot, video, track, others in rows]

    def sightings_of(self, video: str) -> list[int]:
        """Returns the slots of the sightings in the video that has this path."""
        query = "SELECT slot FROM items JOIN sightings USING (slot) WHERE folder = ?"
        return [slot for (slot,) in self._on_sightings_table(query, _key(video))]

    def sightings_lasting_until(self, time: float) -> list[int]:
        """Returns the slots of the sightings that end at this time or later."""
        return [slot for (slot,) in self._on_sightings_table("SELECT slot FROM sightings WHERE last_time >= ?", time)]

    def one_sighting_of_each_video(self) -> list[Entry]:
        query = "SELECT min(slot) FROM sightings JOIN items USING (slot) GROUP BY folder"
        return [self.entry(slot) for (slot,) in self._on_sightings_table(query)]

    def copy_erased_from(self, other: "Transaction") -> None:
        """Marks as erased all that another index has erased."""
        self._connection.executemany("INSERT OR IGNORE INTO erased VALUES (?)", other._execute("SELECT * FROM erased"))

    def is_erased(self, marks: Iterable[str]) -> bool:
        """Returns whether an erased item had any of these `Entry.marks`."""
        return any(self._execute("SELECT 1 FROM erased WHERE mark = ?", (_key(mark),)).fetchone() for mark in marks)

    def mark_erased(self, marks: Iterable[str]) -> None:
        self._connection.executemany("INSERT OR IGNORE INTO erased VALUES (?)", ((_key(mark),) for mark in marks))

    def unmark_erased(self, marks: Iterable[str]) -> None:
        self._connection.executemany("DELETE FROM erased WHERE mark = ?", ((_key(mark),) for mark in marks))

    def _free_slot(self, row: np.void) -> int:
        """Takes the lowest spare slot, after making more if there is none."""
        (slot,) = self._execute("SELECT min(slot) FROM spare_slots").fetchone()
        if slot is None:
            (number,) = self._execute("SELECT coalesce(max(id) + 1, 0) FROM summaries").fetchone()
            for field, table in _FIELD_TABLES.items():
                size = _SLOTS_PER_ROW * row[field].nbytes
                self._execute(f"INSERT INTO {table} VALUES (?, zeroblob(?))", (number, size))
            slot = number * _SLOTS_PER_ROW
            new_slots = [(new,) for new in range(slot, slot + _SLOTS_PER_ROW)]
            self._connection.executemany("INSERT INTO spare_slots VALUES (?)", new_slots)
        self._execute("DELETE FROM spare_slots WHERE slot = ?", (slot,))
        return slot

    def _write_details(self, entry: Entry) -> int:
        """Stores an entry, in a spare row of its size if there is one. Returns the row's id."""
        data = entry.encode()
        data += bytes(-len(data) % (_SIGHTING_SIZE_STEP if entry.sighting else _SIZE_STEP))
        (spare,) = self._execute("SELECT min(id) FROM spare_details WHERE size = ?", (len(data),)).fetchone()
        if spare is None:
            return self._execute("INSERT INTO details (data) VALUES (?)", (data,)).lastrowid or 0
        self._execute("DELETE FROM spare_details WHERE size = ? AND id = ?", (len(data), spare))
        with self._connection.blobopen("details", "data", spare) as blob:
            blob.write(data)
        return spare

    def _record_folders(self, folder: str) -> None:
        """Links the folder, and each one above it, to its parent, so that `under` finds them."""
        while folder not in self._known_folders:
            parent = _folder_of(folder)
            if parent == folder:
                break
            self._known_folders.add(folder)
            self._execute("INSERT OR IGNORE INTO folders VALUES (?, ?)", (_key(parent), _key(folder)))
            folder = parent

    def _record_sighting(self, slot: int, tags: Tags, sighting: Sighting) -> None:
        if self._version == _BEFORE_SIGHTINGS:
            self._execute(_SIGHTINGS_TABLE)
            self._execute(f"PRAGMA user_version = {VERSION}")
            self._version = VERSION
        last_time = (tags.time or 0) + sighting.duration
        seen_with = array("q", sighting.seen_with).tobytes()
        self._execute("INSERT INTO sightings VALUES (?, ?, ?, ?)", (slot, tags.track, last_time, seen_with))

    def remove(self, slot: int) -> None:
        """Overwrites the item in this slot with zeros, and frees its room."""
        (details,) = self._execute("SELECT details FROM items WHERE slot = ?", (slot,)).fetchone()
        for table in _FIELD_TABLES.values():
            with self._place(table, slot) as (blob, size):
                blob.write(bytes(size))
        with self._connection.blobopen("details", "data", details) as blob:
            size = len(blob)
            blob.write(bytes(size))
        self._execute("INSERT INTO spare_slots VALUES (?)", (slot,))
        self._execute("INSERT INTO spare_details VALUES (?, ?)", (size, details))
        self._execute("DELETE FROM items WHERE slot = ?", (slot,))
        self._on_sightings_table("DELETE FROM sightings WHERE slot = ?", slot)
        self._changed_slots.append(slot)
        self._growth -= 1

    def put(self, entry: Entry, row: np.void) -> None:
        """Adds an item, in place of any of the same name. `row` is one of `make_rows`."""
        name = _key(entry.name)
        for (slot,) in self._execute("SELECT slot FROM items WHERE name = ?", (name,)).fetchall():
            self.remove(slot)
        slot = self._free_slot(row)
        for field, table in _FIELD_TABLES.items():
            with self._place(table, slot) as (blob, _):
                blob.write(row[field].tobytes())
        details = self._write_details(entry)
        folder = _folder_of(entry.name)
        self._record_folders(folder)
        keys = (name, _key(folder), _key(entry.content))
        self._execute("INSERT INTO items VALUES (?, ?, ?, ?, ?)", (slot, details, *keys))
        if entry.sighting:
            self._record_sighting(slot, entry.tags, entry.sighting)
        self._changed_slots.append(slot)
        self._growth += 1

    def commit(self) -> None:
        """Ends the transaction. If it has changed items, it records which, for the readers to catch up."""
        if self._changed_slots:
            last = self.last_commit()
            commit = Commit(
                number=last.number + 1,
                token=secrets.randbits(63),
                items=last.items + self._growth,
                changes=last.changes + len(self._changed_slots),
            )
            self._execute("INSERT INTO commits VALUES (?, ?, ?, ?, ?)", (*commit, self._changed_slots.tobytes()))
            self._execute("DELETE FROM commits WHERE number < ?", (last.number - _COMMITS_KEPT,))
        self._execute("COMMIT")


class Store:
    """The file of an index's items, which is read and changed in transactions.

    It keeps no connection open, so it works across threads and forks, and sees a file that has been replaced.
    """

    def __init__(self, path: Path, model: str) -> None:
        """`model` names the model that made the embeddings. A file of another is refused."""
        self.path = path
        self._model = model

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        if not self.path.is_file():
            raise damaged(self.path, f"{self.path.name} is gone")
        try:
            address = f"{self.path.absolute().as_uri()}?mode=rw"
            connection = sqlite3.connect(address, timeout=_WAIT_SECONDS, isolation_level=None, uri=True)
            with closing(connection):
                connection.execute("PRAGMA secure_delete = ON")  # for the first page of a table, when it outgrows it
                connection.execute("PRAGMA temp_store = MEMORY")
                yield connection
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorname", "").startswith(_DAMAGE):
                raise damaged(self.path, error) from error
            raise OSError(f"cannot use {self.path}: {error}. What it held before is kept") from error

    def create(self) -> None:
        """Makes the file, for its owner alone. The caller keeps other makers out."""
        draft = Store(self.path.with_name(f".{self.path.name}.partial"), self._model)
        for leftover in (draft.path, draft.path.with_name(f"{draft.path.name}-journal")):
            leftover.unlink(missing_ok=True)
        draft.path.touch(0o600)
        with draft._connected() as connection:
            connection.executescript(_SCHEMA)
            transaction = Transaction(connection)
            transaction.set("model", self._model)
            transaction.commit()
        self.path.with_name(f"{self.path.name}-journal").unlink(missing_ok=True)  # of a file that is gone
        draft.path.replace(self.path)

    def _check(self, connection: sqlite3.Connection) -> None:
        (application,) = connection.execute("PRAGMA application_id").fetchone()
        if application != _APPLICATION:
            raise damaged(self.path, f"{self.path.name} is empty or is another program's")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version not in (_BEFORE_SIGHTINGS, VERSION):
            raise newer_format(self.path, version, VERSION)

    def stored_model(self) -> str:
        """Returns the name of the model that the file belongs to."""
        with self._connected() as connection:
            self._check(connection)
            return Transaction(connection).setting("model")

    def entries(self) -> Iterator[Entry]:
        """Yields every item. They are read a few at a time, so other processes may change the index meanwhile."""
        first_slot = 0
        while True:
            with self.transaction() as transaction:
                page = transaction.entries_from(first_slot, _PAGE)
            if not page:
                return
            yield from page.values()
            first_slot = max(page) + 1

    @contextmanager
    def transaction(self, writing: bool = False) -> Iterator[Transaction]:
        """Yields a transaction. All of its changes are stored, or after an error, a kill or a full disk, none."""
        with self._connected() as connection:
            if writing:
                connection.execute("PRAGMA cache_size = -65536")  # KiB; readers wait once changes spill out of it
            connection.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            self._check(connection)
            transaction = Transaction(connection)
            if transaction.setting("model") != self._model:
                raise InputError(f"{self.path} was made by another model than the index's")
            yield transaction
            transaction.commit()
