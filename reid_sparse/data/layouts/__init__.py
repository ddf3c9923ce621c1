"""Recognises a dataset by its layout.

A layout is a module with a description LAYOUT, `recognise(root)` and `load(root, attributes)`. To add a published
set, write such a module and list it in `_PUBLISHED`.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from reid_sparse.data import csv_dataset
from reid_sparse.data.dataset import Dataset
from reid_sparse.data.layouts import box_folders, cuhk03, identity_folders, msmt17, peta
from reid_sparse.data.listing import folders_in
from reid_sparse.errors import InputError

Loader = Callable[[Path, bool], Dataset]  # takes the data's file or folder, and whether attributes are wanted

_PUBLISHED = (box_folders, msmt17, peta, cuhk03)
_KNOWN_LAYOUTS = "; ".join(layout.LAYOUT for layout in (*_PUBLISHED, csv_dataset, identity_folders))
_MAX_WRAPPER_DEPTH = 2  # folders that an archive may put around a dataset
_MAX_FOLDERS_PER_LEVEL = 64  # a level with more is not searched for a published set


class LayoutMatch(NamedTuple):
    """A loader, and the file or folder to call it on."""

    load: Loader
    path: Path
    skipped_table_notes: tuple[str, ...] = ()  # why each table beside the data is not used


def find_published_layout(path: Path) -> LayoutMatch | None:
    """Returns the published set that a folder is or holds, if there is one."""
    level = [path]
    for _ in range(_MAX_WRAPPER_DEPTH + 1):
        layouts = {root: layout for root in level for layout in _PUBLISHED if layout.recognise(root)}
        if sorted(root.name for root in layouts) == ["detected", "labeled"]:  # CUHK03-NP
            layouts = {root: layout for root, layout in layouts.items() if root.name == "detected"}
        if len(layouts) > 1:
            raise InputError(f"{path} holds several datasets; name one of {', '.join(map(str, layouts))}")
        if layouts:
            root, layout = layouts.popitem()
            return LayoutMatch(layout.load, root)
        level = [inner for root in level for inner in folders_in(root) if os.access(inner, os.R_OK | os.X_OK)]
        if len(level) > _MAX_FOLDERS_PER_LEVEL:
            break
    return None


def find_layout(path: Path) -> LayoutMatch:
    """Returns the loader of the dataset that `path` is or holds, and what to call it on."""
    if path.is_file() and cuhk03.PROTOCOL_FILE_NAME.fullmatch(path.name):
        return LayoutMatch(cuhk03.load_protocol, path)
    if path.is_file() and path.suffix.lower() in csv_dataset.TABLE_SUFFIXES:
        return LayoutMatch(csv_dataset.load_table, path)
    if path.is_file() and path.name in ("PETA.mat", "cuhk-03.mat"):
        path = path.parent
    if not path.is_dir():
        raise InputError(f"{path} is not a folder or a CSV; looked for {_KNOWN_LAYOUTS}")
    published = find_published_layout(path)
    if published:
        return published
    tables, skipped_table_notes = csv_dataset.find_tables(path)
    if len(tables) > 1:
        raise InputError(f"{path} holds several tables; name one of {', '.join(map(str, tables))}")
    if tables:
        return LayoutMatch(csv_dataset.load_table, tables[0], tuple(skipped_table_notes))
    if not identity_folders.recognise(path):
        raise InputError(
            ". ".join([f"no dataset found in {path}; looked for {_KNOWN_LAYOUTS}", *skipped_table_notes[:1]])
        )
    return LayoutMatch(identity_folders.load, path, tuple(skipped_table_notes))


def load_dataset(path: str | Path, attributes: bool = True) -> Dataset:
    """Lists the dataset that `path` is or holds. With `attributes=False`, attribute labels are not needed."""
    origin = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100  (keeps links)
    layout = find_layout(origin)
    try:
        dataset = layout.load(layout.path, attributes)
    except InputError as error:
        if not layout.skipped_table_notes:
            raise
        raise InputError(f"{error}. {layout.skipped_table_notes[0]}") from error
    dataset = replace(dataset, origin=origin).with_notes(*layout.skipped_table_notes)
    if dataset.attributes and not attributes:
        return dataset.without_attributes()
    return dataset
