"""The three folders that Market-1501, DukeMTMC-reID and CUHK03-NP have in common. The file names tell them apart."""

import re
from dataclasses import replace
from pathlib import Path

from reid_sparse.data import duke, market1501
from reid_sparse.data.dataset import JUNK, Dataset, Sample, Split
from reid_sparse.data.listing import images_in
from reid_sparse.errors import InputError

LAYOUT = "Market-1501, DukeMTMC-reID or CUHK03-NP (bounding_box_train, query and bounding_box_test)"

_FOLDERS = ("bounding_box_train", "query", "bounding_box_test")
_NAME = re.compile(r"(-1|\d+)_c(\d+)", re.IGNORECASE)
_CUHK03_NAME = re.compile(r"\d{4}_c[12]_\d+\.png")


def recognise(root: Path) -> bool:
    return (root / _FOLDERS[0]).is_dir() or (root / _FOLDERS[2]).is_dir()


def _list(folder: Path) -> Split:
    if not folder.is_dir():
        raise InputError(f"{folder.parent} lacks the folder {folder.name}; expected {LAYOUT}")
    samples = []
    for path in images_in(folder):
        if not (match := _NAME.match(path.name)):
            raise InputError(f"{path} is not named by identity and camera, like 0002_c1s1_000451_03.jpg")
        if match[1] != JUNK:
            samples.append(Sample(path, match[1], int(match[2])))
    if not samples:
        raise InputError(f"{folder} holds no images")
    return tuple(samples)


def load(root: Path, attributes: bool) -> Dataset:
    train, query, gallery = (_list(root / folder) for folder in _FOLDERS)
    listed, name = Dataset(root.name, train, query, gallery), train[0].path.name.lower()
    for known in (market1501, duke):
        if known.IMAGE_NAME.search(name):
            return known.finish(listed, root, attributes)
    if root.name in ("detected", "labeled") and _CUHK03_NAME.fullmatch(name):
        return replace(listed, name=f"CUHK03 ({root.name})")
    return listed
