"""Splits in which no identity is on both sides. They depend on the data alone, not on a run's seed."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from reid_sparse.data.dataset import Dataset, Sample, Split, SplitDraw, has_cameras, viewpoint
from reid_sparse.errors import InputError

TEST_DRAW = SplitDraw(0.2, "test")
VALIDATION_SHARE = 0.1
VALIDATION_SUFFIX = " (validation split)"

_MIN_PEOPLE_PER_SIDE = 2


def group_by_identity(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    """Groups samples by identity. Groups and their samples are sorted, so the order of a table's rows has no effect."""
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.identity].append(sample)
    return {identity: sorted(groups[identity], key=lambda sample: str(sample.path)) for identity in sorted(groups)}


def _is_matchable(images: Sequence[Sample], by_camera: bool) -> bool:
    return len({viewpoint(sample, by_camera) for sample in images}) > 1


def _queries_of_one_person(images: Sequence[Sample], rng: random.Random) -> list[Sample]:
    images_by_camera = defaultdict(list)
    for sample in images:
        images_by_camera[sample.camera].append(sample)
    chosen = [rng.choice(camera_images) for camera_images in images_by_camera.values() if len(camera_images) > 1]
    return chosen or [rng.choice(images)]


def choose_queries(samples: Sequence[Sample]) -> tuple[Split, Split]:
    """Divides test samples into queries and a gallery.

    A person gives one query for each camera that holds two images of them, and at least one. A person with nothing to
    be matched with stays in the gallery.
    """
    rng = random.Random(0)
    by_camera = has_cameras(samples)
    query: list[Sample] = []
    gallery: list[Sample] = []
    for images in group_by_identity(samples).values():
        chosen = _queries_of_one_person(images, rng) if _is_matchable(images, by_camera) else []
        query += chosen
        gallery += [sample for sample in images if sample not in chosen]
    return tuple(query), tuple(gallery)


def matchable_people(people: dict[str, list[Sample]]) -> list[str]:
    """Returns those who can be a query: they have two images, from two cameras if there are cameras."""
    by_camera = has_cameras([sample for images in people.values() for sample in images])
    return [identity for identity, images in people.items() if _is_matchable(images, by_camera)]


def split_off(people: dict[str, list[Sample]], held_out: Collection[str]) -> tuple[Split, Split, Split]:
    """Returns train, query and gallery. The last two are made of the `held_out` people."""
    train = tuple(sample for identity, images in people.items() if identity not in held_out for sample in images)
    test = [sample for identity in held_out for sample in people[identity]]
    query, gallery = choose_queries(test)
    return train, query, gallery


def _hash_fraction(identity: str, salt: str) -> float:
    """Returns a number from 0 to 1 that depends on the name alone, so nobody's changes as others are added."""
    digest = hashlib.blake2b(f"{salt}/{identity}".encode(errors="surrogateescape"), digest_size=6).digest()
    return int.from_bytes(digest) / (1 << 48)


def split_identities(
    name: str, samples: Sequence[Sample], draw: SplitDraw = TEST_DRAW, excluded: Collection[str] = ()
) -> tuple[Split, Split, Split]:
    """Returns train, query and gallery.

    Each name is hashed to a fraction from 0 to 1. A person is held out if theirs is under the draw's share. Those with
    the next fractions stand in for `excluded` people, and make up the least number that can be scored.
    """
    people = group_by_identity(samples)
    if len(people) < 2 * _MIN_PEOPLE_PER_SIDE:
        raise InputError(f"{name}: a split needs 4 identities, 2 to train and 2 to score, but there are {len(people)}")
    fractions = {identity: _hash_fraction(identity, draw.salt) for identity in people}
    eligible = sorted(people.keys() - excluded, key=fractions.__getitem__)
    matchable = set(matchable_people(people))
    needed = [identity for identity in eligible if identity in matchable][:_MIN_PEOPLE_PER_SIDE]
    if len(needed) < _MIN_PEOPLE_PER_SIDE:
        requirement = "images from two cameras" if has_cameras(samples) else "two images"
        advice = " (leave the cameras out to match within one)" if has_cameras(samples) else ""
        raise InputError(f"{name}: scoring needs 2 identities with {requirement}{advice}, but there are {len(needed)}")
    drawn_count = sum(1 for fraction in fractions.values() if fraction < draw.share)
    held_out = list(dict.fromkeys([*needed, *eligible[:drawn_count]]))
    max_held_out = len(people) - _MIN_PEOPLE_PER_SIDE
    return split_off(people, set(held_out[:max_held_out]))


def holdout(dataset: Dataset, share: float | None = None) -> Dataset:
    """Returns a validation split: about `share` of the training identities take the place of the test set.

    With no `share`, they are those that the data sets aside for this, or else a tenth.
    """
    name = dataset.name + VALIDATION_SUFFIX
    if dataset.validation and share is None:
        draw = None
        train = dataset.train
        query, gallery = choose_queries(dataset.validation)
    else:
        salt = f"validation {name.count(VALIDATION_SUFFIX)}"
        draw = SplitDraw(VALIDATION_SHARE if share is None else share, salt)
        train, query, gallery = split_identities(name, dataset.train, draw)
    return replace(dataset, name=name, train=train, query=query, gallery=gallery, validation=(), draw=draw)
