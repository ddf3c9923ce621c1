"""Calibrates an index on a folder of crops, once they are known to show real strangers, and enough of them."""

import logging
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from reid_sparse.data.images import read_each
from reid_sparse.data.store import refuse_broken
from reid_sparse.embedding import Extractor
from reid_sparse.errors import InputError
from reid_sparse.index import Index, Snapshot, held_crops
from reid_sparse.model import Provenance
from reid_sparse.retrieval import MAX_TRIALS, Calibration, TwoPart, calibrate, pair_cosines, similarity
from reid_sparse.search.adding import Decoded, decode_file
from reid_sparse.search.sources import image_files
from reid_sparse.search.thresholds import highest_typical_cosine
from reid_sparse.tables import abbreviate

log = logging.getLogger(__name__)

MIN_PEOPLE = 10

_NUMBERED = re.compile(r"(\d+)_c\d", re.IGNORECASE)  # 0007_c2_anything.jpg
_SAMPLE = 1000  # items, whose cosines with the strangers show how alike two people are
_SAME_PERSON = 0.99  # crops are taken for one person if they are more alike than this share of such pairs
_TOO_ALIKE = 0.75  # likewise, for the median pair of strangers; with ten or more people it lies under 0.65


def _label(path: Path, by_number: bool) -> str:
    """The number that starts the file's name, or else the name of its folder."""
    match = _NUMBERED.match(path.name)
    return match[1] if by_number and match else path.parent.name


def _people_by_name(paths: Sequence[Path]) -> list[str] | None:
    """From numbers that start the names, or from many folders. None if the names do not tell."""
    if all(_NUMBERED.match(path.name) for path in paths):
        return [_label(path, by_number=True) for path in paths]
    folders = [str(path.parent) for path in paths]
    return folders if len(set(folders)) >= MIN_PEOPLE else None


def _people_by_looks(strangers: TwoPart, snapshot: Snapshot) -> list[int]:
    """Numbers each crop's person, by clustering. Crops that are all alike are taken for one person."""
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(strangers) < 2:
        return [0] * len(strangers)
    items, _ = snapshot.sample(_SAMPLE)
    of_two_people = similarity(strangers, items).flatten()
    among_strangers = pair_cosines(strangers)
    if among_strangers.median() > of_two_people.quantile(_TOO_ALIKE):
        return [0] * len(strangers)
    distances = (1 - among_strangers).clamp(min=0).double().numpy()
    same_person_distance = 1 - float(of_two_people.quantile(_SAME_PERSON))
    tree = linkage(distances, method="average")
    return fcluster(tree, same_person_distance, criterion="distance").tolist()


def _read(folder: Path, size: tuple[int, int]) -> list[Decoded]:
    paths = image_files(folder)
    if len(paths) > MAX_TRIALS:
        log.info("An even sample of %d of the %d crops is used.", MAX_TRIALS, len(paths))
        paths = [paths[n] for n in np.linspace(0, len(paths) - 1, MAX_TRIALS).astype(int)]
    results = list(read_each(paths, lambda path: decode_file(path, size)))
    refuse_broken([result for result in results if isinstance(result, InputError)])
    return [result for result in results if isinstance(result, Decoded)]


def _refuse_indexed(crops: Sequence[Decoded], index: Index) -> None:
    if indexed := held_crops(index.store, [crop.entry for crop in crops]):
        raise InputError(f"strangers must not be in the index, but these are: {abbreviate(indexed, 3)}")


def _is_named_as_nearest(paths: Sequence[Path], strangers: TwoPart, snapshot: Snapshot) -> list[bool]:
    """Whether each crop's nearest item has the same number or folder name, and so shows the same person."""
    by_number = all(_NUMBERED.match(path.name) for path in paths)
    nearest = snapshot.nearest_paths(strangers)
    return [
        _label(path, by_number=by_number) == _label(other, by_number=by_number)
        for path, other in zip(paths, nearest, strict=True)
    ]


def _of_unflagged_people(people: Sequence[Hashable], flags: Sequence[bool]) -> np.ndarray:
    """Whether each crop is of a person none of whose crops is flagged."""
    flagged = {person for person, flag in zip(people, flags, strict=True) if flag}
    return np.array([person not in flagged for person in people])


def index_calibration(
    source: str, strangers: TwoPart, people: Sequence[Hashable], index: Index, cohort: TwoPart | None
) -> Calibration:
    """Calibrates on the index's own items, so that the result holds on each camera that it has now."""
    with index.snapshot() as snapshot:
        gallery = snapshot.embeddings()
        typical = highest_typical_cosine(snapshot)
    found = calibrate(source, strangers, gallery, people, cohort=cohort, may_centre=True)
    return replace(found, typical_cosine=typical, high_cosine=max(found.high_cosine, typical))


def _refuse_worse(replaced: Calibration, found: Calibration, size: int) -> None:
    if replaced.holds_at(found.typical_cosine) and replaced.lowest_rate(size) < found.lowest_rate(size):
        raise InputError(
            f"the calibration on {replaced.source} shows rates down to {replaced.lowest_rate(size):.2%}, and this one "
            f"only down to {found.lowest_rate(size):.2%}; use --overwrite to replace it"
        )


def calibrate_on(
    folder: Path,
    index: Index,
    extractor: Extractor,
    provenance: Provenance,
    cohort: TwoPart | None,
    replaced: Calibration | None,
) -> Calibration:
    """Returns the calibration of the index on the crops in `folder`, less those of people who are no strangers.

    It is refused if `replaced`, the index's calibration so far, still holds and shows lower rates.
    """
    crops = _read(folder, extractor.image_size)
    _refuse_indexed(crops, index)
    paths = [Path(crop.entry.name) for crop in crops]
    if provenance.has_unrecorded_pictures:
        log.warning(
            "Some of the model's training pictures are not recorded, so it cannot tell its training people among the "
            "strangers. Make sure that %s shows none of them.",
            folder,
        )
    is_trained = np.isin(np.array([crop.entry.picture_key for crop in crops]), provenance.pictures)
    strangers = extractor.extract_resized(crop.pixels for crop in crops).two_part
    with index.snapshot() as snapshot:
        named = _people_by_name(paths)
        people: Sequence[Hashable] = named or _people_by_looks(strangers, snapshot)
        is_indexed = _is_named_as_nearest(paths, strangers, snapshot) if named else [False] * len(paths)
    is_new = _of_unflagged_people(people, is_trained.tolist())
    is_outside = _of_unflagged_people(people, is_indexed)
    reasons = {"whom the model was trained on": ~is_new, "who are in the index": is_new & ~is_outside}
    left_out = [f"{flags.sum()} crop(s) show people {why}" for why, flags in reasons.items() if flags.any()]
    kept = np.flatnonzero(is_new & is_outside).tolist()
    kept_people = [people[row] for row in kept]
    count = len(set(kept_people))
    if count < MIN_PEOPLE:
        shortage = f"calibration needs at least {MIN_PEOPLE} different strangers, and {folder} seems to show {count}"
        raise InputError("; ".join([shortage, *left_out]))
    for reason in left_out:
        log.warning("%s, and are left out.", reason)
    found = index_calibration(f"the strangers in {folder.name}", strangers[kept], kept_people, index, cohort)
    if replaced:
        _refuse_worse(replaced, found, len(index))
    return found
