"""The folders that Market-1501, DukeMTMC-reID and CUHK03-NP have in common, and that own data often copies."""

import re
from dataclasses import replace
from pathlib import Path

from reid_sparse.data import duke, market1501
from reid_sparse.data.dataset import JUNK, Dataset, Sample, Split
from reid_sparse.data.listing import images_in, left_out_of
from reid_sparse.data.own_data import assemble
from reid_sparse.errors import InputError

LAYOUT = "Market-1501, DukeMTMC-reID or CUHK03-NP (bounding_box_train, query and bounding_box_test)"
FOLDERS = {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"}

_NAME = re.compile(r"(-1|\d+)_c(\d+)", re.IGNORECASE)
_CUHK03_QUERIES = 1400


def recognise(root: Path) -> bool:
    return (root / FOLDERS["train"]).is_dir() or (root / FOLDERS["gallery"]).is_dir()


def list_boxes(folder: Path) -> Split:
    """Lists a folder of images that are named by identity and camera, without its junk."""
    samples = []
    for path in images_in(folder):
        if not (match := _NAME.match(path.name)):
            raise InputError(f"{path} is not named by identity and camera, like 0002_c1s1_000451_03.jpg")
        if match[1] != JUNK:
            samples.append(Sample(path, match[1], int(match[2])))
    if not samples:
        raise InputError(f"{folder} holds no images")
    return tuple(samples)


def _as_published(listed: Dataset, root: Path, attributes: bool) -> Dataset | None:
    """Names like a published set's prove nothing, since people copy them for their own data."""
    for known in (market1501, duke):
        is_named_alike = known.IMAGE_NAME.search(listed.query[0].path.name.lower())
        if is_named_alike and (known.has_its_size(listed) or known.LABELS.describes(listed, root)):
            return known.finish(listed, root, attributes)
    if root.name in ("detected", "labeled") and len(listed.query) == _CUHK03_QUERIES:
        return replace(listed, name=f"CUHK03 ({root.name})")
    return None


def load(root: Path, attributes: bool) -> Dataset:
    parts = {split: list_boxes(root / name) for split, name in FOLDERS.items() if (root / name).is_dir()}
    if "query" in parts and "gallery" not in parts:
        raise InputError(f"{root} lacks the folder {FOLDERS['gallery']}; expected {LAYOUT}")
    if "query" in parts:
        listed = Dataset(root.name, parts.get("train", ()), parts["query"], parts["gallery"], published=True)
        if dataset := _as_published(listed, root, attributes):
            return dataset
    used = [sample.path for samples in parts.values() for sample in samples]
    return assemble(root.name, parts).noting(*left_out_of(root, used))
