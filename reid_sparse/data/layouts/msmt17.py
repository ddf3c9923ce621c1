"""MSMT17 (Wei et al. 2018), V1 and V2."""

import re
from pathlib import Path

from reid_sparse.data.csv_table import read_text
from reid_sparse.data.dataset import Dataset, Sample, Split
from reid_sparse.errors import InputError

LAYOUT = "MSMT17 (list_train.txt, list_query.txt and list_gallery.txt)"

_FOLDERS_BY_VERSION = {"V1": ("train", "test"), "V2": ("mask_train_v2", "mask_test_v2")}
_LIST_LINE = re.compile(r"(\S+/\d+_\d+_(\d+)_\S+)\s+(\d+)")  # 0000/0000_045_12_0303morning_0006_2.jpg 0


def recognise(root: Path) -> bool:
    """Returns whether `root` has MSMT17's lists. Own data may have lists of these names, so the first line decides."""
    for listing in (root / "list_train.txt", root / "list_query.txt"):
        if listing.is_file():
            with listing.open(encoding="utf-8-sig", errors="replace") as lines:
                return bool(_LIST_LINE.fullmatch(lines.readline(1000).strip()))
    return False


def _read_list(listing: Path, folder: Path, side: str) -> Split:
    """Reads the samples of one list. Both sides number their people from 0, so `side` goes into the identity."""
    samples = []
    for number, line in enumerate(map(str.strip, read_text(listing).splitlines()), 1):
        match = _LIST_LINE.fullmatch(line)
        if match:
            file, camera, person = match.groups()
            samples.append(Sample(folder / file, f"{side}-{int(person):04d}", int(camera)))
        elif line:
            raise InputError(f"{listing}, line {number}: expected an MSMT17 image and its identity; got {line[:80]!r}")
    return tuple(samples)


def load(root: Path, attributes: bool) -> Dataset:
    """Lists either version of the set. list_val.txt is left out, as in the published counts."""
    for version, (train_folder, test_folder) in _FOLDERS_BY_VERSION.items():
        if (root / train_folder).is_dir() and (root / test_folder).is_dir():
            query = _read_list(root / "list_query.txt", root / test_folder, side="test")
            gallery = _read_list(root / "list_gallery.txt", root / test_folder, side="test")
            train = _read_list(root / "list_train.txt", root / train_folder, side="train")
            return Dataset(f"MSMT17 {version}", train, query, gallery, published=True)
    raise InputError(f"{root} has MSMT17's lists, but neither train and test nor mask_train_v2 and mask_test_v2")
