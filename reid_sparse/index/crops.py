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

CropOutcome = Literal["added", "moved", "retagged", "erased"]  # a crop whose picture has changed counts as added


def _given_tags(entry: FileCrop) -> Tags:
    """Returns its tags, without a camera that only its old name gave."""
    is_from_name = entry.tags.camera == cameras_in_names([entry.path])[0]
    return replace(entry.tags, camera=None) if is_from_name else entry.tags


class _MoveFinder:
    """Finds the items whose files were moved or renamed, within one transaction."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._missing: dict[str, list[FileCrop]] = {}  # by digest, so that many copies are looked at once

    def _missing_with(self, digest: str) -> list[FileCrop]:
        if digest not in self._missing:
            crops = self._transaction.crops_with(digest).values()
            self._missing[digest] = [crop for crop in crops if isinstance(crop, FileCrop) and crop.is_missing()]
        return self._missing[digest]

    def pop_moved(self, entry: FileCrop) -> FileCrop | None:
        """Removes and returns the item that this file was under another name, if there is one."""
        for digest in (entry.digest, entry.size_and_name):
            missing = self._missing_with(digest)
            while missing:
                candidate = missing.pop()
                if self._transaction.crop(candidate.name) == candidate:  # unless it has been replaced since
                    self._transaction.remove_item(candidate.key)
                    return candidate
        return None


def _put_crop(
    transaction: Transaction, moves: _MoveFinder, entry: CropEntry, row: np.void, named_camera: Label | None
) -> CropOutcome:
    """Stores one crop, with the tags of the item that it replaces where it has none itself."""
    if transaction.tombstones.is_erased(entry):
        return "erased"
    existing = transaction.crop(entry.name)
    outcome: CropOutcome = "added"
    inherited_tags = Tags(camera=existing.tags.camera if existing else None)
    if existing and existing.digest == entry.digest:
        outcome = "retagged"
        inherited_tags = existing.tags
    elif isinstance(entry, FileCrop) and (moved := moves.pop_moved(entry)):
        outcome = "moved"
        inherited_tags = _given_tags(moved)
    tags = entry.tags.with_defaults(inherited_tags).with_defaults(Tags(named_camera))
    transaction.put(replace(entry, tags=tags), row)
    transaction.remove_gap(entry.name)
    return outcome


def put_crops(
    store: Store,
    entries: Sequence[CropEntry],
    embed: Callable[[list[int]], Vectors],
    named_cameras: Mapping[str, Label | None] | None = None,
    restore: bool = False,
) -> Counter[CropOutcome]:
    """Stores the crops in one transaction, and counts what became of them. With `restore`, erased ones come back.

    `embed` is given the positions in `entries` of the new pictures. `named_cameras` has the cameras that names suggest.
    """
    rows: dict[int, np.void] = {}
    with store.transaction() as transaction:
        allowed = [
            position for position, entry in enumerate(entries) if restore or not transaction.tombstones.is_erased(entry)
        ]
        layout = transaction.layout()
        for position in allowed:
            if same_picture := transaction.crops_with(entries[position].digest, limit=1):
                (rows[position],) = transaction.rows(same_picture, layout)
    if to_embed := [position for position in allowed if position not in rows]:
        rows.update(zip(to_embed, make_rows(embed(to_embed)), strict=True))
    outcomes = Counter[CropOutcome]({"erased": len(entries) - len(allowed)})
    with store.transaction(writing=True) as transaction:
        moves = _MoveFinder(transaction)
        for position in allowed:
            entry = entries[position]
            if restore:
                transaction.tombstones.restore(entry)
            outcomes[_put_crop(transaction, moves, entry, rows[position], (named_cameras or {}).get(entry.name))] += 1
    return outcomes


def unchanged_files(store: Store, files: Mapping[Path, Tags]) -> set[Path]:
    """Returns those of the files that the index holds as they are, with these tags."""
    current = set()
    with store.transaction() as transaction:
        for path, tags in files.items():
            entry = transaction.crop(str(path))
            if isinstance(entry, FileCrop) and entry.is_untouched() and tags.with_defaults(entry.tags) == entry.tags:
                current.add(path)
    return current


def names_already_indexed(store: Store, entries: Sequence[CropEntry]) -> list[str]:
    """Returns the names of those crops whose name or picture the index holds."""
    with store.transaction() as transaction:
        return [
            entry.name for entry in entries if transaction.crop(entry.name) or transaction.crops_with(entry.digest, 1)
        ]
