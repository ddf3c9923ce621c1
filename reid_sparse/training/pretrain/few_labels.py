"""Which images to label, and what is learned from them."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from reid_sparse.data import Dataset
from reid_sparse.data.augment import DRAWS
from reid_sparse.data.checks import label_matrix
from reid_sparse.data.images import to_model_input
from reid_sparse.data.store import ImageStore
from reid_sparse.errors import InputError, TrainingError
from reid_sparse.model import TwoStreamModel
from reid_sparse.model.losses import attribute_loss
from reid_sparse.precision import MixedPrecision
from reid_sparse.training.optimizers import RateSchedule, make_optimizers
from reid_sparse.training.pretrain.stream import attribute_model
from reid_sparse.training.progress import progress_bar
from reid_sparse.training.recipes import Recipe
from reid_sparse.training.scoring import embed
from reid_sparse.training.world import World

_BATCH = 32
_CANDIDATES = 16  # images looked at for each one that is picked


def pick_images(paths: Sequence[Path], model: TwoStreamModel, count: int, seed: int = 0) -> list[Path]:
    """Typical and unlike each other: of `count` clusters of the stream's features, the image nearest to each centre."""
    if count >= len(paths):
        return list(paths)
    pool = [paths[n] for n in np.random.default_rng(seed).permutation(len(paths))[: count * _CANDIDATES]]
    images = ImageStore(pool, model.architecture.image_size)
    features = embed(model.for_inference(), images, range(len(pool)), World()).flat.cpu()
    features = functional.normalize(features - features.mean(0), dim=1)
    centres = features[:count]
    for _ in range(10):
        nearest = (features @ centres.T).argmax(1)
        centres = functional.normalize((1e-3 * centres).index_add(0, nearest, features), dim=1)
    closeness, picked = centres @ features.T, []
    for row in closeness:
        picked.append(int(row.argmax()))
        closeness[:, picked[-1]] = -torch.inf
    return sorted(pool[n] for n in picked)


def finetune_stream(
    labelled: Dataset, recipe: Recipe, device: torch.device, epochs: int, start: TwoStreamModel | None = None
) -> TwoStreamModel:
    """Trains the stream of `start`, or else the recipe's, with predictors for the attributes of `labelled.train`."""
    if len(labelled.train) < 2:
        raise InputError(f"{labelled.name}: fine-tuning needs at least 2 labelled images")
    model = attribute_model(recipe, device, labelled.attribute_values, start).train()
    images = ImageStore([sample.path for sample in labelled.train], model.architecture.image_size)
    model.provenance = model.provenance.with_pictures(images.picture_keys())
    labels = torch.from_numpy(label_matrix(labelled.train)).long()
    model.start_attributes_at_prior(labels)
    per_epoch, generator = math.ceil(len(labels) / _BATCH), torch.Generator().manual_seed(recipe.seed)
    (optimizer,) = optimizers = make_optimizers(model, recipe, None)
    rates = RateSchedule(optimizers, epochs * per_epoch, recipe.warmup, recipe.cosine)
    orders = (torch.randperm(len(labels), generator=generator) for _ in range(epochs))
    precision = MixedPrecision(device, recipe.bfloat16)
    with progress_bar(epochs * per_epoch) as progress:
        for step, chosen in enumerate(batch for order in orders for batch in order.tensor_split(per_epoch)):
            draws = torch.rand(len(chosen), DRAWS, generator=generator).to(device)
            with precision.autocast():
                out = model(to_model_input(recipe.augmentation(images[chosen.numpy()].to(device), draws)))
            loss = attribute_loss(out.attribute_logits, labels[chosen].to(device))
            rates.set(step)
            optimizer.zero_grad()
            precision.descend(loss, optimizers)
            progress.update()
    if not loss.isfinite():
        raise TrainingError("the attribute loss is not finite; lower learning_rate")
    return model.eval()
