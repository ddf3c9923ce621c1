"""What would make a run impossible, or its scores misleading."""

import logging
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from reid_sparse.data.dataset import Dataset, Split, has_cameras
from reid_sparse.errors import InputError
from reid_sparse.tables import abbreviate

log = logging.getLogger(__name__)


@dataclass
class DataProblems:
    """What is wrong with a dataset. An error stops a run, and a warning is only shown."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def label_matrix(samples: Split) -> np.ndarray:
    """Returns the samples' attribute labels as int8 [samples, attributes]."""
    if not samples:
        return np.empty((0, 0), np.int8)
    return np.array([sample.labels for sample in samples], np.int8)


def _check_training(dataset: Dataset, problems: DataProblems) -> None:
    train_identities = set(dataset.train_identities)
    if len(train_identities) < 2:
        problems.errors.append(f"training needs at least 2 identities, but there are {len(train_identities)}")
        return
    leaked = sorted(train_identities & {sample.identity for sample in dataset.test})
    if leaked:
        problems.errors.append(f"{len(leaked)} identities are in both train and test: {abbreviate(leaked)}")
    if len(train_identities) == len(dataset.train):
        problems.warnings.append("Each training identity has one image. Is that column the people, or row numbers?")
    columns = zip(dataset.attributes, label_matrix(dataset.train).T, strict=True)
    constant = [attribute.name for attribute, column in columns if len(np.unique(column[column >= 0])) < 2]
    if constant and dataset.has_attribute_labels:
        problems.warnings.append(
            f"These attributes have fewer than two values in the training set: {abbreviate(constant)}."
        )


def _check_scoring(dataset: Dataset, problems: DataProblems) -> None:
    query_ids, gallery_ids, query_views, gallery_views = dataset.protocol()
    views_by_person = defaultdict(set)
    for identity, view in zip(gallery_ids, gallery_views, strict=True):
        views_by_person[identity].add(view)
    unmatchable = []
    for sample, identity, view in zip(dataset.query, query_ids, query_views, strict=True):
        other_views = views_by_person.get(identity, set()) - {view}
        if not other_views:
            unmatchable.append(sample.path.name)
    by_camera = has_cameras(dataset.test)
    if len(unmatchable) == len(dataset.query):
        elsewhere = "from another camera" if by_camera else "besides its own file and copies of it"
        problems.errors.append(f"no query has a gallery image of the same person {elsewhere}")
    elif len(views_by_person) < 2:
        problems.errors.append("the gallery holds one identity, so every score would be 100%")
    elif unmatchable:
        problems.warnings.append(
            f"{len(unmatchable)} queries have no possible match and are left out: {abbreviate(unmatchable)}."
        )
    without_camera_count = sum(1 for sample in dataset.test if sample.camera is None)
    if not by_camera:
        problems.warnings.append("The test set has no cameras to tell apart, so matches from one camera count too.")
    elif without_camera_count:
        problems.warnings.append(
            f"{without_camera_count} test image(s) have no camera, so they match those of any camera."
        )


def find_problems(dataset: Dataset, training: bool = True) -> DataProblems:
    """Returns what is wrong with the labels. Broken images show when they are read: see `ImageStore`."""
    problems = DataProblems(warnings=list(dataset.notes))
    if training:
        _check_training(dataset, problems)
    if dataset.test:
        _check_scoring(dataset, problems)
    elif training:
        problems.warnings.append("Every image is in the split train, so there is no score.")
    else:
        problems.errors.append("every image is in the split train, so there is nothing to score")
    return problems


def can_be_scored(dataset: Dataset) -> bool:
    """Returns whether the test set can give a meaningful score."""
    return not find_problems(dataset, training=False).errors


def check(dataset: Dataset, training: bool = True) -> None:
    """Raises the errors, or else logs the warnings."""
    problems = find_problems(dataset, training=training)
    if problems.errors:
        raise InputError(f"{dataset.name}: {'; '.join(problems.errors)}")
    for warning in problems.warnings:
        log.info(warning)
