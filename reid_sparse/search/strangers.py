"""Calibrates an index on a folder of crops, once they are known to show real strangers, and enough of them."""

import logging
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from reid_sparse.data.image_store import refuse_broken
from reid_sparse.data.images import read_each
from reid_sparse.embedding import Extractor
from reid_sparse.errors import InputError
from reid_sparse.index import Index, Snapshot, names_already_indexed
from reid_sparse.model import Provenance
from reid_sparse.retrieval import MAX_TRIALS, Calibration, TwoPart, calibrate, pair_cosines, similarity
from reid_sparse.search.adding import DecodedImage, decode_file
from reid_sparse.search.image_sources import image_files
from reid_sparse.search.thresholds import highest_typical_cosine
from reid_sparse.tables import abbreviate

log = logging.getLogger(__name__)

MIN_STRANGERS = 10

_NUMBERED_NAME = re.compile(r"(\d+)_c\d", re.IGNORECASE)  # 0007_c2_anything.jpg
_SAMPLE_ITEMS = 1000  # whose cosines with the strangers show how alike two people are
_SAME_PERSON_QUANTILE = 0.99  # crops are taken for one person if they are more alike than this share of such pairs
_ALL_ALIKE_QUANTILE = 0.75  # likewise, for the median pair of strangers; with ten or more people it lies under 0.65


def _person_in_path(path: Path, by_number: bool) -> str:
    """Returns the number that starts the file's name, or else the name of its folder."""
    match = _NUMBERED_NAME.match(path.name)
    return match[1] if by_number and match else path.parent.name


def _people_by_name(paths: Sequence[Path]) -> list[str] | None:
    """Returns each crop's person, from the number that starts its name or from its folder. None if neither tells."""
    if all(_NUMBERED_NAME.match(path.name) for path in paths):
        return [_person_in_path(path, by_number=True) for path in paths]
    folders = [str(path.parent) for path in paths]
    return folders if len(set(folders)) >= MIN_STRANGERS else None


def _people_by_clustering(strangers: TwoPart, snapshot: Snapshot) -> list[int]:
    """Numbers each crop's person, by clustering. Crops that are all alike are taken for one person."""
    from scipy.cluster.hierarchy import fcluster, linkage

    if len(strangers) < 2:
        return [0] * len(strangers)
    items, _ = snapshot.sample(_SAMPLE_ITEMS)
    impostor_cosines = similarity(strangers, items).flatten()
    stranger_cosines = pair_cosines(strangers)
    if stranger_cosines.median() > impostor_cosines.quantile(_ALL_ALIKE_QUANTILE):
        return [0] * len(strangers)
    distances = (1 - stranger_cosines).clamp(min=0).double().numpy()
    same_person_distance = 1 - float(impostor_cosines.quantile(_SAME_PERSON_QUANTILE))
    tree = linkage(distances, method="average")
    return fcluster(tree, same_person_distance, criterion="distance").tolist()


def _read_strangers(folder: Path, size: tuple[int, int]) -> list[DecodedImage]:
    paths = image_files(folder)
    if len(paths) > MAX_TRIALS:
        log.info("An even sample of %d of the %d crops is used.", MAX_TRIALS, len(paths))
        paths = [paths[n] for n in np.linspace(0, len(paths) - 1, MAX_TRIALS).astype(int)]
    results = list(read_each(paths, lambda path: decode_file(path, size)))
    refuse_broken([result for result in results if isinstance(result, InputError)])
    return [result for result in results if isinstance(result, DecodedImage)]


def _refuse_indexed(crops: Sequence[DecodedImage], index: Index) -> None:
    if indexed := names_already_indexed(index.store, [crop.entry for crop in crops]):
        raise InputError(f"strangers must not be in the index, but these are: {abbreviate(indexed, 3)}")


def _is_named_as_nearest(paths: Sequence[Path], strangers: TwoPart, snapshot: Snapshot) -> list[bool]:
    """Returns whether each crop's nearest item has the same number or folder name, and so shows the same person."""
    by_number = all(_NUMBERED_NAME.match(path.name) for path in paths)
    nearest = snapshot.nearest_paths(strangers)
    return [
        _person_in_path(path, by_number=by_number) == _person_in_path(other, by_number=by_number)
        for path, other in zip(paths, nearest, strict=True)
    ]


def _of_flagged_people(people: Sequence[Hashable], flags: Sequence[bool]) -> np.ndarray:
    """Returns whether each crop is of a person who has a flagged crop."""
    flagged = {person for person, flag in zip(people, flags, strict=True) if flag}
    return np.array([person in flagged for person in people])


def index_calibration(
    source: str, strangers: TwoPart, people: Sequence[Hashable], index: Index, cohort: TwoPart | None
) -> Calibration:
    """Calibrates on the index's own items, so that the result holds on each camera that it has now."""
    with index.snapshot() as snapshot:
        gallery = snapshot.embeddings()
        typical = highest_typical_cosine(snapshot)
    calibration = calibrate(source, strangers, gallery, people, cohort=cohort, may_centre=True)
    return replace(calibration, typical_cosine=typical, high_cosine=max(calibration.high_cosine, typical))


def _refuse_worse(previous: Calibration, new: Calibration, item_count: int) -> None:
    if previous.holds_at(new.typical_cosine) and previous.lowest_rate(item_count) < new.lowest_rate(item_count):
        raise InputError(
            f"the index's calibration, on {previous.source}, supports false-accept rates down to "
            f"{previous.lowest_rate(item_count):.2%}, and the new one only down to {new.lowest_rate(item_count):.2%}; "
            "use --overwrite to replace it"
        )


def calibrate_on_folder(
    folder: Path,
    index: Index,
    extractor: Extractor,
    provenance: Provenance,
    cohort: TwoPart | None,
    previous: Calibration | None,
) -> Calibration:
    """Returns the calibration of the index on the crops in `folder`, leaving out people who are not strangers.

    It is refused if `previous`, the index's calibration so far, still holds and shows lower rates.
    """
    crops = _read_strangers(folder, extractor.image_size)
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
        named_people = _people_by_name(paths)
        people: Sequence[Hashable] = named_people or _people_by_clustering(strangers, snapshot)
        is_indexed = _is_named_as_nearest(paths, strangers, snapshot) if named_people else [False] * len(paths)
    of_trained_person = _of_flagged_people(people, is_trained.tolist())
    of_indexed_person = _of_flagged_people(people, is_indexed)
    reasons = {
        "whom the model was trained on": of_trained_person,
        "who are in the index": of_indexed_person & ~of_trained_person,
    }
    left_out = [f"{flags.sum()} crop(s) show people {reason}" for reason, flags in reasons.items() if flags.any()]
    stranger_rows = np.flatnonzero(~of_trained_person & ~of_indexed_person).tolist()
    stranger_people = [people[row] for row in stranger_rows]
    count = len(set(stranger_people))
    if count < MIN_STRANGERS:
        shortage = f"calibration needs at least {MIN_STRANGERS} different strangers, and {folder} seems to show {count}"
        raise InputError("; ".join([shortage, *left_out]))
    for reason in left_out:
        log.warning("%s, and are left out.", reason)
    calibration = index_calibration(
        f"the strangers in {folder.name}", strangers[stranger_rows], stranger_people, index, cohort
    )
    if previous:
        _refuse_worse(previous, calibration, len(index))
    return calibration
