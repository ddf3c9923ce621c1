"""Market-1501 (Zheng et al. 2015), with the attributes of Lin et al. 2019."""

import os
import re
from pathlib import Path

import numpy as np
import scipy.io

from reid_sparse.data.dataset import UNKNOWN, Attribute, Dataset, Sample
from reid_sparse.errors import InputError

LAYOUT = "Market-1501: the folders bounding_box_train, query and bounding_box_test"

_FOLDERS = ("bounding_box_train", "query", "bounding_box_test")
_NAME = re.compile(r"(-1|\d+)_c(\d+)s\d+_")
_SUFFIXES = (".jpg", ".jpeg", ".png")
_JUNK, _DISTRACTOR = "-1", "0000"
_LABEL_FILE = "market_attribute.mat"

# Fields whose numbers 1, 2, ... name a value.
_NUMBERED = {
    "gender": Attribute("gender", ("male", "female")),
    "age": Attribute("age", ("young", "teenager", "adult", "old")),
    "hair": Attribute("hair", ("short", "long")),
    "up": Attribute("sleeves", ("long", "short")),
    "down": Attribute("lower_length", ("long", "short")),
    "clothes": Attribute("lower_type", ("dress", "pants")),
    **{name: Attribute(name) for name in ("hat", "backpack", "bag", "handbag")},
}
# Prefixes of one field for each colour, which is 2 where it is worn.
_COLOURS = {
    "up": Attribute("upper", ("black", "white", "red", "purple", "yellow", "gray", "blue", "green")),
    "down": Attribute("lower", ("black", "white", "pink", "purple", "yellow", "gray", "blue", "green", "brown")),
}
ATTRIBUTES = (*_NUMBERED.values(), *_COLOURS.values())


def recognise(root: Path) -> bool:
    return all(os.path.isdir(root / folder) for folder in _FOLDERS)  # noqa: PTH112  (False where access is denied)


def load(root: Path, attributes: bool) -> Dataset:
    splits = [_list_images(root / folder) for folder in _FOLDERS]
    labels: dict[str, tuple[int, ...]] = {}
    unknown: tuple[int, ...] = ()
    if attributes:
        labels, unknown = read_labels(_find_label_file(root)), (UNKNOWN,) * len(ATTRIBUTES)
    train, query, gallery = (
        tuple(
            Sample(path, identity, camera, labels.get(identity, unknown))
            for path, identity, camera in images
            if identity != _JUNK and (identity != _DISTRACTOR or folder == "bounding_box_test")
        )
        for folder, images in zip(_FOLDERS, splits, strict=True)
    )
    return Dataset("Market-1501", train, query, gallery, ATTRIBUTES if attributes else ())


def _list_images(folder: Path) -> list[tuple[Path, str, int]]:
    images = []
    for name in sorted(path.name for path in folder.iterdir()):
        if name.startswith(".") or not name.lower().endswith(_SUFFIXES):
            continue
        match = _NAME.match(name.lower())
        if not match:
            raise InputError(f"{folder / name} is not named like a Market-1501 image (0002_c1s1_000451_03.jpg)")
        images.append((folder / name, match[1], int(match[2])))
    if not images:
        raise InputError(f"{folder} holds no images")
    return images


def _find_label_file(root: Path) -> Path:
    for folder in (root, root / "attribute", root / "Market-1501_Attribute", root.parent):
        if (folder / _LABEL_FILE).is_file():
            return folder / _LABEL_FILE
    raise InputError(
        f"{_LABEL_FILE} is not in {root}; get it from https://github.com/vana77/Market-1501_Attribute, "
        "or train without attribute labels (--no-attributes)"
    )


def read_labels(path: Path) -> dict[str, tuple[int, ...]]:
    """Each identity's labels, in the order of ATTRIBUTES. A 0, no colour or several colours is UNKNOWN."""
    labels: dict[str, tuple[int, ...]] = {}
    try:
        halves = scipy.io.loadmat(path, simplify_cells=True)["market_attribute"]
        for fields in (halves["train"], halves["test"]):  # their fields differ in order, so read by name
            columns = []
            for field, attribute in _NUMBERED.items():
                index = np.atleast_1d(fields[field]).astype(int) - 1
                columns.append(np.where((index >= 0) & (index < len(attribute.values)), index, UNKNOWN))
            for prefix, attribute in _COLOURS.items():
                worn = np.stack([np.atleast_1d(fields[prefix + colour]) == 2 for colour in attribute.values])
                columns.append(np.where(worn.sum(0) == 1, worn.argmax(0), UNKNOWN))
            rows = map(tuple, np.stack(columns, 1).tolist())
            labels.update(zip(map(str, np.atleast_1d(fields["image_index"])), rows, strict=True))
    except Exception as error:  # scipy raises many kinds for a damaged file
        raise InputError(f"{path} is not Market-1501's attribute file ({type(error).__name__}: {error})") from error
    return labels
