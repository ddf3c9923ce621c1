"""Data as releases up to 0.2.0 read and split it.

Their runs know their data by its fingerprint alone, so what these functions return must never change.
"""

import os
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from reid_sparse.data import csv_dataset
from reid_sparse.data.cameras import with_cameras
from reid_sparse.data.csv_table import CsvTable
from reid_sparse.data.dataset import JUNK, UNKNOWN, Attribute, Dataset, Sample, SplitDraw
from reid_sparse.data.layouts import Loader, box_folders, duke, find_layout, identity_folders, market1501
from reid_sparse.data.listing import folders_in, images_in, images_under
from reid_sparse.data.splits import (
    VALIDATION_SUFFIX,
    choose_queries,
    group_by_identity,
    matchable_people,
    split_off,
)
from reid_sparse.errors import InputError

Parts = Mapping[str, Sequence[Sample]]

_TEST_SHARE = 0.2
_SPLIT_ALIASES = {"training": "train", "probe": "query", "": "train"}
_YES_NO_LABELS = dict.fromkeys(("no", "n", "false", "0", "0.0"), 0) | dict.fromkeys(("yes", "y", "true", "1", "1.0"), 1)
_MISSING_VALUES = {"", "?", "na", "n/a", "nan", "unknown"}


class _OldCsvTable(CsvTable):
    guessed = ()  # a column such as cam_no was an attribute


def _camera_from_text(text: str) -> int | str | None:
    if text.isdecimal() and len(text) < 10:
        return int(text)
    return text or None


def with_drawn_test_set(dataset: Dataset, share: float) -> Dataset:
    """Returns the dataset with this share of its training people in place of its test set."""
    people = group_by_identity(dataset.train)
    candidates = matchable_people(people)
    if len(candidates) < 2:
        raise InputError("under 2 identities can be matched")
    count = max(2, round(share * len(candidates)))
    held_out = random.Random(0).sample(candidates, count)
    train, query, gallery = split_off(people, set(held_out))
    return replace(dataset, train=train, query=query, gallery=gallery, draw=SplitDraw(share, salt="", is_final=True))


def _assemble_dataset(name: str, parts: Parts) -> Dataset:
    train = tuple(parts.get("train", ()))
    gallery = (*parts.get("gallery", ()), *parts.get("test", ()))
    if parts.get("query"):
        return Dataset(name, train, tuple(parts["query"]), gallery)
    if gallery:
        return Dataset(name, train, *choose_queries(gallery))
    return Dataset(name, train, (), ())  # its split is still to be drawn


def _read_table(path: Path, attributes: bool) -> Dataset:
    table = _OldCsvTable(path, csv_dataset.REQUIRED_COLUMNS)
    rows = [(table.image(where, row), row) for where, row in table if row["identity"] != JUNK]
    table_attributes = []
    codes = {}
    names = [name for name in table.columns if name not in csv_dataset.RESERVED_COLUMNS] if attributes else []
    for name in names:
        values = {row[name].lower() for _, row in rows} - _MISSING_VALUES
        if values - {"-1"} == {"0", "1"} or (values and values <= _YES_NO_LABELS.keys()):
            table_attributes.append(Attribute(name))
            codes[name] = _YES_NO_LABELS
        elif len(values) > 1:
            table_attributes.append(Attribute(name, tuple(sorted(values))))
            codes[name] = {value: index for index, value in enumerate(sorted(values))}
    parts: dict[str, dict[Path, Sample]] = defaultdict(dict)
    for image, row in rows:
        split = row.get("split", "").lower()
        labels = tuple(code.get(row[name].lower(), UNKNOWN) for name, code in codes.items())
        camera = _camera_from_text(row.get("camera", ""))
        parts[_SPLIT_ALIASES.get(split, split)][image] = Sample(image, row["identity"], camera, labels)
    dataset = _assemble_dataset(path.stem, {split: list(samples.values()) for split, samples in parts.items()})
    return replace(dataset, attributes=tuple(table_attributes), synthetic=path.name == csv_dataset.DEMO_TABLE_NAME)


def _samples_in(root: Path) -> Iterator[Sample]:
    for person in folders_in(root):
        if person.name != JUNK:
            yield from (Sample(path, person.name) for path in images_in(person))
            for camera in folders_in(person):
                yield from (Sample(path, person.name, _camera_from_text(camera.name)) for path in images_under(camera))


def _read_folders(root: Path, attributes: bool) -> Dataset:
    named = {folder.name.lower(): folder for folder in folders_in(root)}
    splits: dict[str, Path] = {split: named[split] for split in ("train", "query", "gallery", "test") if split in named}
    parts = {split: list(_samples_in(folder)) for split, folder in (splits or {"train": root}).items()}
    return _assemble_dataset(root.name, parts)


def _read_boxes(root: Path, attributes: bool) -> Dataset:
    parts = {split: box_folders.list_boxes(root / name) for split, name in box_folders.FOLDERS.items()}
    listed = Dataset(root.name, parts["train"], parts["query"], parts["gallery"])
    for published_set in (market1501, duke):
        if published_set.IMAGE_NAME.search(listed.train[0].path.name.lower()):
            return published_set.as_published(listed, root, attributes=attributes)
    return listed


# For each of today's loaders that has changed since, the loader of those releases.
_EARLIER_LOADERS: dict[Loader, Loader] = {
    csv_dataset.load_table: _read_table,
    identity_folders.load: _read_folders,
    box_folders.load: _read_boxes,
}


def read(path: Path, attributes: bool, holdouts: Sequence[float]) -> Dataset:
    """Returns the dataset that those releases made of `path`. `holdouts` has the share of each validation split."""
    layout = find_layout(Path(os.path.abspath(path)))  # noqa: PTH100  (keeps links)
    load = _EARLIER_LOADERS.get(layout.load, layout.load)
    dataset = load(layout.path, attributes)
    if not attributes:
        dataset = dataset.without_attributes()
    if not dataset.gallery:
        dataset = with_drawn_test_set(dataset, _TEST_SHARE)
    for share in holdouts:
        dataset = with_drawn_test_set(dataset, share)
    return replace(dataset, name=dataset.name + VALIDATION_SUFFIX * len(holdouts))


def with_test_cameras(dataset: Dataset) -> Dataset:
    """Adds the cameras that the names of the test images hold, which those releases did not read."""
    test, notes = with_cameras(dataset.test, prefer_file_names=True)
    query_count = len(dataset.query)
    return replace(dataset, query=tuple(test[:query_count]), gallery=tuple(test[query_count:])).with_notes(*notes)
