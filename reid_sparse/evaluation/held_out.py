"""The test people that a model may be scored on: those whom it has never seen."""

from dataclasses import replace

from reid_sparse.data import Dataset
from reid_sparse.data.unseen import Unseen, doubt_about, find_earlier_pictures, without_seen_people
from reid_sparse.model.provenance import Provenance


def completed(provenance: Provenance, dataset: Dataset) -> Provenance:
    """Returns it with the pictures of those earlier runs whose training images are found in `dataset`."""
    pictures, not_found = find_earlier_pictures(dataset, provenance.earlier_runs)
    return replace(provenance.with_pictures(pictures), earlier_runs=not_found)


def unseen_part(dataset: Dataset, provenance: Provenance) -> Unseen:
    """Returns the dataset without the test people whom a model of this `completed` provenance has seen, or may have."""
    if doubt := doubt_about(dataset, provenance.earlier_runs):
        people = len({sample.identity for sample in dataset.test})
        return Unseen(replace(dataset, query=(), gallery=()), people, doubt)
    return without_seen_people(dataset, provenance.pictures)


def unseen_test_set(dataset: Dataset, provenance: Provenance) -> Unseen:
    """Does the same for a model that will not be trained on `dataset`, with its provenance as it is."""
    return unseen_part(dataset, completed(provenance, dataset))
