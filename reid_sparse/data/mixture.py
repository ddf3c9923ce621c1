"""Several datasets as one, and a dataset with all of its people in training."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from reid_sparse.data.dataset import UNKNOWN, Attribute, Dataset, Sample, Split, joined_labellers
from reid_sparse.errors import InputError

_MAX_JOINED_VALUES = np.iinfo(np.int8).max  # of an attribute, since labels are kept in a byte


def _name_key(text: str) -> str:
    return text.strip().casefold()


def _joined_attributes(datasets: Sequence[Dataset]) -> tuple[Attribute, ...]:
    """Joins the attributes of one name into one with all their values. The first spelling of each is kept."""
    names: dict[str, str] = {}
    values: dict[str, dict[str, str]] = {}
    for attribute in chain.from_iterable(dataset.attributes for dataset in datasets):
        name = names.setdefault(_name_key(attribute.name), attribute.name)
        for value in attribute.values:
            values.setdefault(name, {}).setdefault(_name_key(value), value)
    for name, joined in values.items():
        if len(joined) > _MAX_JOINED_VALUES:
            raise InputError(
                f"the attribute {name} has {len(joined)} values in all sets; the most is {_MAX_JOINED_VALUES}"
            )
    return tuple(Attribute(name, tuple(joined.values())) for name, joined in values.items())


def _with_attributes(dataset: Dataset, attributes: tuple[Attribute, ...]) -> Dataset:
    """Relabels the dataset. An attribute that it lacks is unknown."""
    columns = {_name_key(attribute.name): column for column, attribute in enumerate(attributes)}
    label_maps = []  # for each of its attributes: the new column, and the new number of each value
    for attribute in dataset.attributes:
        column = columns[_name_key(attribute.name)]
        value_keys = [_name_key(value) for value in attributes[column].values]
        label_maps.append((column, [value_keys.index(_name_key(value)) for value in attribute.values]))

    def new_labels(sample: Sample) -> tuple[int, ...]:
        labels = [UNKNOWN] * len(attributes)
        for label, (column, numbers) in zip(sample.labels, label_maps, strict=True):
            labels[column] = UNKNOWN if label == UNKNOWN else numbers[label]
        return tuple(labels)

    return dataset.relabelled(attributes, new_labels)


def with_training_labels(dataset: Dataset, labelled: Dataset) -> Dataset:
    """Returns the dataset with the attributes of `labelled`, and with its labels on the training images, by path.

    The test images keep their own labels of those attributes, so that they can score the others.
    """
    joined = _joined_attributes([labelled, dataset])
    kept = len(labelled.attributes)  # they come first
    labels = {sample.path.resolve(): sample.labels for sample in _with_attributes(labelled, joined).train}
    unknown = (UNKNOWN,) * len(joined)
    relabelled = _with_attributes(dataset, joined)
    train = tuple(replace(sample, labels=labels.get(sample.path.resolve(), unknown)) for sample in relabelled.train)
    relabelled = replace(relabelled, train=train, labelled_by=labelled.labelled_by)
    return relabelled.relabelled(joined[:kept], lambda sample: sample.labels[:kept])


def _with_set_prefix(split: Split, set_number: int) -> Split:
    def prefixed(sample: Sample) -> Sample:
        camera = None if sample.camera is None else f"{set_number}/{sample.camera}"
        return replace(sample, identity=f"{set_number}/{sample.identity}", camera=camera)

    return tuple(map(prefixed, split))


def _refuse_shared_files(datasets: Sequence[Dataset]) -> None:
    owners: dict[object, int] = {}
    for number, dataset in enumerate(datasets):
        for path in dataset.paths:
            if (owner := owners.setdefault(path.resolve(), number)) != number:
                raise InputError(
                    f"{path} is in both {datasets[owner].name} and {dataset.name}, so one person would count as two"
                )


def _shortest_ending(path: Path, rivals: Sequence[Path]) -> Path:
    """Returns as many of the path's last parts as tell it from the rivals."""
    for length in range(1, len(path.parts)):
        ending = path.parts[-length:]
        if all(rival.parts[-length:] != ending for rival in rivals):
            return Path(*ending)
    return path


def named_apart(datasets: Sequence[Dataset], paths: Sequence[Path] = ()) -> list[Dataset]:
    """Tells datasets of one name apart: by the ends of their `paths`, as in "crops (a/crops.csv)", or by numbers."""
    counts = Counter(dataset.name for dataset in datasets)
    renamed = []
    for number, dataset in enumerate(datasets):
        mark: object = number + 1
        if paths:
            mark = _shortest_ending(paths[number], [path for path in paths if path != paths[number]])
        renamed.append(replace(dataset, name=f"{dataset.name} ({mark})") if counts[dataset.name] > 1 else dataset)
    return renamed


def mix(datasets: Sequence[Dataset]) -> Dataset:
    """Returns a dataset with the training images of all, and the test set and validation split of the first.

    People and cameras of different sets stay apart, whatever their names. Attributes are joined by name.
    """
    if len(datasets) == 1:
        return datasets[0]
    _refuse_shared_files(datasets)
    datasets = named_apart(datasets)
    attributes = _joined_attributes(datasets)
    relabelled = [_with_attributes(dataset, attributes) for dataset in datasets]
    first = relabelled[0]
    trains = (_with_set_prefix(dataset.train, number) for number, dataset in enumerate(relabelled, 1))
    return Dataset(
        name=" + ".join(dataset.name for dataset in datasets),
        train=tuple(chain.from_iterable(trains)),
        query=_with_set_prefix(first.query, 1),
        gallery=_with_set_prefix(first.gallery, 1),
        attributes=attributes,
        synthetic=first.synthetic,
        notes=tuple(f"{dataset.name}: {note}" for dataset in datasets for note in dataset.notes),
        validation=_with_set_prefix(first.validation, 1),
        published=first.published,
        draw=replace(first.draw, is_final=True) if first.draw else None,
        labelled_by=joined_labellers(*(dataset.labelled_by for dataset in datasets)),
    )


def all_for_training(dataset: Dataset) -> Dataset:
    """Returns the dataset with its test and validation people in the training set, and nobody to score.

    A published gallery may hold false detections under one name. So its people who are no query are left out.
    """
    queried = {sample.identity for sample in dataset.query}
    test = [sample for sample in dataset.test if sample.identity in queried or not dataset.published]
    by_path = {sample.path: sample for sample in (*dataset.train, *dataset.validation, *test)}
    return replace(dataset, train=tuple(by_path.values()), query=(), gallery=(), validation=(), draw=None)
