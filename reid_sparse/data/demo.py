"""A generated dataset, for a first run with no download."""

import csv
import io
from pathlib import Path

import numpy as np

from reid_sparse.data.csv_dataset import DEMO_TABLE, RESERVED
from reid_sparse.data.dataset import Dataset, Sample
from reid_sparse.data.pedestrians import ATTRIBUTES, Camera, Person, photograph
from reid_sparse.files import write_atomically

_CAMERAS = 6
_CAMERAS_PER_PERSON = 4
_SHOTS = 3  # of a person on one camera


def _write_if_new(path: Path, content: bytes) -> None:
    """A file that is right already keeps its time of change, so a run that is resumed leaves its data alone."""
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content, durable=False)


def _write_table(folder: Path, splits: dict[str, list[Sample]]) -> None:
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow([*RESERVED, *(attribute.name for attribute in ATTRIBUTES)])
    for split, samples in splits.items():
        for sample in samples:
            values = [attribute.values[label] for attribute, label in zip(ATTRIBUTES, sample.labels, strict=True)]
            table.writerow([sample.path.relative_to(folder), sample.identity, sample.camera, split, *values])
    _write_if_new(folder / DEMO_TABLE, text.getvalue().encode())


def _split_of(is_trained: bool, shot: int) -> str:
    if is_trained:
        return "train"
    return "query" if shot == 0 else "gallery"


def generate_demo(folder: Path, train_identities: int = 300, test_identities: int = 150) -> Dataset:
    """Writes the same images at every call, and a CSV that lists them. Test identities are not in the training set."""
    rng = np.random.default_rng(0)
    cameras = [Camera.random(rng) for _ in range(_CAMERAS)]
    splits: dict[str, list[Sample]] = {"train": [], "query": [], "gallery": []}
    for split in splits:
        (folder / split).mkdir(parents=True, exist_ok=True)
    for number in range(1, train_identities + test_identities + 1):
        person = Person.random(rng)
        identity = f"{number:04d}"
        seen_by = rng.choice(_CAMERAS, _CAMERAS_PER_PERSON, replace=False)
        for camera in sorted(seen_by.tolist()):
            for shot in range(_SHOTS):
                split = _split_of(is_trained=number <= train_identities, shot=shot)
                path = folder / split / f"{identity}_c{camera + 1}_{shot}.jpg"
                jpeg = io.BytesIO()
                photograph(person, cameras[camera], rng).save(jpeg, "jpeg", quality=85)
                _write_if_new(path, jpeg.getvalue())
                splits[split].append(Sample(path, identity, camera + 1, person.labels))
    _write_table(folder, splits)
    train, query, gallery = map(tuple, splits.values())
    return Dataset("generated pedestrians", train, query, gallery, ATTRIBUTES, synthetic=True, origin=folder)
