"""Puts crops into an index. A file that has moved keeps its item, and a picture that it holds is not embedded again."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from reid_sparse.data.cameras import cameras_in_names
from reid_sparse.index.entries import CropEntry, FileCrop, Tags
from reid_sparse.index.recordings import Label
from reid_sparse.index.store import Store, Transaction
from reid_sparse.index.vectors import Vectors, make_rows

Outcome = Literal["added", "moved", "retagged", "erased"]  # a crop whose picture has changed counts as added


def _given_tags(entry: FileCrop) -> Tags:
    """Returns its tags, without a camera that only its old name gave."""
    is_from_name = entry.tags.camera == cameras_in_names([entry.path])[0]
    return replace(entry.tags, camera=None) if is_from_name else entry.tags


class _Moves:
    """Finds, within one transaction, the items whose files have become others."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._missing: dict[str, list[FileCrop]] = {}  # by digest, so that many copies are looked at once

    def _missing_with(self, digest: str) -> list[FileCrop]:
        if digest not in self._missing:
            found = self._transaction.crops_with(digest).values()
            self._missing[digest] = [old for old in found if isinstance(old, FileCrop) and old.is_missing()]
        return self._missing[digest]

    def take(self, entry: FileCrop) -> FileCrop | None:
        """Removes and returns the item that this file was under another name, if there is one."""
        for digest in (entry.digest, entry.size_and_name):
            missing = self._missing_with(digest)
            while missing:
                old = missing.pop()
                if self._transaction.crop(old.name) == old:  # unless it has been replaced since
                    self._transaction.remove_item(old.key)
                    return old
        return None


def _put(
    transaction: Transaction, moves: _Moves, entry: CropEntry, row: np.void, named_camera: Label | None
) -> Outcome:
    if transaction.tombstones.keep_out(entry):
        return "erased"
    before = transaction.crop(entry.name)
    outcome: Outcome = "added"
    kept = Tags(camera=before.tags.camera if before else None)
    if before and before.digest == entry.digest:
        outcome = "retagged"
        kept = before.tags
    elif isinstance(entry, FileCrop) and (moved := moves.take(entry)):
        outcome = "moved"
        kept = _given_tags(moved)
    transaction.put(replace(entry, tags=entry.tags.over(kept).over(Tags(named_camera))), row)
    transaction.remove_gap(entry.name)
    return outcome


def put_crops(
    store: Store,
    entries: Sequence[CropEntry],
    embed: Callable[[list[int]], Vectors],
    named_cameras: Mapping[str, Label | None] | None = None,
    restore: bool = False,
) -> Counter[Outcome]:
    """Stores the crops in one transaction, and counts what became of them. With `restore`, erased ones come back.

    `embed` is given the places in `entries` of the new pictures. `named_cameras` has the cameras that names suggest.
    """
    rows: dict[int, np.void] = {}
    with store.transaction() as transaction:
        wanted = [place for place, entry in enumerate(entries) if restore or not transaction.tombstones.keep_out(entry)]
        layout = transaction.layout()
        for place in wanted:
            if same_picture := transaction.crops_with(entries[place].digest, limit=1):
                (rows[place],) = transaction.rows(same_picture, layout)
    if new := [place for place in wanted if place not in rows]:
        rows.update(zip(new, make_rows(embed(new)), strict=True))
    outcomes = Counter[Outcome]({"erased": len(entries) - len(wanted)})
    with store.transaction(writing=True) as transaction:
        moves = _Moves(transaction)
        for place in wanted:
            entry = entries[place]
            if restore:
                transaction.tombstones.let_in(entry)
            outcomes[_put(transaction, moves, entry, rows[place], (named_cameras or {}).get(entry.name))] += 1
    return outcomes


def current_files(store: Store, files: Mapping[Path, Tags]) -> set[Path]:
    """Returns those of the files that the index holds as they are, with these tags."""
    current = set()
    with store.transaction() as transaction:
        for path, tags in files.items():
            entry = transaction.crop(str(path))
            if isinstance(entry, FileCrop) and entry.is_untouched() and tags.over(entry.tags) == entry.tags:
                current.add(path)
    return current


def held_crops(store: Store, entries: Sequence[CropEntry]) -> list[str]:
    """Returns the names of those crops whose name or picture the index holds."""
    with store.transaction() as transaction:
        return [one.name for one in entries if transaction.crop(one.name) or transaction.crops_with(one.digest, 1)]
