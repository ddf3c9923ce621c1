"""What follows the last step: pruning, the refit, and what search needs to know of the model."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from reid_sparse.data import Sample
from reid_sparse.model import TwoStreamModel
from reid_sparse.retrieval import Calibration, TwoPart, calibrate
from reid_sparse.retrieval.absence import least_pair_score
from reid_sparse.retrieval.cohort import make_cohort
from reid_sparse.training.batches import TrainingSet
from reid_sparse.training.recipes import Recipe
from reid_sparse.training.refit import MIN_PEOPLE, embed_sample, refit
from reid_sparse.training.scoring import Embedded, Evaluation
from reid_sparse.training.world import World
from reid_sparse.tucker import prune_weak_slices

log = logging.getLogger(__name__)


@torch.no_grad()
def _cohort(model: TwoStreamModel, sample: Embedded, identities: np.ndarray) -> TwoPart:
    """The sample was embedded before the refit, so u and v are made again from its streams."""
    parts = TwoPart(*model.fusion.compact().project(sample.f, sample.g)) if model.fusion else sample.two_part
    return make_cohort(parts, identities)


def finish_model(model: TwoStreamModel, recipe: Recipe, data: TrainingSet, world: World) -> TwoPart | None:
    """Prunes and refits a trained model. Returns its cohort, unless it has too few training people."""
    if model.fusion and recipe.sparsity is None:
        prune_weak_slices(model.fusion, recipe.threshold)
    model.eval().zero_grad()
    wants_refit = recipe.refit and model.fusion is not None
    embedded = embed_sample(model, data, world)
    if embedded is None:
        if wants_refit:
            log.info("The fusion layer is not refitted: that needs %d training people.", MIN_PEOPLE)
        return None
    sample, identities = embedded
    if wants_refit:
        log.info("Refitting the fusion layer.")
        refit(model, sample, world)
    return _cohort(model, sample, identities)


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
