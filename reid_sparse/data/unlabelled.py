"""Crops with no identities, and what is known of where they come from."""

import logging
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from reid_sparse.data import csv_dataset
from reid_sparse.data.attribute_columns import AttributeColumns
from reid_sparse.data.cameras import camera_from_text, camera_key, cameras_in_names
from reid_sparse.data.csv_table import CsvTable
from reid_sparse.data.dataset import CameraId
from reid_sparse.data.layouts import find_published_layout
from reid_sparse.data.listing import images_under, left_out_of
from reid_sparse.data.own_data import SPLIT_NAMES
from reid_sparse.data.spelling import MISSING_VALUES, normalize_text
from reid_sparse.errors import InputError
from reid_sparse.tables import abbreviate

log = logging.getLogger(__name__)

_REQUIRED_COLUMNS = ("path",)


class UnlabelledCrop(NamedTuple):
    picture: Path | bytes  # an image file, or its bytes
    camera: CameraId | None = None
    track: Hashable | None = None  # it need only be unique on its camera


class CropLabels(NamedTuple):
    """The attributes of some crops, as a model has labelled them."""

    attributes: dict[str, tuple[str, ...]]  # the values of each; every one has some known label
    labels: Tensor  # [crops, attributes]: the index of a value, or UNKNOWN
    labelled_by: str


def _label_encode(keys: Iterable[Hashable]) -> Tensor:
    numbers: dict[Hashable, int] = {}
    return torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys], dtype=torch.long)


@dataclass(frozen=True, eq=False)
class Unlabelled:
    """Crops with no identities. Those with no camera count as one camera, and one with no track as its own track."""

    name: str
    pictures: Sequence[Path | bytes]
    cameras: Tensor  # [crops], numbered from 0
    tracks: Tensor  # likewise
    model_labels: CropLabels | None = None

    @classmethod
    def of(cls, name: str, rows: Iterable[tuple[Path | bytes, CameraId | None, Hashable | None]]) -> "Unlabelled":
        """Takes each crop's picture, camera and track, as in `UnlabelledCrop`."""
        crops = [UnlabelledCrop(*crop) for crop in rows]
        cameras = [None if crop.camera is None else camera_key(crop.camera) for crop in crops]
        tracks = [row if crop.track is None else (cameras[row], crop.track) for row, crop in enumerate(crops)]
        return cls(name, [crop.picture for crop in crops], _label_encode(cameras), _label_encode(tracks))

    def __len__(self) -> int:
        return len(self.pictures)

    @property
    def files(self) -> list[Path]:
        return [picture for picture in self.pictures if isinstance(picture, Path)]

    def describe(self) -> dict[str, Any]:
        """Returns what a config and a model keep of the crops. Moving their folder leaves the fingerprint alone."""
        digest = sha256(self.cameras.numpy().tobytes() + self.tracks.numpy().tobytes())
        for picture in self.pictures:
            if isinstance(picture, Path):
                digest.update(repr((picture.name, picture.stat().st_size)).encode())
            else:
                digest.update(picture)
        if self.model_labels:
            digest.update(repr(self.model_labels.attributes).encode() + self.model_labels.labels.numpy().tobytes())
        return {
            "name": self.name,
            "training_images": len(self),
            "cameras": len(self.cameras.unique()),
            "tracks": len(self.tracks.unique()),
            "fingerprint": digest.hexdigest()[:16],
        }


def _with_named_cameras(crops: Sequence[UnlabelledCrop]) -> Sequence[UnlabelledCrop]:
    """Reads the cameras from the names of the files, unless some are given."""
    if any(crop.camera is not None for crop in crops):
        return crops
    cameras = cameras_in_names([crop.picture for crop in crops if isinstance(crop.picture, Path)])
    return [crop._replace(camera=camera) for crop, camera in zip(crops, cameras, strict=True)]


def _training_rows(table: CsvTable) -> Iterator[tuple[str, dict[str, str]]]:
    split_column = csv_dataset.find_split_column(table)
    held_out_count = 0
    for where, cells in table:
        split = cells.get(split_column, "").lower() or "train"
        if split not in SPLIT_NAMES:
            raise InputError(f"{where}: split must be train, val, query, gallery or test; got {cells[split_column]!r}")
        if SPLIT_NAMES[split] == "train":
            yield where, cells
        else:
            held_out_count += 1
    if held_out_count:
        log.info("%d row(s) of the splits val, query and gallery are left out.", held_out_count)


def _crop_labels(table: CsvTable, names: Sequence[str], rows: Iterable[dict[str, str]], labeller: str) -> CropLabels:
    columns = AttributeColumns(table.path, names)
    keys = [columns.add(row) for row in rows]
    parsed = columns.finish()
    for note in parsed.notes:
        log.info(note)
    if not parsed.attributes:
        raise InputError(f"{table.path} is model-labelled, but none of its attributes has a label")
    attributes = {attribute.name: attribute.values for attribute in parsed.attributes}
    return CropLabels(attributes, torch.tensor([parsed.labels[key] for key in keys]), labeller)


class CropList(NamedTuple):
    crops: Sequence[UnlabelledCrop]
    model_labels: CropLabels | None = None


def _crops_in_table(path: Path) -> CropList:
    """Reads a table. Its other columns are attributes only if it is model-labelled, since they may be anything."""
    table = CsvTable(path, _REQUIRED_COLUMNS)
    track_column = next((name for name in csv_dataset.TRACK_COLUMNS if name in table.columns), "")
    split_column = csv_dataset.find_split_column(table)
    labeller = csv_dataset.labeller_of(table)
    label_columns = csv_dataset.attribute_names(table, split_column) if labeller else []
    used = {"path", "camera", track_column, split_column, csv_dataset.LABELLER_COLUMN, *label_columns}
    if unused := set(table.columns) - used:
        log.info("These columns of %s are not used: %s.", path, abbreviate(sorted(unused), 8))
    crops: dict[Path, UnlabelledCrop] = {}
    label_cells: dict[Path, dict[str, str]] = {}
    for where, cells in _training_rows(table):
        image = table.image(where, cells)
        track = normalize_text(cells.get(track_column, "")).casefold()
        has_track = track not in MISSING_VALUES and track != "-1"
        crop = UnlabelledCrop(image, camera_from_text(cells.get("camera", "")), track if has_track else None)
        if crops.setdefault(image, crop) != crop:
            raise InputError(f"{where}: {image.name} is listed before, with another camera or track")
        if label_columns and label_cells.setdefault(image, cells) != cells:
            raise InputError(f"{where}: {image.name} is listed before, with other labels")
    model_labels = _crop_labels(table, label_columns, label_cells.values(), labeller) if label_cells else None
    return CropList(list(crops.values()), model_labels)


def _crops_in_folder(folder: Path) -> CropList:
    if published := find_published_layout(folder):
        dataset = published.load(published.path, False)
        log.info("Only the training images of %s are used.", dataset.name)
        return CropList([UnlabelledCrop(sample.path, sample.camera) for sample in dataset.train])
    tables, _ = csv_dataset.find_tables(folder, _REQUIRED_COLUMNS)
    if len(tables) > 1:
        raise InputError(f"{folder} holds several tables; name one of {', '.join(map(str, tables))}")
    if tables:
        log.info("The crops are those that %s lists.", tables[0])
        return _crops_in_table(tables[0])
    paths = images_under(folder)
    for note in left_out_of(folder, paths):
        log.warning(note)
    return CropList([UnlabelledCrop(path) for path in paths])


def list_crops(path: Path) -> CropList:
    """Returns what `load_unlabelled` reads at an absolute path, with the cameras and tracks under their own names."""
    if path.is_dir():
        crops, model_labels = _crops_in_folder(path)
    elif path.is_file() and path.suffix.lower() in csv_dataset.TABLE_SUFFIXES:
        crops, model_labels = _crops_in_table(path)
    else:
        raise InputError(f"{path} is not a folder or a CSV")
    if not crops:
        raise InputError(f"there are no images to learn from in {path}")
    return CropList(_with_named_cameras(crops), model_labels)


def load_unlabelled(path: str | Path) -> Unlabelled:
    """Lists a folder's images at any depth; or those in a CSV with the column path, and perhaps camera and track.

    Of a published dataset, or a CSV with splits, it takes the training images alone. A CSV from `pretrain label` also
    brings its attributes.
    """
    path = Path(path).expanduser().absolute()
    crops, model_labels = list_crops(path)
    return replace(Unlabelled.of(path.stem, crops), model_labels=model_labels)
