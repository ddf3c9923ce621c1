"""From a user's samples, however they were listed, to a dataset."""

from collections.abc import Mapping, Sequence
from itertools import islice

from reid_sparse.data.cameras import with_cameras
from reid_sparse.data.dataset import Dataset, Sample, Split
from reid_sparse.data.spelling import group_spellings
from reid_sparse.data.splits import TEST_DRAW, choose_queries, split_identities
from reid_sparse.errors import InputError

UNSPLIT = ""
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("query", "queries", "probe"), "query"),
    **dict.fromkeys(("gallery", "test", "testing"), "gallery"),
}


def _without_case_and_spacing(text: str) -> str:
    return " ".join(text.casefold().split())


def _check_spellings(name: str, samples: Sequence[Sample]) -> None:
    groups = group_spellings((sample.identity for sample in samples), key=_without_case_and_spacing)
    for first, *others in groups.values():
        if others:
            raise InputError(
                f"{name}: the identities {first!r} and {others[0]!r} differ only in letter case or spaces; "
                "spell one person in one way, and give two people names that differ more"
            )


def _with_drawn_split(name: str, samples: Split) -> Dataset:
    note = f"No test set is given, so about {TEST_DRAW.share:.0%} of the identities, at least 2, are held out for it."
    return Dataset(name, *split_identities(name, samples), notes=(note,), draw=TEST_DRAW)


def _with_given_split(name: str, train: Split, query: Split, gallery: Split, validation: Split = ()) -> Dataset:
    if query and gallery:
        return Dataset(name, train, query, gallery, validation=validation)
    if not (query or gallery):
        return Dataset(name, train, (), ())
    note = "The test images are not parted into queries and a gallery, so the queries are a seeded choice of them."
    return Dataset(name, train, *choose_queries(query + gallery), notes=(note,), validation=validation)


def _from_parts(name: str, parts: Mapping[str, Split]) -> Dataset:
    if UNSPLIT in parts:
        return _with_drawn_split(name, parts[UNSPLIT])
    train = parts.get("train", ())
    query = parts.get("query", ())
    gallery = parts.get("gallery", ())
    validation = parts.get("val", ())
    if not validation:
        return _with_given_split(name, train, query, gallery)
    if {sample.identity for sample in validation} & {sample.identity for sample in train}:
        note = f"The split val shows training people, so its {len(validation)} image(s) are left out."
        if query or gallery:
            return _with_given_split(name, train, query, gallery).with_notes(note)
        return _with_drawn_split(name, train).with_notes(note)
    if query or gallery:
        return _with_given_split(name, train, query, gallery, validation).with_notes("The split val is for --validate.")
    dataset = _with_given_split(name, train, query=(), gallery=validation)
    return dataset.with_notes("There is no test split, so val is scored.")


def assemble_dataset(name: str, parts: Mapping[str, Sequence[Sample]], prefer_file_names: bool = False) -> Dataset:
    """Makes a dataset of samples that are listed under the values of SPLIT_NAMES, or all under UNSPLIT.

    `prefer_file_names` is as in `with_cameras`.
    """
    all_samples = [sample for samples in parts.values() for sample in samples]
    _check_spellings(name, all_samples)
    samples_with_cameras, notes = with_cameras(all_samples, prefer_file_names=prefer_file_names)
    remaining = iter(samples_with_cameras)
    splits = {split: tuple(islice(remaining, len(samples))) for split, samples in parts.items()}
    return _from_parts(name, splits).with_notes(*notes)
