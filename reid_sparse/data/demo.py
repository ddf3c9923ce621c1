"""A generated dataset, for a first run with no download."""

import csv
import io
from pathlib import Path

import numpy as np

from reid_sparse.data.csv_dataset import DEMO_TABLE_NAME, RESERVED_COLUMNS
from reid_sparse.data.dataset import Dataset, Sample
from reid_sparse.data.pedestrians import ATTRIBUTES, Camera, Person, photograph
from reid_sparse.files import write_atomically

_CAMERA_COUNT = 6
_CAMERAS_PER_PERSON = 4
_IMAGES_PER_CAMERA = 3  # of a person on one camera


def _write_if_changed(path: Path, content: bytes) -> None:
    """Writes the file unless it has this content already, so that a run that is resumed leaves its data alone."""
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content, durable=False)


def _write_table(folder: Path, splits: dict[str, list[Sample]]) -> None:
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow([*RESERVED_COLUMNS, *(attribute.name for attribute in ATTRIBUTES)])
    for split, samples in splits.items():
        for sample in samples:
            values = [attribute.values[label] for attribute, label in zip(ATTRIBUTES, sample.labels, strict=True)]
            table.writerow([sample.path.relative_to(folder), sample.identity, sample.camera, split, *values])
    _write_if_changed(folder / DEMO_TABLE_NAME, text.getvalue().encode())


def _split_name(is_trained: bool, shot: int) -> str:
    if is_trained:
        return "train"
    return "query" if shot == 0 else "gallery"


def generate_demo(folder: Path, train_identities: int = 300, test_identities: int = 150) -> Dataset:
    """Writes the same images at every call, and a CSV that lists them. Test identities are not in the training set."""
    rng = np.random.default_rng(0)
    cameras = [Camera.random(rng) for _ in range(_CAMERA_COUNT)]
    splits: dict[str, list[Sample]] = {"train": [], "query": [], "gallery": []}
    for split in splits:
        (folder / split).mkdir(parents=True, exist_ok=True)
    for number in range(1, train_identities + test_identities + 1):
        person = Person.random(rng)
        identity = f"{number:04d}"
        camera_numbers = rng.choice(_CAMERA_COUNT, _CAMERAS_PER_PERSON, replace=False)
        for camera in sorted(camera_numbers.tolist()):
            for shot in range(_IMAGES_PER_CAMERA):
                split = _split_name(is_trained=number <= train_identities, shot=shot)
                path = folder / split / f"{identity}_c{camera + 1}_{shot}.jpg"
                jpeg = io.BytesIO()
                photograph(person, cameras[camera], rng).save(jpeg, "jpeg", quality=85)
                _write_if_changed(path, jpeg.getvalue())
                splits[split].append(Sample(path, identity, camera + 1, person.labels))
    _write_table(folder, splits)
    train, query, gallery = map(tuple, splits.values())
    return Dataset("generated pedestrians", train, query, gallery, ATTRIBUTES, synthetic=True, origin=folder)
