"""Tables from which data can be erased without a trace.

SQLite's own DELETE can leave copies of a row in pages that it has rebalanced, even with `secure_delete`. So names,
times, embeddings and pictures are kept in rows that are never deleted, resized or moved. They are overwritten with
zeros in place, and their space is reused.
"""

import sqlite3
from collections.abc import Iterator

SCHEMA = """
CREATE TABLE summaries (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE identity_parts (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE spare_slots (slot INTEGER PRIMARY KEY);
CREATE TABLE details (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE spare_details (size INTEGER, id INTEGER, PRIMARY KEY (size, id)) WITHOUT ROWID;
"""

_SLOTS_PER_ROW = 128  # a million rows of their own would be slow to read
_SLOT_TABLES = ("summaries", "identity_parts")
_PIECE_BYTES = 4032  # four fit into a page
_LINK_BYTES = 8
_PADDING_BYTES = 64  # a piece is padded to a multiple of this, so that others can reuse its space later


def _slot_bytes(row: sqlite3.Blob) -> int:
    return len(row) // _SLOTS_PER_ROW


class Slots:
    """Numbered records of one size. Each holds an item's summary and its identity part."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._execute = connection.execute

    def _open(self, table: str, slot: int, readonly: bool = False) -> sqlite3.Blob:
        """Opens the row that holds a slot, at the slot's start. The caller closes it."""
        row, position = divmod(slot, _SLOTS_PER_ROW)
        blob = self._connection.blobopen(table, "data", row, readonly=readonly)
        blob.seek(position * _slot_bytes(blob))
        return blob

    def sizes(self) -> tuple[int, int] | None:
        """Returns the bytes of a summary and of an identity part, or None if no slot has been made yet."""
        query = "SELECT length(a.data) / ?1, length(b.data) / ?1 FROM summaries a, identity_parts b LIMIT 1"
        return self._execute(query, (_SLOTS_PER_ROW,)).fetchone()

    def read(self, table: str, slot: int) -> bytes:
        with self._open(table, slot, readonly=True) as blob:
            return blob.read(_slot_bytes(blob))

    def write(self, table: str, slot: int, data: bytes) -> None:
        """Overwrites the start of a slot."""
        with self._open(table, slot) as blob:
            blob.write(data)

    def all_summaries(self) -> Iterator[bytes]:
        """Yields the summaries of all slots in order, a power of two at a time. An empty slot's is zeros."""
        for (data,) in self._execute("SELECT data FROM summaries ORDER BY id"):
            yield data

    def add(self, summary: bytes, identity_part: bytes) -> int:
        """Fills the lowest spare slot, after making more if there is none. Returns the slot."""
        fields = dict(zip(_SLOT_TABLES, (summary, identity_part), strict=True))
        (slot,) = self._execute("SELECT min(slot) FROM spare_slots").fetchone()
        if slot is None:
            (row,) = self._execute("SELECT coalesce(max(id) + 1, 0) FROM summaries").fetchone()
            for table, data in fields.items():
                self._execute(f"INSERT INTO {table} VALUES (?, zeroblob(?))", (row, _SLOTS_PER_ROW * len(data)))
            slot = row * _SLOTS_PER_ROW
            self._connection.executemany("INSERT INTO spare_slots VALUES (?)", zip(range(slot, slot + _SLOTS_PER_ROW)))
        self._execute("DELETE FROM spare_slots WHERE slot = ?", (slot,))
        for table, data in fields.items():
            self.write(table, slot, data)
        return slot

    def wipe(self, slot: int) -> None:
        for table in _SLOT_TABLES:
            with self._open(table, slot) as blob:
                blob.write(bytes(_slot_bytes(blob)))
        self._execute("INSERT INTO spare_slots VALUES (?)", (slot,))


class Details:
    """Data of any size, as chains of small pieces. So a record that grows can reuse its old space.

    A piece starts with the id of the next, or with 0.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._execute = connection.execute

    def _chain(self, row: int) -> Iterator[tuple[int, bytes]]:
        while row:
            (piece,) = self._execute("SELECT data FROM details WHERE id = ?", (row,)).fetchone()
            yield row, piece
            row = int.from_bytes(piece[:_LINK_BYTES])

    def _overwrite(self, row: int, piece: bytes) -> None:
        with self._connection.blobopen("details", "data", row) as blob:
            blob.write(piece)

    def _add_piece(self, piece: bytes) -> int:
        piece += bytes(-len(piece) % _PADDING_BYTES)
        (spare,) = self._execute("SELECT min(id) FROM spare_details WHERE size = ?", (len(piece),)).fetchone()
        if spare is None:
            return self._execute("INSERT INTO details (data) VALUES (?)", (piece,)).lastrowid or 0
        self._execute("DELETE FROM spare_details WHERE size = ? AND id = ?", (len(piece), spare))
        self._overwrite(spare, piece)
        return spare

    def add(self, data: bytes) -> int:
        """Stores the data, and returns the id of its first piece."""
        payload_bytes = _PIECE_BYTES - _LINK_BYTES
        row = 0
        for start in reversed(range(0, len(data), payload_bytes)):
            row = self._add_piece(row.to_bytes(_LINK_BYTES) + data[start : start + payload_bytes])
        return row

    def read(self, row: int) -> bytes:
        """Returns the data, which zeros may follow."""
        return b"".join(piece[_LINK_BYTES:] for _, piece in self._chain(row))

    def wipe(self, first_row: int) -> None:
        for row, piece in self._chain(first_row):
            self._overwrite(row, bytes(len(piece)))
            self._execute("INSERT INTO spare_details VALUES (?, ?)", (len(piece), row))
