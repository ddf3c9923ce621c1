"""Recognises a dataset by its layout. A published layout is a module with LAYOUT, `recognise` and `load`."""

import os
from dataclasses import replace
from pathlib import Path

from reid_sparse.data import box_folders, csv_dataset, cuhk03, identity_folders, msmt17, peta
from reid_sparse.data.dataset import Dataset
from reid_sparse.data.listing import folders_in
from reid_sparse.errors import InputError

_PUBLISHED = (box_folders, msmt17, peta, cuhk03)
_LOOKED_FOR = "; ".join(layout.LAYOUT for layout in (*_PUBLISHED, csv_dataset, identity_folders))
_WRAPPERS = 2  # folders that an archive may put around a dataset
_MOST_FOLDERS = 64  # a level with more is not searched for a published set


def _published(path: Path, attributes: bool) -> Dataset | None:
    level = [path]
    for _ in range(_WRAPPERS + 1):
        found = {root: layout for root in level for layout in _PUBLISHED if layout.recognise(root)}
        if sorted(root.name for root in found) == ["detected", "labeled"]:  # CUHK03-NP
            found = {root: layout for root, layout in found.items() if root.name == "detected"}
        if len(found) > 1:
            raise InputError(f"{path} holds several datasets; name one of {', '.join(map(str, found))}")
        for root, layout in found.items():
            return layout.load(root, attributes)
        level = [inner for root in level for inner in folders_in(root) if os.access(inner, os.R_OK | os.X_OK)]
        if len(level) > _MOST_FOLDERS:
            break
    return None


def _load(path: Path, attributes: bool) -> Dataset:
    if path.is_file() and cuhk03.PROTOCOL.fullmatch(path.name):
        return cuhk03.load_protocol(path)
    if path.is_file() and path.suffix.lower() in csv_dataset.SUFFIXES:
        return csv_dataset.load_table(path, attributes)
    if path.is_file() and path.name in ("PETA.mat", "cuhk-03.mat"):
        path = path.parent
    if not path.is_dir():
        raise InputError(f"{path} is not a folder or a CSV; looked for {_LOOKED_FOR}")
    if dataset := _published(path, attributes):
        return dataset
    tables, unused = csv_dataset.tables_in(path)
    if len(tables) > 1:
        raise InputError(f"{path} holds several tables; name one of {', '.join(map(str, tables))}")
    if tables:
        return csv_dataset.load_table(tables[0], attributes)
    try:
        if not identity_folders.recognise(path):
            raise InputError(f"no dataset found in {path}; looked for {_LOOKED_FOR}")
        dataset = identity_folders.load(path, attributes)
    except InputError as error:
        raise InputError(". ".join([str(error), *unused[:1]])) from error
    return replace(dataset, notes=(*dataset.notes, *unused))


def load_dataset(path: str | Path, attributes: bool = True) -> Dataset:
    """Lists the dataset that `path` is or holds. With `attributes=False`, attribute labels are not needed."""
    dataset = _load(Path(os.path.abspath(Path(path).expanduser())), attributes)  # noqa: PTH100  (keeps links)
    return dataset if attributes or not dataset.attributes else dataset.without_attributes()
