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
class Findings:
    """An error stops a run. A warning is only shown."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def label_matrix(samples: Split) -> np.ndarray:
    """Returns the samples' attribute labels as int8 [samples, attributes]."""
    if not samples:
        return np.empty((0, 0), np.int8)
    return np.array([sample.labels for sample in samples], np.int8)


def _check_training(dataset: Dataset, findings: Findings) -> None:
    trained = set(dataset.train_identities)
    if len(trained) < 2:
        findings.errors.append(f"training needs at least 2 identities, but there are {len(trained)}")
        return
    leaked = sorted(trained & {sample.identity for sample in dataset.test})
    if leaked:
        findings.errors.append(f"{len(leaked)} identities are in both train and test: {abbreviate(leaked)}")
    if len(trained) == len(dataset.train):
        findings.warnings.append("Each training identity has one image. Is that column the people, or row numbers?")
    columns = zip(dataset.attributes, label_matrix(dataset.train).T, strict=True)
    constant = [attribute.name for attribute, column in columns if len(np.unique(column[column >= 0])) < 2]
    if constant and dataset.has_attribute_labels:
        findings.warnings.append(
            f"These attributes have fewer than two values in the training set: {abbreviate(constant)}."
        )


def _check_scoring(dataset: Dataset, findings: Findings) -> None:
    query_ids, gallery_ids, query_views, gallery_views = dataset.protocol()
    views = defaultdict(set)
    for identity, view in zip(gallery_ids, gallery_views, strict=True):
        views[identity].add(view)
    unmatchable = []
    for sample, identity, view in zip(dataset.query, query_ids, query_views, strict=True):
        other_views = views.get(identity, set()) - {view}
        if not other_views:
            unmatchable.append(sample.path.name)
    by_camera = has_cameras(dataset.test)
    if len(unmatchable) == len(dataset.query):
        elsewhere = "from another camera" if by_camera else "besides its own file and copies of it"
        findings.errors.append(f"no query has a gallery image of the same person {elsewhere}")
    elif len(views) < 2:
        findings.errors.append("the gallery holds one identity, so every score would be 100%")
    elif unmatchable:
        findings.warnings.append(
            f"{len(unmatchable)} queries have no possible match and are left out: {abbreviate(unmatchable)}."
        )
    without_camera = sum(sample.camera is None for sample in dataset.test)
    if not by_camera:
        findings.warnings.append("The test set has no cameras to tell apart, so matches from one camera count too.")
    elif without_camera:
        findings.warnings.append(f"{without_camera} test image(s) have no camera, so they match those of any camera.")


def inspect(dataset: Dataset, training: bool = True) -> Findings:
    """Returns what is wrong with the labels. Broken images show when they are read: see `ImageStore`."""
    findings = Findings(warnings=list(dataset.notes))
    if training:
        _check_training(dataset, findings)
    if dataset.test:
        _check_scoring(dataset, findings)
    elif training:
        findings.warnings.append("Every image is in the split train, so there is no score.")
    else:
        findings.errors.append("every image is in the split train, so there is nothing to score")
    return findings


def can_be_scored(dataset: Dataset) -> bool:
    """Returns whether the test set can give a meaningful score."""
    return not inspect(dataset, training=False).errors


def check(dataset: Dataset, training: bool = True) -> None:
    """Raises the errors, or else logs the warnings."""
    findings = inspect(dataset, training=training)
    if findings.errors:
        raise InputError(f"{dataset.name}: {'; '.join(findings.errors)}")
    for warning in findings.warnings:
        log.info(warning)
