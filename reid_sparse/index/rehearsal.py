"""A dry run: the erasing itself, in one transaction that is never committed."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from reid_sparse.index.database import begin_transaction
from reid_sparse.index.store import Store, Transaction


class _RehearsedTransaction(Transaction):
    """Notes the names of the items that are removed, and spares the work of overwriting them."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(connection)
        self.removed_names: dict[bytes, str] = {}  # by key

    def remove_item(self, key: bytes) -> None:
        if entry := self.live_item(key):
            self.removed_names.setdefault(key, entry.name)
        self._execute("DELETE FROM items WHERE name = ?", (key,))


class RehearsedStore(Store):
    """A store whose transactions are all one, which `rehearse` rolls back."""

    is_rehearsal = True

    def __init__(self, store: Store, connection: sqlite3.Connection) -> None:
        self._transaction = _RehearsedTransaction(connection)
        super().__init__(store.path)

    @contextmanager
    def transaction(self, writing: bool = False) -> Iterator[Transaction]:
        yield self._transaction

    def erased_names(self) -> list[str]:
        """Returns the names of the items that are gone. One that was only shortened is not among them."""
        transaction = self._transaction
        return [name for key, name in transaction.removed_names.items() if not transaction.slots_of(key)]


@contextmanager
def rehearse(store: Store) -> Iterator[RehearsedStore]:
    """Yields a store whose changes are dropped. Other processes can search meanwhile, but wait to write."""
    with begin_transaction(store.path, writing=True, commits=False) as (connection, _):
        yield RehearsedStore(store, connection)
