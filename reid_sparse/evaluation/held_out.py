"""The test people that a model may be scored on: those whom it has never seen."""

import logging
from dataclasses import replace

from reid_sparse.data import Dataset
from reid_sparse.data.unseen import Unseen, without_seen_people
from reid_sparse.model import Provenance

log = logging.getLogger(__name__)

_UNRECORDED_REASON = "some of its training pictures are not recorded, so it is not known whom the model was trained on"


def unseen_test_set(dataset: Dataset, provenance: Provenance) -> Unseen:
    """Returns the dataset without the test people whom a model of this provenance has seen, or may have.

    A model with unrecorded pictures is scored only on a test split that the data names, and with a warning.
    """
    unseen = without_seen_people(dataset, provenance.pictures)
    if not (provenance.has_unrecorded_pictures and dataset.test):
        return unseen
    if dataset.draw:
        people_count = len({sample.identity for sample in dataset.test})
        reason = f"{_UNRECORDED_REASON}; put people who are new to it in the split test"
        return Unseen(replace(unseen.dataset, query=(), gallery=()), people_count, reason)
    log.warning("The test people of %s are taken to be new to the model: %s.", dataset.name, _UNRECORDED_REASON)
    return unseen
