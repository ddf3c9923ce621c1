"""What follows the last step: pruning, the refit, and what search needs to know of the model."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from reid_sparse.data import Sample
from reid_sparse.embedding import embed_rows
from reid_sparse.evaluation import Evaluation
from reid_sparse.model import TwoStreamModel
from reid_sparse.processes import World
from reid_sparse.retrieval import (
    MIN_COHORT_PEOPLE,
    Calibration,
    TwoPart,
    calibrate,
    concatenated,
    least_pair_score,
    make_cohort,
)
from reid_sparse.training.recipe.recipes import Recipe
from reid_sparse.training.refit import MIN_PEOPLE, embed_sample, refit
from reid_sparse.training.tasks.identities import TrainingSet

log = logging.getLogger(__name__)

_MAX_COHORT_PEOPLE = 1000  # at most
_COHORT_IMAGES_PER_PERSON = 4


def cohort_rows(identities: np.ndarray) -> np.ndarray:
    """Returns the rows of a few images of each of many people."""
    rng = np.random.default_rng(0)
    people = rng.permutation(np.unique(identities))[:_MAX_COHORT_PEOPLE]
    rows = [rng.permutation(np.flatnonzero(identities == person))[:_COHORT_IMAGES_PER_PERSON] for person in people]
    return np.sort(np.concatenate(rows))


@torch.no_grad()
def erase_classifiers(model: TwoStreamModel) -> None:
    """Zeroes the identity classifiers. Their rows would tell who was trained on, and no embedding needs them.

    A full tensor is left as it is, since its classifier is what makes its flat embedding.
    """
    if model.architecture.fusion == "full":
        return
    model.identity_classifier.zero_()
    for name in model.fusion.class_tensors:
        model.fusion.get_parameter(name).zero_()


def finish_model(model: TwoStreamModel, recipe: Recipe, data: TrainingSet, world: World) -> TwoPart | None:
    """Prunes and refits a trained model, and erases its classifiers. Returns its cohort, if it had enough people."""
    model.fusion.end_training(recipe.core_training)
    if recipe.refit and model.fusion.can_refit:
        if sample := embed_sample(model, data, world):
            log.info("Refitting the fusion layer.")
            refit(model, sample, world)
        else:
            log.info("The fusion layer is not refitted: that needs %d training people.", MIN_PEOPLE)
    erase_classifiers(model)
    if len(np.unique(data.identities)) < MIN_COHORT_PEOPLE:
        return None
    rows = cohort_rows(data.identities)
    return make_cohort(embed_rows(model.for_inference(), data.images, rows, world).two_part, data.identities[rows])


def held_out_calibration(
    source: str,
    strangers: TwoPart,
    samples: Sequence[Sample],
    gallery: TwoPart,
    gallery_ids: Sequence[str],
    cohort: TwoPart | None,
) -> Calibration:
    """Calibrates on labelled people. `strangers` are the embeddings of `samples`."""
    identities = [sample.identity for sample in samples]
    calibration = calibrate(source, strangers, gallery, identities, gallery_ids, cohort)
    cameras = [sample.camera for sample in samples]
    if None in cameras:
        return calibration
    return replace(calibration, present_score=least_pair_score(strangers, identities, cameras, cohort))


def _calibration(evaluation: Evaluation, cohort: TwoPart | None) -> Calibration:
    dataset = evaluation.dataset
    test = dataset.test
    gallery = evaluation.gallery.two_part
    all_embeddings = concatenated([evaluation.query.two_part, gallery])
    queried = {sample.identity for sample in dataset.query}  # others may be false detections under one name
    rows = [row for row, sample in enumerate(test) if sample.identity in queried]
    source = f"held-out people of {dataset.name}"
    samples = [test[row] for row in rows]
    _, gallery_ids, *_ = evaluation.protocol
    return held_out_calibration(source, all_embeddings[rows], samples, gallery, gallery_ids, cohort)


def search_records(evaluation: Evaluation | None, cohort: TwoPart | None) -> dict[str, Any]:
    """Returns what a model file keeps for search."""
    records: dict[str, Any] = {} if cohort is None else {"cohort_u": cohort.u, "cohort_v": cohort.v}
    if evaluation:
        records["calibration"] = asdict(_calibration(evaluation, cohort))
    return records
