"""The crops that are labelled, and which of them show one person."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from reid_sparse.data import Dataset, load_dataset
from reid_sparse.data.cameras import is_camera_name
from reid_sparse.data.csv_table import NoHeaderError
from reid_sparse.data.dataset import CameraId
from reid_sparse.data.images import even_sample, is_whole_frame
from reid_sparse.data.layouts import find_layout, identity_folders
from reid_sparse.data.listing import folders_in, images_in
from reid_sparse.data.unlabelled import Unlabelled, UnlabelledCrop, list_crops
from reid_sparse.errors import InputError
from reid_sparse.search import crops_in, is_index

log = logging.getLogger(__name__)

_MIN_FOLDERS_OF_PEOPLE = 10  # fewer may be cameras, days or videos


class LabelRow(NamedTuple):
    """A row of the table of labels."""

    picture: Path | bytes  # an image file, or a JPEG that an index holds
    camera: CameraId | None
    group: int | None  # the same for the crops of one person or track; None for a test image, which gets no labels
    identity: str = ""
    split: str = ""


@dataclass(frozen=True)
class LabelSource:
    rows: list[LabelRow]
    grouped_by: str  # "identity", "track", or empty where each crop stands alone

    @property
    def has_stills(self) -> bool:
        """Whether any picture is no file, but is held by an index."""
        return any(isinstance(row.picture, bytes) for row in self.rows)

    def groups(self) -> list[list[Path | bytes]]:
        """Returns the pictures of each group, in the order of their numbers."""
        pictures = defaultdict(list)
        for row in self.rows:
            if row.group is not None:
                pictures[row.group].append(row.picture)
        return [pictures[number] for number in range(len(pictures))]


def _of_dataset(dataset: Dataset) -> LabelSource:
    """Labels the training people. The others stay in the table, so that training can score them."""
    for note in dataset.notes:
        log.info(note)
    if not dataset.train:
        raise InputError(f"{dataset.name} has no training images to label")
    numbers = {identity: number for number, identity in enumerate(dataset.train_identities)}
    splits = {"train": dataset.train, "val": dataset.validation, "query": dataset.query, "gallery": dataset.gallery}
    rows = []
    for split, samples in splits.items():
        for sample in samples:
            group = numbers[sample.identity] if split == "train" else None
            rows.append(LabelRow(sample.path, sample.camera, group, sample.identity, split))
    return LabelSource(rows, "identity")


def _of_crops(crops: Sequence[UnlabelledCrop]) -> LabelSource:
    tracks = Unlabelled.of("", crops).tracks.tolist()
    rows = [LabelRow(crop.picture, crop.camera, track) for crop, track in zip(crops, tracks, strict=True)]
    return LabelSource(rows, "track" if len(set(tracks)) < len(rows) else "")


def _dataset_at(path: Path) -> Dataset | None:
    """Returns None for a folder or a table that names no people."""
    try:
        layout = find_layout(path)
    except InputError:
        if path.is_dir() and not identity_folders.recognise(path):
            return None
        raise
    is_folders = layout.load is identity_folders.load
    if is_folders and all(is_camera_name(folder.name) and images_in(folder) for folder in folders_in(path)):
        return None
    try:
        dataset = load_dataset(path, attributes=False)
    except NoHeaderError:
        return None
    except InputError as error:
        if is_folders:
            raise InputError(f"{error}. If the folders are not people, add --no-identities") from error
        raise
    people = {sample.identity for split in dataset.splits for sample in split}
    if is_folders and len(people) < _MIN_FOLDERS_OF_PEOPLE:
        raise InputError(
            f"cannot tell whether the {len(people)} folders in {path} are people. If they are not, add "
            "--no-identities; if they are, list the images in a CSV with the columns path and identity"
        )
    return dataset


def _refuse_frames(path: Path, source: LabelSource) -> None:
    if all(isinstance(row.picture, Path) and is_whole_frame(row.picture) for row in even_sample(source.rows)):
        raise InputError(
            f"{path} holds whole video frames, not crops of people; "
            "index them with `reid-sparse search index`, and label that index"
        )


def open_source(path: Path, has_identities: bool = True) -> LabelSource:
    """Lists an index; a dataset, as `train` reads it; or else crops, as `adapt` reads them."""
    if is_index(path):
        source = _of_crops([UnlabelledCrop(*crop) for crop in crops_in(path)])
    elif has_identities and (dataset := _dataset_at(path)):
        source = _of_dataset(dataset)
    else:
        source = _of_crops(list_crops(path).crops)
    if not source.rows:
        raise InputError(f"there are no images to label in {path}")
    _refuse_frames(path, source)
    return source
