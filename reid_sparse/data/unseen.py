"""Keeps the people whom a model was trained on out of its scores."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from reid_sparse.data.checks import can_be_scored
from reid_sparse.data.copies import picture_key, read_sketches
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
        rest = "" if self.dataset.query else "; too few others are left to give a score"
        return f"{self.left_out} test people are left out: {self.reason}{rest}."


def keys_of(paths: Collection[Path]) -> np.ndarray:
    """Returns the picture keys of those files that can be read."""
    return np.array([picture_key(sketch) for sketch in read_sketches(list(paths)).values()], np.int64)


def _among(sketches: Mapping[Path, np.ndarray], pictures: np.ndarray) -> set[Path]:
    """The files whose picture key is in `pictures`."""
    keys = np.array([picture_key(sketch) for sketch in sketches.values()], np.int64)
    found = np.isin(keys, pictures)
    return {path for path, is_found in zip(sketches, found, strict=True) if is_found}


def _seen_people(dataset: Dataset, pictures: np.ndarray, everyone: bool = False) -> set[str]:
    """Of the test people, or of `everyone`: those who have any of these pictures, in whichever split."""
    tested = {sample.identity for sample in dataset.test}
    others = [sample for sample in dataset.train if everyone or sample.identity in tested]
    sketches = dataset.test_sketches | read_sketches([sample.path for sample in others])
    seen = _among(sketches, pictures)
    return {sample.identity for sample in (*others, *dataset.test) if sample.path in seen}


def without_people(dataset: Dataset, people: Collection[str]) -> Unseen:
    """Takes these people out of the test set."""
    if not people:
        return Unseen(dataset, left_out=0)
    query = tuple(sample for sample in dataset.query if sample.identity not in people)
    gallery = tuple(sample for sample in dataset.gallery if sample.identity not in people)
    rest = replace(dataset, query=query, gallery=gallery)
    if not can_be_scored(rest):
        rest = replace(dataset, query=(), gallery=())
    return Unseen(rest, left_out=len(people))


def without_seen_people(dataset: Dataset, pictures: np.ndarray, redraw: bool = True) -> Unseen:
    """Takes out of the test set everyone who has a picture among `pictures`, which are picture keys.

    With `redraw`, where we drew the split, people who have none take their places.
    """
    seen = _seen_people(dataset, pictures) if len(pictures) else set()
    if seen and redraw and dataset.draw and not dataset.draw.is_final:
        barred = _seen_people(dataset, pictures, everyone=True)
        with suppress(InputError):  # too few others
            train, query, gallery = split_identities(dataset.name, dataset.train + dataset.test, dataset.draw, barred)
            return Unseen(replace(dataset, train=train, query=query, gallery=gallery), left_out=len(seen))
    return without_people(dataset, seen)
