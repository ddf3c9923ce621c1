"""The folders that Market-1501, DukeMTMC-reID and CUHK03-NP have in common, and that own data often copies."""

import re
from dataclasses import replace
from pathlib import Path

from reid_sparse.data.dataset import JUNK, Dataset, Sample, Split
from reid_sparse.data.layouts import duke, market1501
from reid_sparse.data.listing import images_in, left_out_of
from reid_sparse.data.own_data import assemble_dataset
from reid_sparse.errors import InputError

LAYOUT = "Market-1501, DukeMTMC-reID or CUHK03-NP (bounding_box_train, query and bounding_box_test)"
FOLDERS = {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"}

_IMAGE_NAME = re.compile(r"(-1|\d+)_c(\d+)", re.IGNORECASE)
_CUHK03_QUERIES = 1400


def recognise(root: Path) -> bool:
    """Returns whether `root` has the folder of the training set or of the gallery."""
    return (root / FOLDERS["train"]).is_dir() or (root / FOLDERS["gallery"]).is_dir()


def list_boxes(folder: Path) -> Split:
    """Lists a folder of images that are named by identity and camera, without its junk."""
    samples = []
    for path in images_in(folder):
        match = _IMAGE_NAME.match(path.name)
        if not match:
            raise InputError(f"{path} is not named by identity and camera, like 0002_c1s1_000451_03.jpg")
        identity, camera = match.groups()
        if identity != JUNK:
            samples.append(Sample(path, identity, int(camera)))
    if not samples:
        raise InputError(f"{folder} holds no images")
    return tuple(samples)


def _identify_published_set(listed: Dataset, root: Path, attributes: bool) -> Dataset | None:
    """Returns the published set that `listed` is, if any. File names do not prove it, since people copy their form."""
    for published_set in (market1501, duke):
        is_named_alike = published_set.IMAGE_NAME.search(listed.query[0].path.name.lower())
        if not is_named_alike:
            continue
        if published_set.has_published_size(listed) or published_set.LABELS.describes(listed, root):
            return published_set.as_published(listed, root, attributes=attributes)
    if root.name in ("detected", "labeled") and len(listed.query) == _CUHK03_QUERIES:
        return replace(listed, name=f"CUHK03 ({root.name})")
    return None


def load(root: Path, attributes: bool) -> Dataset:
    """Lists the folders as one of the published sets, or else as the user's own data."""
    parts = {split: list_boxes(root / name) for split, name in FOLDERS.items() if (root / name).is_dir()}
    if "query" in parts and "gallery" not in parts:
        raise InputError(f"{root} lacks the folder {FOLDERS['gallery']}; expected {LAYOUT}")
    if "query" in parts:
        listed = Dataset(root.name, parts.get("train", ()), parts["query"], parts["gallery"], published=True)
        dataset = _identify_published_set(listed, root, attributes=attributes)
        if dataset:
            return dataset
    used = [sample.path for samples in parts.values() for sample in samples]
    return assemble_dataset(root.name, parts).with_notes(*left_out_of(root, used))
