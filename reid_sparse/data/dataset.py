"""What every loader returns."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reid_sparse.data.copies import NEAR_DUPLICATE_DISTANCE, first_duplicates, read_miniatures

UNKNOWN = -1
JUNK = "-1"  # as an identity: a bad crop, which every loader leaves out

CameraId = int | str


@dataclass(frozen=True)
class Attribute:
    """A choice of exactly one value. A yes/no attribute has the values ("no", "yes")."""

    name: str
    values: tuple[str, ...] = ("no", "yes")


@dataclass(frozen=True, slots=True)
class Sample:
    """One image of one person."""

    path: Path
    identity: str
    camera: CameraId | None = None
    labels: tuple[int, ...] = ()  # for each attribute of the dataset: the index of its value, or UNKNOWN

    @property
    def labelled(self) -> bool:
        """Whether any of its attribute labels is known."""
        return max(self.labels, default=UNKNOWN) > UNKNOWN


Split = tuple[Sample, ...]


@dataclass(frozen=True)
class SplitDraw:
    """How we chose the people to hold out, where the data does not say."""

    share: float  # of the people
    salt: str  # hashed with each name, so that two draws hold out different people
    is_final: bool = False  # nobody may take the place of a test person who is left out


class ProtocolLabels(NamedTuple):
    """Who is in each test image, and which camera took it, in the order that `evaluate` takes them."""

    query_ids: list[str]
    gallery_ids: list[str]
    query_cameras: list[Hashable]
    gallery_cameras: list[Hashable]


@dataclass(frozen=True)
class Dataset:
    """Lists of images to train on and to score. The test set is the queries and the gallery that they search."""

    name: str
    train: Split
    query: Split
    gallery: Split
    attributes: tuple[Attribute, ...] = ()
    synthetic: bool = False
    notes: tuple[str, ...] = field(default=(), compare=False)  # what the loader decided for the user
    validation: Split = ()  # other people, whom the data sets aside for choosing settings
    published: bool = False  # its makers have fixed which pairs are scored
    draw: SplitDraw | None = None
    origin: Path | None = field(default=None, compare=False)  # the file or folder that it was loaded from
    labelled_by: str = ""  # the model that made its attribute labels, if no person did

    @property
    def train_identities(self) -> list[str]:
        return sorted({sample.identity for sample in self.train})

    @property
    def splits(self) -> tuple[Split, Split, Split]:
        return self.train, self.query, self.gallery

    @property
    def test(self) -> Split:
        """The queries, and then the gallery."""
        return self.query + self.gallery

    @property
    def paths(self) -> list[Path]:
        """The files of the training set, the queries and the gallery, in that order."""
        return [sample.path for split in self.splits for sample in split]

    @property
    def attribute_values(self) -> dict[str, tuple[str, ...]]:
        return {attribute.name: attribute.values for attribute in self.attributes}

    @property
    def has_attribute_labels(self) -> bool:
        """Whether any training image has an attribute label."""
        return any(sample.labelled for sample in self.train)

    @cached_property
    def test_miniatures(self) -> dict[Path, np.ndarray]:
        """The miniature of each test image that can be read."""
        return read_miniatures(list(dict.fromkeys(sample.path for sample in self.test)))

    @cached_property
    def _test_views(self) -> list[Hashable]:
        """Each test image's `viewpoint`. A copy of a picture takes that of its original."""
        test = self.test
        by_camera = has_cameras(test)
        views = [viewpoint(sample, by_camera) for sample in test]
        miniatures = {} if self.published else self.test_miniatures
        queried = {sample.identity for sample in self.query}
        rows_by_person = defaultdict(list)
        for row, sample in enumerate(test):
            if sample.identity in queried and sample.path in miniatures:
                rows_by_person[sample.identity].append(row)
        for rows in rows_by_person.values():
            has_all_cameras = by_camera and all(test[row].camera is not None for row in rows)
            tolerance = 0 if has_all_cameras else NEAR_DUPLICATE_DISTANCE
            first_rows = first_duplicates([miniatures[test[row].path] for row in rows], tolerance)
            for row, first in zip(rows, first_rows, strict=True):
                views[row] = views[rows[first]]
        return views

    def protocol(self) -> ProtocolLabels:
        """Returns the labels that `evaluate` takes after the embeddings: two lists of identities, and two of cameras.

        Where cameras are missing, or all the same, each file stands for a camera of its own. A copy of a picture has
        the camera of its original, so that the two never match.
        """
        identities = [sample.identity for sample in self.test]
        query_count = len(self.query)
        return ProtocolLabels(
            query_ids=identities[:query_count],
            gallery_ids=identities[query_count:],
            query_cameras=self._test_views[:query_count],
            gallery_cameras=self._test_views[query_count:],
        )

    def with_notes(self, *notes: str) -> "Dataset":
        """Returns a copy with these notes added."""
        return replace(self, notes=(*self.notes, *notes))

    def relabelled(self, attributes: tuple[Attribute, ...], labels: Callable[[Sample], tuple[int, ...]]) -> "Dataset":
        """Returns a copy with these attributes, in which each sample has the labels that `labels` gives for it."""

        def relabel(split: Split) -> Split:
            return tuple(replace(sample, labels=labels(sample)) for sample in split)

        return replace(
            self,
            train=relabel(self.train),
            query=relabel(self.query),
            gallery=relabel(self.gallery),
            validation=relabel(self.validation),
            attributes=attributes,
        )

    def without_attributes(self) -> "Dataset":
        """Returns a copy that has no attributes and no attribute labels."""
        return replace(self.relabelled((), lambda _: ()), labelled_by="")

    def with_unknown_training_labels(self) -> "Dataset":
        """Returns a copy in which every attribute label of the training set is UNKNOWN."""
        unknown = (UNKNOWN,) * len(self.attributes)
        return replace(self, train=tuple(replace(sample, labels=unknown) for sample in self.train))

    def fingerprint(self) -> str:
        """Returns a hash of the samples' file names, sizes, labels and order. Moving their folder leaves it alone."""
        digest = hashlib.sha256(repr((self.attribute_values, *map(len, self.splits))).encode())
        for split in self.splits:
            for sample in split:
                fields = (sample.path.name, sample.path.stat().st_size, sample.identity, sample.camera, sample.labels)
                digest.update(repr(fields).encode())
        return digest.hexdigest()[:16]


def model_labelled_note(labelled_by: str) -> str:
    """Returns what every report says of attributes whose labels a model made."""
    return f"The attributes are model-labelled: their labels come from {labelled_by}, and not from people."


def joined_labellers(*labellers: str) -> str:
    """Returns one `labelled_by` that names each of these once."""
    return ", ".join(sorted({name for names in labellers for name in names.split(", ") if name}))


def has_cameras(samples: Sequence[Sample]) -> bool:
    """Returns whether there are cameras to tell apart."""
    return len({sample.camera for sample in samples} - {None}) > 1


def viewpoint(sample: Sample, by_camera: bool) -> Hashable:
    """Returns the sample's camera, or else its file. Two images of a person count as a match only if this differs."""
    return sample.camera if by_camera and sample.camera is not None else sample.path
