"""What every loader returns."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

UNKNOWN = -1
JUNK = "-1"  # as an identity: a bad crop, which every loader leaves out


@dataclass(frozen=True)
class Attribute:
    """A choice of exactly one value. A yes/no attribute has the values ("no", "yes")."""

    name: str
    values: tuple[str, ...] = ("no", "yes")


@dataclass(frozen=True, slots=True)
class Sample:
    path: Path
    identity: str
    camera: int | str | None = None
    labels: tuple[int, ...] = ()  # for each attribute of the dataset: the index of its value, or UNKNOWN

    @property
    def labelled(self) -> bool:
        return max(self.labels, default=UNKNOWN) > UNKNOWN


Split = tuple[Sample, ...]


@dataclass(frozen=True)
class Dataset:
    name: str
    train: Split
    query: Split
    gallery: Split
    attributes: tuple[Attribute, ...] = ()
    synthetic: bool = False
    notes: tuple[str, ...] = ()  # what the loader decided for the user

    @property
    def train_identities(self) -> list[str]:
        return sorted({sample.identity for sample in self.train})

    @property
    def splits(self) -> tuple[Split, Split, Split]:
        return self.train, self.query, self.gallery

    @property
    def paths(self) -> list[Path]:
        return [sample.path for split in self.splits for sample in split]

    @property
    def attribute_values(self) -> dict[str, tuple[str, ...]]:
        return {attribute.name: attribute.values for attribute in self.attributes}

    @property
    def taught(self) -> bool:
        """Whether any training image has an attribute label."""
        return any(sample.labelled for sample in self.train)

    def protocol(self) -> tuple[list[str], list[str], list[Hashable], list[Hashable]]:
        """The labels that `evaluate` takes after the embeddings.

        Where cameras are missing, or all the same, each file stands for a camera of its own. So only a query's own
        file is left out of its ranking.
        """
        sides = self.query, self.gallery
        by_camera = has_cameras([*self.query, *self.gallery])
        query_ids, gallery_ids = ([sample.identity for sample in side] for side in sides)
        query_views, gallery_views = ([viewpoint(sample, by_camera) for sample in side] for side in sides)
        return query_ids, gallery_ids, query_views, gallery_views

    def relabelled(self, attributes: tuple[Attribute, ...], labels: Callable[[Sample], tuple[int, ...]]) -> "Dataset":
        train, query, gallery = (tuple(replace(s, labels=labels(s)) for s in split) for split in self.splits)
        return replace(self, train=train, query=query, gallery=gallery, attributes=attributes)

    def without_attributes(self) -> "Dataset":
        return self.relabelled((), lambda _: ())

    def with_unknown_training_labels(self) -> "Dataset":
        unknown = (UNKNOWN,) * len(self.attributes)
        return replace(self, train=tuple(replace(sample, labels=unknown) for sample in self.train))

    def fingerprint(self) -> str:
        """Changes with the names, sizes, labels and order of the samples, but not with the folder that holds them."""
        digest = hashlib.sha256(repr((self.attribute_values, *map(len, self.splits))).encode())
        for split in self.splits:
            for s in split:
                digest.update(repr((s.path.name, s.path.stat().st_size, s.identity, s.camera, s.labels)).encode())
        return digest.hexdigest()[:16]


def has_cameras(samples: Sequence[Sample]) -> bool:
    """Whether there are cameras to tell apart."""
    return len({sample.camera for sample in samples} - {None}) > 1


def viewpoint(sample: Sample, by_camera: bool) -> Hashable:
    """Two images of a person count as a match only if this differs."""
    return sample.camera if by_camera and sample.camera is not None else sample.path


def camera_from_text(text: str) -> int | str | None:
    return int(text) if text.isdecimal() and len(text) < 10 else text or None
