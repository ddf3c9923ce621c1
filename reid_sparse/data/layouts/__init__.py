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
_LOOKED_FOR = "; ".join(layout.LAYOUT for layout in (*_PUBLISHED, csv_dataset, identity_folders))
_WRAPPERS = 2  # folders that an archive may put around a dataset
_MOST_FOLDERS = 64  # a level with more is not searched for a published set


class Found(NamedTuple):
    """A loader, and the file or folder to call it on."""

    load: Loader
    path: Path
    passed_over: tuple[str, ...] = ()  # why each table beside the data is not used


def find_published(path: Path) -> Found | None:
    """Returns the published set that a folder is or holds, if there is one."""
    level = [path]
    for _ in range(_WRAPPERS + 1):
        found = {root: layout for root in level for layout in _PUBLISHED if layout.recognise(root)}
        if sorted(root.name for root in found) == ["detected", "labeled"]:  # CUHK03-NP
            found = {root: layout for root, layout in found.items() if root.name == "detected"}
        if len(found) > 1:
            raise InputError(f"{path} holds several datasets; name one of {', '.join(map(str, found))}")
        if found:
            root, layout = found.popitem()
            return Found(layout.load, root)
        level = [inner for root in level for inner in folders_in(root) if os.access(inner, os.R_OK | os.X_OK)]
        if len(level) > _MOST_FOLDERS:
            break
    return None


def find_layout(path: Path) -> Found:
    """Returns the loader of the dataset that `path` is or holds, and what to call it on."""
    if path.is_file() and cuhk03.PROTOCOL.fullmatch(path.name):
        return Found(cuhk03.load_protocol, path)
    if path.is_file() and path.suffix.lower() in csv_dataset.SUFFIXES:
        return Found(csv_dataset.load_table, path)
    if path.is_file() and path.name in ("PETA.mat", "cuhk-03.mat"):
        path = path.parent
    if not path.is_dir():
        raise InputError(f"{path} is not a folder or a CSV; looked for {_LOOKED_FOR}")
    published = find_published(path)
    if published:
        return published
    tables, passed_over = csv_dataset.tables_in(path)
    if len(tables) > 1:
        raise InputError(f"{path} holds several tables; name one of {', '.join(map(str, tables))}")
    if tables:
        return Found(csv_dataset.load_table, tables[0], tuple(passed_over))
    if not identity_folders.recognise(path):
        raise InputError(". ".join([f"no dataset found in {path}; looked for {_LOOKED_FOR}", *passed_over[:1]]))
    return Found(identity_folders.load, path, tuple(passed_over))


def load_dataset(path: str | Path, attributes: bool = True) -> Dataset:
    """Lists the dataset that `path` is or holds. With `attributes=False`, attribute labels are not needed."""
    origin = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100  (keeps links)
    found = find_layout(origin)
    try:
        dataset = found.load(found.path, attributes)
    except InputError as error:
        if not found.passed_over:
            raise
        raise InputError(f"{error}. {found.passed_over[0]}") from error
    dataset = replace(dataset, origin=origin).noting(*found.passed_over)
    if dataset.attributes and not attributes:
        return dataset.without_attributes()
    return dataset
