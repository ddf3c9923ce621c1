"""A connection to an index's SQLite file, which waits for other processes and reports damage."""

import hashlib
import logging
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from reid_sparse.errors import InputError

log = logging.getLogger(__name__)

APPLICATION_ID = int.from_bytes(b"reid")

_BUSY_TIMEOUT_SECONDS = 0.2  # that SQLite waits for a lock by itself; Ctrl-C is not heard meanwhile
_WARN_AFTER_SECONDS = 2
_MAX_WAIT_SECONDS = 600
_CORRUPTION_ERRORS = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


def damaged_index_error(path: Path, fault: object) -> InputError:
    """Returns the error for a damaged file of an index, which says how to recover."""
    model = next(path.parent.glob("index-model.*"), path.parent / "index-model.safetensors")
    return InputError(
        f"the index in {path.parent} is damaged ({fault}). Put back {path.name} from a backup; or index the crops "
        f"again into a new folder, with --model {model}"
    )


def hash_key(text: str | Path) -> bytes:
    """Returns the hash that is stored in place of a text, in the tables that cannot be erased without a trace."""
    return hashlib.blake2b(os.fsencode(text), digest_size=12).digest()


def execute_when_free(connection: sqlite3.Connection, statement: str, path: Path) -> sqlite3.Cursor:
    """Executes a statement that takes a lock on the file at `path`. Logs a warning if it has to wait."""
    start = time.monotonic()
    has_warned = False
    while True:
        try:
            return connection.execute(statement)
        except sqlite3.OperationalError as error:
            waited = time.monotonic() - start
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or waited > _MAX_WAIT_SECONDS:
                raise
        if waited > _WARN_AFTER_SECONDS and not has_warned:
            log.warning("Another process has locked %s. Waiting for it; Ctrl-C stops this.", path)
            has_warned = True


@contextmanager
def connect(path: Path) -> Iterator[sqlite3.Connection]:
    """Yields a connection to a file that exists. SQLite's errors become InputError or OSError."""
    if not path.is_file():
        raise damaged_index_error(path, f"{path.name} is gone")
    try:
        uri = f"{path.absolute().as_uri()}?mode=rw"
        with closing(sqlite3.connect(uri, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, uri=True)) as connection:
            connection.execute("PRAGMA secure_delete = ON")  # for the first page of a table, when it outgrows it
            connection.execute("PRAGMA temp_store = MEMORY")
            yield connection
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "").startswith(_CORRUPTION_ERRORS):
            raise damaged_index_error(path, error) from error
        raise OSError(f"cannot use {path}: {error}. Nothing that it already held is lost") from error


@contextmanager
def begin_transaction(
    path: Path, writing: bool = False, commits: bool = True
) -> Iterator[tuple[sqlite3.Connection, int]]:
    """Yields a connection in a transaction, and the version of the file's format.

    It commits if the block ends well. With `commits` off, the changes stay in memory and are dropped.
    """
    with connect(path) as connection:
        if writing:
            execute_when_free(connection, "PRAGMA cache_size = -65536", path)  # KiB; readers wait once it spills
        if not commits:
            execute_when_free(connection, "PRAGMA cache_spill = OFF", path)
        execute_when_free(connection, "BEGIN IMMEDIATE" if writing else "BEGIN", path)
        (application,) = execute_when_free(connection, "PRAGMA application_id", path).fetchone()
        if application != APPLICATION_ID:
            raise damaged_index_error(path, f"{path.name} is empty or is another program's")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        yield connection, version
        execute_when_free(connection, "COMMIT" if commits else "ROLLBACK", path)
