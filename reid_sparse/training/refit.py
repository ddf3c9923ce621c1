"""The refit of a trained model's fusion layer, on a sample of its training images."""

import logging
from itertools import islice

import numpy as np
import torch

from reid_sparse.data.sampler import IdentitySampler
from reid_sparse.model import TwoStreamModel
from reid_sparse.training.batches import TrainingSet
from reid_sparse.training.scoring import embed
from reid_sparse.training.world import World
from reid_sparse.tucker.refit import project_core, whiten_u

log = logging.getLogger(__name__)

MIN_PEOPLE = 50  # on Market-1501's validation split, a sample of 13 people does harm, and one of 34 gains little
_SAMPLE, _IMAGES_EACH = 3072, 4


def _sample(identities: np.ndarray) -> np.ndarray:
    """Rows of many people, with several images of each."""
    if len(identities) <= _SAMPLE:
        return np.arange(len(identities))
    batches = IdentitySampler(identities, MIN_PEOPLE, _IMAGES_EACH).epoch(np.random.default_rng(0))
    return np.unique(np.concatenate(list(islice(batches, _SAMPLE // (MIN_PEOPLE * _IMAGES_EACH)))))


def refit(model: TwoStreamModel, data: TrainingSet, world: World) -> None:
    """`model` must be in eval mode. All processes call this together, and end with the same weights."""
    if model.fusion is None:
        return
    if (people := data.identities.max() + 1) < MIN_PEOPLE:
        log.info("The fusion layer is not refitted: that needs %d people, and there are %d.", MIN_PEOPLE, people)
        return
    log.info("Refitting the fusion layer.")
    rows = _sample(data.identities)
    sample = embed(model.for_inference(), data.images, rows, world, streams=True)
    whiten_u(model.fusion, sample.f, sample.g, torch.from_numpy(data.identities[rows]).to(model.device))
    project_core(model.fusion, sample.f, sample.g)
    for tensor in model.fusion.state_dict().values():
        if tensor.is_floating_point():
            world.follow_leader(tensor)
