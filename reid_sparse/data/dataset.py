"""What every loader returns."""

import hashlib
import random
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from reid_sparse.errors import InputError

UNKNOWN = -1


@dataclass(frozen=True)
class Attribute:
    """A choice of exactly one value. A yes/no attribute has the values ("no", "yes")."""

    name: str
    values: tuple[str, ...] = ("no", "yes")


@dataclass(frozen=True)
class Sample:
    path: Path
    identity: str
    camera: int | None = None
    labels: tuple[int, ...] = ()  # for each attribute of the dataset: the index of its value, or UNKNOWN


@dataclass(frozen=True)
class Dataset:
    name: str
    train: tuple[Sample, ...]
    query: tuple[Sample, ...]
    gallery: tuple[Sample, ...]
    attributes: tuple[Attribute, ...] = ()
    synthetic: bool = False

    @property
    def train_identities(self) -> list[str]:
        return sorted({sample.identity for sample in self.train})

    def check(self) -> None:
        """Refuses a dataset that cannot be trained on, or whose scores would mean nothing."""
        trained = set(self.train_identities)
        if len(trained) < 2:
            raise InputError(f"{self.name}: training needs at least 2 identities, but there are {len(trained)}")
        if leaked := sorted(trained & {sample.identity for sample in self.query}):
            raise InputError(f"{self.name}: {len(leaked)} identities, such as {leaked[0]}, are in both train and query")
        cameras = defaultdict(set)
        for sample in self.gallery:
            cameras[sample.identity].add(sample.camera)
        if not any(cameras[sample.identity] - {sample.camera} for sample in self.query):
            raise InputError(f"{self.name}: no query has a gallery image of the same person from another camera")

    def fingerprint(self) -> str:
        """Changes with the names, labels and order of the samples, but not with the folder that holds them."""
        splits = [[(s.path.name, s.identity, s.camera, s.labels) for s in split] for split in self.splits]
        return hashlib.sha256(repr(splits).encode()).hexdigest()[:16]

    @property
    def splits(self) -> tuple[tuple[Sample, ...], ...]:
        return self.train, self.query, self.gallery

    def holdout(self, share: float) -> "Dataset":
        """A validation split: a fixed `share` of the training identities takes the place of the test set.

        All their images form the gallery, and each one's first image from each camera is a query.
        """
        identities = self.train_identities
        held = set(random.Random(0).sample(identities, round(share * len(identities))))
        gallery = tuple(sample for sample in self.train if sample.identity in held)
        firsts = {(sample.identity, sample.camera): sample for sample in reversed(gallery)}
        return replace(
            self,
            name=f"{self.name} (validation split)",
            train=tuple(sample for sample in self.train if sample.identity not in held),
            query=tuple(reversed(firsts.values())),
            gallery=gallery,
        )
