"""The dataset that a stored run was trained on. `data` is what the run's config says of it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from reid_sparse.data import Dataset
from reid_sparse.data.splits import VALIDATION_SHARE, VALIDATION_SUFFIX
from reid_sparse.errors import InputError
from reid_sparse.migrations import reading_1

FINAL_DRAW = "final_draw"  # a key of `data`: the run replaced none of its test people


def has_reading_1(data: Mapping[str, Any]) -> bool:
    """Returns whether the run began under release 0.2.0 or an older one."""
    return data.get("reading", 1) == 1


def read_data_of_run(data: Mapping[str, Any], path: Path, attributes: bool, validate: bool) -> Dataset | None:
    """Reads `path` as the run did, or returns None if that is today's way. Today's may refuse what older ones took."""
    if not has_reading_1(data):
        return None
    return reading_1.read(path, attributes, holdouts=[VALIDATION_SHARE] if validate else [])


def _earlier_readings(given: Dataset, attributes: bool) -> Iterator[Dataset]:
    """Yields what the calls that gave `given` may have given in release 0.2.0, the cheapest first."""
    yield given
    holdouts = [VALIDATION_SHARE] * given.name.count(VALIDATION_SUFFIX)
    if given.draw:
        if holdouts:
            holdouts[-1] = given.draw.share
        with suppress(InputError):
            yield reading_1.with_drawn_test_set(replace(given, train=given.train + given.test), given.draw.share)
    candidate_shares = [holdouts]
    if len(holdouts) > 1:  # a dataset knows only the share of its last split
        candidate_shares += [[percent / 100] * (len(holdouts) - 1) + holdouts[-1:] for percent in range(1, 100)]
    for shares in candidate_shares:
        if given.origin:
            with suppress(InputError):
                yield reading_1.read(given.origin, attributes, shares)


def _with_final_draw(dataset: Dataset) -> Dataset:
    return replace(dataset, draw=replace(dataset.draw, is_final=True)) if dataset.draw else dataset


def dataset_of_run(data: Mapping[str, Any], given: Dataset) -> tuple[Dataset, bool]:
    """Returns `given` as the run read and split it, and whether that has the run's fingerprint."""
    if not has_reading_1(data):
        dataset = _with_final_draw(given) if data.get(FINAL_DRAW) else given
        return dataset, given.fingerprint() == data["fingerprint"]
    for dataset in _earlier_readings(given, attributes=bool(data["attributes"])):
        if dataset.fingerprint() == data["fingerprint"]:
            return reading_1.with_test_cameras(_with_final_draw(dataset)), True
    return dataset, False
