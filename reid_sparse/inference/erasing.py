"""Takes items out of an index, for good."""

import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from reid_sparse.data.listing import images_under
from reid_sparse.errors import InputError
from reid_sparse.retrieval.entries import Entry, digest_of, stamp_of
from reid_sparse.retrieval.store import Store, Transaction
from reid_sparse.tables import abbreviate

log = logging.getLogger(__name__)

_PAGE = 4096  # items that are looked at in one transaction


def _spellings(path: Path) -> set[str]:
    """Each name that the index may have for `path`: as it is given, as it lies in its folder, and where it leads."""
    return {os.path.normpath(path), str(path.parent.resolve() / path.name), str(path.resolve())}


def _moved_to(transaction: Transaction, files: Iterable[Path]) -> dict[int, Entry]:
    """The items whose files have become these since they were indexed."""
    found: dict[int, Entry] = {}
    for file in files:
        with suppress(OSError):
            same = transaction.with_content(digest_of(file.read_bytes()))
            found |= {slot: entry for slot, entry in same.items() if entry.is_missing()}
            here = Entry(str(file), stamp_of(file))
            undigested = transaction.with_content(here.size_mark)
            found |= {slot: entry for slot, entry in undigested.items() if entry.name_mark == here.name_mark}
    return found


def _items_at(transaction: Transaction, path: Path) -> dict[int, Entry]:
    found: dict[int, Entry] = {}
    for name in _spellings(path):
        found |= transaction.named(name) | transaction.under(name)
    place = path.resolve()
    files = images_under(place) if place.is_dir() else [place] if place.is_file() else []
    names = {entry.name for entry in found.values()}
    return found | _moved_to(transaction, (file for file in files if str(file) not in names))


def erase(store: Store, paths: Sequence[str | os.PathLike]) -> int:
    """Erases the items at these paths, and remembers their marks. Returns their number."""
    if "" in paths:
        raise InputError("a path to erase is empty")
    with store.transaction(writing=True) as transaction:
        by_path = {path: _items_at(transaction, Path(path).expanduser()) for path in paths}
        items = {slot: entry for found in by_path.values() for slot, entry in found.items()}
        for slot, entry in items.items():
            transaction.remove(slot)
            transaction.mark_erased(entry.marks)
        digests = {entry.digest for entry in items.values() if entry.digest}
        copies = [entry.name for digest in digests for entry in transaction.with_content(digest).values()]
    if unknown := [path for path, found in by_path.items() if not found]:
        log.warning("The index holds nothing of %s.", abbreviate(unknown))
    if copies:
        log.warning("The index still holds the same pictures under other names: %s.", abbreviate(sorted(copies)))
    return len(items)


def erase_missing(store: Store) -> int:
    """Erases the items whose file is gone or holds another picture. Returns their number."""
    count = 0
    first_slot = 0
    while True:
        with store.transaction() as transaction:
            page = transaction.entries_from(first_slot, _PAGE)
        if not page:
            return count
        first_slot = max(page) + 1
        if missing := {slot: entry for slot, entry in page.items() if entry.is_missing()}:
            with store.transaction(writing=True) as transaction:
                for slot, entry in missing.items():
                    if transaction.named(entry.name).get(slot) == entry:  # unless another process has changed it
                        transaction.remove(slot)
                        count += 1
