"""Seeded splits in which no identity is on both sides. They depend on the data alone, not on a run's seed."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from reid_sparse.data.dataset import Dataset, Sample, Split, has_cameras, viewpoint
from reid_sparse.errors import InputError

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1


def by_identity(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    """In the order of the identities' names, and of the paths, so that the order of a table's rows does not count."""
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.identity].append(sample)
    return {identity: sorted(groups[identity], key=lambda sample: str(sample.path)) for identity in sorted(groups)}


def _matchable(images: Sequence[Sample], by_camera: bool) -> bool:
    return len({viewpoint(sample, by_camera) for sample in images}) > 1


def choose_queries(samples: Sequence[Sample]) -> tuple[Split, Split]:
    """Query and gallery. A person gives one query for each camera that holds two images of them, and at least one.

    A person with nothing to be matched with stays in the gallery.
    """
    rng, by_camera = random.Random(0), has_cameras(samples)
    query: list[Sample] = []
    gallery: list[Sample] = []
    for images in by_identity(samples).values():
        chosen = []
        if _matchable(images, by_camera):
            cameras = defaultdict(list)
            for sample in images:
                cameras[sample.camera].append(sample)
            chosen = [rng.choice(seen) for seen in cameras.values() if len(seen) > 1] or [rng.choice(images)]
        query += chosen
        gallery += [sample for sample in images if sample not in chosen]
    return tuple(query), tuple(gallery)


def split_identities(name: str, samples: Sequence[Sample], share: float = TEST_SHARE) -> tuple[Split, Split, Split]:
    """Train, query and gallery. `share` of the identities that can be matched, and at least two, are held out."""
    groups, by_camera = by_identity(samples), has_cameras(samples)
    candidates = [identity for identity, images in groups.items() if _matchable(images, by_camera)]
    if len(groups) < 4:
        raise InputError(f"{name}: a split needs 4 identities, 2 to train and 2 to score, but there are {len(groups)}")
    if len(candidates) < 2:
        need = "images from two cameras (leave the cameras out to match within one)" if by_camera else "two images"
        raise InputError(f"{name}: scoring needs 2 identities with {need}, but there are {len(candidates)}")
    held = set(random.Random(0).sample(candidates, max(2, round(share * len(candidates)))))
    train = tuple(sample for identity, images in groups.items() if identity not in held for sample in images)
    return train, *choose_queries([sample for identity in held for sample in groups[identity]])


def assemble(name: str, parts: dict[str, list[Sample]]) -> Dataset:
    """From a user's samples under the keys train, query, gallery and test. With train alone, makes the split."""
    train, query, gallery, test = (tuple(parts.get(key, ())) for key in ("train", "query", "gallery", "test"))
    if not (query or gallery or test):
        note = (
            f"No split is given, so a seeded {TEST_SHARE:.0%} of the identities, at least 2, is held out for scoring."
        )
        return Dataset(name, *split_identities(name, train), notes=(note,))
    if query:
        return Dataset(name, train, query, gallery + test)
    note = "No queries are given, so they are a seeded choice of the test images."
    return Dataset(name, train, *choose_queries(gallery + test), notes=(note,))


def holdout(dataset: Dataset, share: float = VALIDATION_SHARE) -> Dataset:
    """A validation split: `share` of the training identities takes the place of the test set."""
    name = f"{dataset.name} (validation split)"
    train, query, gallery = split_identities(name, dataset.train, share)
    return replace(dataset, name=name, train=train, query=query, gallery=gallery)
