"""The refit of a trained model's fusion layer, on a sample of its training images."""

from dataclasses import replace
from itertools import islice

import numpy as np

from reid_sparse.data.sampler import IdentitySampler
from reid_sparse.model import TwoStreamModel
from reid_sparse.training.batches import TrainingSet
from reid_sparse.training.scoring import Embedded, embed
from reid_sparse.training.world import World
from reid_sparse.tucker.refit import project_core, whiten_u

MIN_PEOPLE = 50  # on Market-1501's validation split, a sample of 13 people does harm, and one of 34 gains little
_SAMPLE, _IMAGES_EACH = 3072, 4


def _sample(identities: np.ndarray) -> np.ndarray:
    """Rows of many people, with several images of each."""
    if len(identities) <= _SAMPLE:
        return np.arange(len(identities))
    batches = IdentitySampler(identities, MIN_PEOPLE, _IMAGES_EACH).epoch(np.random.default_rng(0))
    return np.unique(np.concatenate(list(islice(batches, _SAMPLE // (MIN_PEOPLE * _IMAGES_EACH)))))


def embed_sample(model: TwoStreamModel, data: TrainingSet, world: World) -> tuple[Embedded, np.ndarray] | None:
    """Returns the streams' features of a sample of the training images, and its identities; None for few people."""
    if data.identities.max() + 1 < MIN_PEOPLE:
        return None
    rows = _sample(data.identities)
    return embed(model.for_inference(), data.images, rows, world, streams=True), data.identities[rows]


def refit(model: TwoStreamModel, sample: Embedded, world: World) -> None:
    """`model` must be in eval mode. All processes call this together, and end with the same weights.

    A model is whitened once in its life: fine-tuning keeps most of it, and each further time would lift more noise.
    """
    assert model.fusion is not None
    if not model.provenance.whitened:
        whiten_u(model.fusion, sample.f, sample.g)
        model.provenance = replace(model.provenance, whitened=True)
    project_core(model.fusion, sample.f, sample.g)
    for tensor in model.fusion.state_dict().values():
        if tensor.is_floating_point():
            world.follow_leader(tensor)
