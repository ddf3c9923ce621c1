"""Data as releases up to 0.2.0 read and split it.

Their checkpoints and models know their data by its fingerprint alone. So this is the only way to resume such a run, or
to find whom such a model was trained on. What these functions return must never change.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from reid_sparse.data import csv_dataset
from reid_sparse.data.cameras import with_cameras
from reid_sparse.data.dataset import JUNK, UNKNOWN, Attribute, Dataset, Origin, Sample, Split
from reid_sparse.data.layouts import Loader, box_folders, duke, find_layout, identity_folders, market1501
from reid_sparse.data.listing import folders_in, images_in, images_under
from reid_sparse.data.spelling import essence
from reid_sparse.data.splits import (
    VALIDATION_SHARE,
    VALIDATION_SUFFIX,
    by_identity,
    choose_queries,
    matchable_people,
    split_off,
)
from reid_sparse.data.table import Table
from reid_sparse.errors import InputError

Parts = Mapping[str, Sequence[Sample]]

_TEST_SHARE = 0.2
_SPLITS = {"training": "train", "probe": "query", "": "train"}
_ANSWERS = dict.fromkeys(("no", "n", "false", "0", "0.0"), 0) | dict.fromkeys(("yes", "y", "true", "1", "1.0"), 1)
_BLANKS = {"", "?", "na", "n/a", "nan", "unknown"}
# Data grows at the end of one of these orders, as a rule.
_GROWTH_ORDERS: tuple[Callable[[Sample], Any], ...] = (
    lambda sample: sample.path.stat().st_mtime_ns,
    lambda sample: sample.path.stat().st_ctime_ns,
    lambda sample: (len(sample.identity), sample.identity),
)


def _camera(text: str) -> int | str | None:
    if text.isdecimal() and len(text) < 10:
        return int(text)
    return text or None


def _drawn(samples: Sequence[Sample], share: float) -> tuple[Split, Split, Split]:
    people = by_identity(samples)
    candidates = matchable_people(people)
    if len(candidates) < 2:
        raise InputError("under 2 identities can be matched")
    count = max(2, round(share * len(candidates)))
    held_out = random.Random(0).sample(candidates, count)
    return split_off(people, set(held_out))


def _assembled(name: str, parts: Parts) -> Dataset:
    train = tuple(parts.get("train", ()))
    gallery = (*parts.get("gallery", ()), *parts.get("test", ()))
    if parts.get("query"):
        return Dataset(name, train, tuple(parts["query"]), gallery)
    if gallery:
        return Dataset(name, train, *choose_queries(gallery))
    return Dataset(name, train, (), ())  # its split is still to be drawn


def _read_table(path: Path, attributes: bool) -> Dataset:
    table = Table(path, csv_dataset.REQUIRED, guess=False)
    rows = [(table.image(where, row), row) for where, row in table if row["identity"] != JUNK]
    found = []
    codes = {}
    names = [name for name in table.columns if name not in csv_dataset.RESERVED] if attributes else []
    for name in names:
        seen = {row[name].lower() for _, row in rows} - _BLANKS
        if seen - {"-1"} == {"0", "1"} or (seen and seen <= _ANSWERS.keys()):
            found.append(Attribute(name))
            codes[name] = _ANSWERS
        elif len(seen) > 1:
            found.append(Attribute(name, tuple(sorted(seen))))
            codes[name] = {value: index for index, value in enumerate(sorted(seen))}
    parts: dict[str, dict[Path, Sample]] = defaultdict(dict)
    for image, row in rows:
        split = row.get("split", "").lower()
        labels = tuple(code.get(row[name].lower(), UNKNOWN) for name, code in codes.items())
        camera = _camera(row.get("camera", ""))
        parts[_SPLITS.get(split, split)][image] = Sample(image, row["identity"], camera, labels)
    dataset = _assembled(path.stem, {split: list(samples.values()) for split, samples in parts.items()})
    return replace(dataset, attributes=tuple(found), synthetic=path.name == csv_dataset.DEMO_TABLE)


def _people_in(root: Path) -> Iterator[Sample]:
    for person in folders_in(root):
        if person.name != JUNK:
            yield from (Sample(path, person.name) for path in images_in(person))
            for camera in folders_in(person):
                yield from (Sample(path, person.name, _camera(camera.name)) for path in images_under(camera))


def _read_folders(root: Path, attributes: bool) -> Dataset:
    named = {folder.name.lower(): folder for folder in folders_in(root)}
    splits: dict[str, Path] = {split: named[split] for split in ("train", "query", "gallery", "test") if split in named}
    parts = {split: list(_people_in(folder)) for split, folder in (splits or {"train": root}).items()}
    return _assembled(root.name, parts)


def _read_boxes(root: Path, attributes: bool) -> Dataset:
    parts = {split: box_folders.list_boxes(root / name) for split, name in box_folders.FOLDERS.items()}
    listed = Dataset(root.name, parts["train"], parts["query"], parts["gallery"])
    for known in (market1501, duke):
        if known.IMAGE_NAME.search(listed.train[0].path.name.lower()):
            return known.finish(listed, root, attributes=attributes)
    return listed


# For each of today's loaders that has changed since, the loader of those releases.
_EARLIER_LOADERS: dict[Loader, Loader] = {
    csv_dataset.load_table: _read_table,
    identity_folders.load: _read_folders,
    box_folders.load: _read_boxes,
}


def _listed(origin: Origin) -> Dataset:
    found = find_layout(origin.path)
    load = _EARLIER_LOADERS.get(found.load, found.load)
    dataset = load(found.path, origin.attributes)
    return dataset if origin.attributes else dataset.without_attributes()


def _with_splits(listed: Dataset, holdouts: Sequence[float]) -> Dataset:
    train, query, gallery = listed.splits if listed.gallery else _drawn(listed.train, _TEST_SHARE)
    for share in holdouts:
        train, query, gallery = _drawn(train, share)
    name = listed.name + VALIDATION_SUFFIX * len(holdouts)
    return replace(listed, name=name, train=train, query=query, gallery=gallery)


def read_as_before(origin: Origin) -> Dataset:
    """Returns the dataset that those releases made of `origin`."""
    return _with_splits(_listed(origin), origin.holdouts)


def with_test_cameras(dataset: Dataset) -> Dataset:
    """Returns it with the cameras that the names of its test images hold, which those releases did not read."""
    test, notes = with_cameras(dataset.test, names_win=True)
    border = len(dataset.query)
    return replace(dataset, query=tuple(test[:border]), gallery=tuple(test[border:])).noting(*notes)


def _before_growing(listed: Dataset, count: int) -> Iterator[Dataset]:
    """Yields the data as it is, and then what it may have been when it had `count` images."""
    yield listed
    if not listed.gallery and count < len(listed.train):
        for order in _GROWTH_ORDERS:
            yield replace(listed, train=tuple(sorted(listed.train, key=order)[:count]))


def is_named_alike(dataset: Dataset, described: Mapping[str, Any]) -> bool:
    """Whether `dataset` has the name in a model's header, but for validation splits."""
    name = dataset.name.replace(VALIDATION_SUFFIX, "")
    described_name = described["name"].replace(VALIDATION_SUFFIX, "")
    return essence(name) == essence(described_name)


def training_images(origin: Origin, described: Mapping[str, Any]) -> Collection[Path] | None:
    """Returns the images that a model of those releases was trained on, or None if they are not found at `origin`.

    `described` is the `data` in the model's header.
    """
    sizes = [described[key] for key in ("training_images", "queries", "gallery_images")]
    holdout_count = described["name"].count(VALIDATION_SUFFIX)
    default_shares = (VALIDATION_SHARE,) * holdout_count  # for those that `origin` does not state
    holdouts = (*origin.holdouts, *default_shares)[:holdout_count]
    with suppress(InputError, OSError):
        listed = _listed(replace(origin, attributes=bool(described["attributes"])))
        for candidate in _before_growing(listed, sum(sizes)):
            dataset = _with_splits(candidate, holdouts)
            has_same_sizes = list(map(len, dataset.splits)) == sizes
            is_same_given_split = bool(listed.gallery) and is_named_alike(dataset, described)  # whatever its labels
            if has_same_sizes and (is_same_given_split or dataset.fingerprint() == described["fingerprint"]):
                return {sample.path for sample in dataset.train}
    return None
