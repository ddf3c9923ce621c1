"""Keeps the people whom a model was trained on out of its scores."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from reid_sparse.data.checks import can_be_scored
from reid_sparse.data.copies import picture_key, read_miniatures
from reid_sparse.data.dataset import Dataset
from reid_sparse.data.splits import split_identities
from reid_sparse.errors import InputError


@dataclass(frozen=True)
class Unseen:
    """A dataset whose test set holds nobody whom the model was trained on."""

    dataset: Dataset  # its test set is empty if too few people are left to score
    left_out: int  # people
    reason: str = "the model has seen pictures of them in training"

    def explain(self) -> str:
        """Says how many are left out and why, and whether any score is left."""
        ending = "" if self.dataset.query else "; too few others are left to give a score"
        return f"{self.left_out} test people are left out: {self.reason}{ending}."


def keys_of(paths: Collection[Path]) -> np.ndarray:
    """Returns the picture keys of those files that can be read."""
    return np.array([picture_key(miniature) for miniature in read_miniatures(list(paths)).values()], np.int64)


def _files_with_hashes(miniatures: Mapping[Path, np.ndarray], training_hashes: np.ndarray) -> set[Path]:
    """Returns the files whose hash is in `training_hashes`."""
    hashes = np.array([picture_key(miniature) for miniature in miniatures.values()], np.int64)
    is_in_training = np.isin(hashes, training_hashes)
    return {path for path, is_seen in zip(miniatures, is_in_training, strict=True) if is_seen}


def _seen_people(dataset: Dataset, training_hashes: np.ndarray, include_training_people: bool = False) -> set[str]:
    """Returns the test people, and if asked the others, who have a training picture in whichever split."""
    test_identities = {sample.identity for sample in dataset.test}
    train_samples = [
        sample for sample in dataset.train if include_training_people or sample.identity in test_identities
    ]
    miniatures = dataset.test_miniatures | read_miniatures([sample.path for sample in train_samples])
    seen_files = _files_with_hashes(miniatures, training_hashes)
    return {sample.identity for sample in (*train_samples, *dataset.test) if sample.path in seen_files}


def without_people(dataset: Dataset, people: Collection[str]) -> Unseen:
    """Takes these people out of the test set."""
    if not people:
        return Unseen(dataset, left_out=0)
    query = tuple(sample for sample in dataset.query if sample.identity not in people)
    gallery = tuple(sample for sample in dataset.gallery if sample.identity not in people)
    remaining = replace(dataset, query=query, gallery=gallery)
    if not can_be_scored(remaining):
        remaining = replace(dataset, query=(), gallery=())
    return Unseen(remaining, left_out=len(people))


def without_seen_people(dataset: Dataset, training_hashes: np.ndarray, redraw: bool = True) -> Unseen:
    """Takes out of the test set everyone with a picture whose hash is among `training_hashes`.

    With `redraw`, where we drew the split, people who have none take their places.
    """
    seen = _seen_people(dataset, training_hashes) if len(training_hashes) else set()
    if seen and redraw and dataset.draw and not dataset.draw.is_final:
        excluded = _seen_people(dataset, training_hashes, include_training_people=True)
        with suppress(InputError):  # too few others
            train, query, gallery = split_identities(dataset.name, dataset.train + dataset.test, dataset.draw, excluded)
            return Unseen(replace(dataset, train=train, query=query, gallery=gallery), left_out=len(seen))
    return without_people(dataset, seen)
