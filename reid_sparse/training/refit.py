"""The refit of a trained model's head, on a sample of its training images."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from torch import Tensor

from reid_sparse.data.sampler import IdentitySampler
from reid_sparse.embedding import embed_rows
from reid_sparse.model import TwoStreamModel
from reid_sparse.processes import World
from reid_sparse.training.tasks.identities import TrainingSet

MIN_PEOPLE = 50  # on Market-1501's validation split, a sample of 13 people does harm, and one of 34 gains little
_MAX_IMAGES = 3072
_IMAGES_PER_PERSON = 4


def _sample_rows(identities: np.ndarray) -> np.ndarray:
    """Returns rows of many people, with several images of each."""
    if len(identities) <= _MAX_IMAGES:
        return np.arange(len(identities))
    batches = IdentitySampler(identities, MIN_PEOPLE, _IMAGES_PER_PERSON).epoch(np.random.default_rng(0))
    batch_count = _MAX_IMAGES // (MIN_PEOPLE * _IMAGES_PER_PERSON)
    return np.unique(np.concatenate(list(islice(batches, batch_count))))


def embed_sample(model: TwoStreamModel, data: TrainingSet, world: World) -> tuple[Tensor, ...] | None:
    """Returns each stream's features of a sample of the training images, or None if there are too few people."""
    if data.identities.max() + 1 < MIN_PEOPLE:
        return None
    rows = _sample_rows(data.identities)
    return embed_rows(model.for_inference(), data.images, rows, world, with_streams=True).streams


def refit(model: TwoStreamModel, sample: Sequence[Tensor], world: World) -> None:
    """Refits the head of a model in eval mode. All processes call this together, and end with the same weights.

    A model is whitened once in its life: fine-tuning keeps most of it, and each further time would lift more noise.
    """
    model.fusion.refit(sample, whiten=not model.provenance.whitened)
    end_refit(model, world)


def end_refit(model: TwoStreamModel, world: World) -> None:
    """Records that the model is whitened, and gives all processes the main one's head."""
    model.provenance = replace(model.provenance, whitened=True)
    for tensor in model.fusion.state_dict().values():
        if tensor.is_floating_point():
            world.broadcast(tensor)
