"""What follows the last step: pruning, the refit, and what search needs to know of the model."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import torch

from reid_sparse.data import Sample
from reid_sparse.evaluation.scoring import Evaluation
from reid_sparse.model import TwoStreamModel
from reid_sparse.processes import World
from reid_sparse.retrieval import Calibration, TwoPart, calibrate
from reid_sparse.retrieval.absence import least_pair_score
from reid_sparse.retrieval.cohort import make_cohort
from reid_sparse.training.recipes import Recipe
from reid_sparse.training.refit import MIN_PEOPLE, TrainingSample, embed_sample, refit
from reid_sparse.training.tasks.identities import TrainingSet

log = logging.getLogger(__name__)


@torch.no_grad()
def _cohort(model: TwoStreamModel, sample: TrainingSample) -> TwoPart:
    u, v, _ = model.fusion.compact().embed(*sample.features)
    return make_cohort(TwoPart(u, v), sample.identities)


def finish_model(model: TwoStreamModel, recipe: Recipe, data: TrainingSet, world: World) -> TwoPart | None:
    """Prunes and refits a trained model. Returns its cohort, unless it has too few training people."""
    model.fusion.finish(recipe.core_training)
    wants_refit = recipe.refit and model.fusion.can_refit
    sample = embed_sample(model, data, world)
    if sample is None:
        if wants_refit:
            log.info("The fusion layer is not refitted: that needs %d training people.", MIN_PEOPLE)
        return None
    if wants_refit:
        log.info("Refitting the fusion layer.")
        refit(model, sample, world)
    return _cohort(model, sample)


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
    found = calibrate(source, strangers, gallery, identities, gallery_ids, cohort)
    cameras = [sample.camera for sample in samples]
    if None in cameras:
        return found
    return replace(found, present_score=least_pair_score(strangers, identities, cameras, cohort))


def _calibration(evaluation: Evaluation, cohort: TwoPart | None) -> Calibration:
    dataset = evaluation.dataset
    test = dataset.test
    gallery = evaluation.gallery.two_part
    everyone = TwoPart(*(torch.cat(pair) for pair in zip(evaluation.query.two_part, gallery, strict=True)))
    queried = {sample.identity for sample in dataset.query}  # others may be false detections under one name
    rows = [row for row, sample in enumerate(test) if sample.identity in queried]
    source = f"held-out people of {dataset.name}"
    samples = [test[row] for row in rows]
    return held_out_calibration(source, everyone[rows], samples, gallery, evaluation.protocol[1], cohort)


def search_records(evaluation: Evaluation | None, cohort: TwoPart | None) -> dict[str, Any]:
    """Returns what a model file keeps for search."""
    records: dict[str, Any] = {} if cohort is None else {"cohort_u": cohort.u, "cohort_v": cohort.v}
    if evaluation:
        records["calibration"] = asdict(_calibration(evaluation, cohort))
    return records
