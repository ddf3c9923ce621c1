"""Crops with no identities, and what is known of where they come from."""

import logging
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from reid_sparse.data import csv_dataset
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

_TRACK_COLUMNS = ("track", "track_id", "trackid", "tracker_id", "tracking_id", "tracklet", "tracklet_id", "object_id")
_REQUIRED_COLUMNS = ("path",)


class UnlabelledCrop(NamedTuple):
    picture: Path | bytes  # an image file, or its bytes
    camera: CameraId | None = None
    track: Hashable | None = None  # it need only be unique on its camera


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


def _crops_in_table(path: Path) -> list[UnlabelledCrop]:
    table = CsvTable(path, _REQUIRED_COLUMNS)
    track_column = next((name for name in _TRACK_COLUMNS if name in table.columns), "")
    if unused := set(table.columns) - {"path", "camera", track_column, csv_dataset.find_split_column(table)}:
        log.info("These columns of %s are not used: %s.", path, abbreviate(sorted(unused), 8))
    crops: dict[Path, UnlabelledCrop] = {}
    for where, cells in _training_rows(table):
        image = table.image(where, cells)
        track = normalize_text(cells.get(track_column, "")).casefold()
        has_track = track not in MISSING_VALUES and track != "-1"
        crop = UnlabelledCrop(image, camera_from_text(cells.get("camera", "")), track if has_track else None)
        if crops.setdefault(image, crop) != crop:
            raise InputError(f"{where}: {image.name} is listed before, with another camera or track")
    return list(crops.values())


def _crops_in_folder(folder: Path) -> list[UnlabelledCrop]:
    if published := find_published_layout(folder):
        dataset = published.load(published.path, False)
        log.info("Only the training images of %s are used.", dataset.name)
        return [UnlabelledCrop(sample.path, sample.camera) for sample in dataset.train]
    tables, _ = csv_dataset.find_tables(folder, _REQUIRED_COLUMNS)
    if len(tables) > 1:
        raise InputError(f"{folder} holds several tables; name one of {', '.join(map(str, tables))}")
    if tables:
        log.info("The crops are those that %s lists.", tables[0])
        return _crops_in_table(tables[0])
    paths = images_under(folder)
    for note in left_out_of(folder, paths):
        log.warning(note)
    return [UnlabelledCrop(path) for path in paths]


def load_unlabelled(path: str | Path) -> Unlabelled:
    """Lists a folder's images at any depth; or those in a CSV with the column path, and perhaps camera and track.

    Of a published dataset, or a CSV with splits, it takes the training images alone.
    """
    path = Path(path).expanduser().absolute()
    if path.is_dir():
        crops = _crops_in_folder(path)
    elif path.is_file() and path.suffix.lower() in csv_dataset.TABLE_SUFFIXES:
        crops = _crops_in_table(path)
    else:
        raise InputError(f"{path} is not a folder or a CSV")
    if not crops:
        raise InputError(f"there are no images to learn from in {path}")
    return Unlabelled.of(path.stem, _with_named_cameras(crops))
