"""An attribute stream for data without attribute labels: MoCo, and then a few labelled images.

The stream is a model of its own, whose `fusion` is "attributes".
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import groupby
from math import ceil
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch.nn import functional

from reid_sparse.data import Dataset, Sample
from reid_sparse.data.checks import label_matrix
from reid_sparse.data.image_store import ImageStore, check_files
from reid_sparse.embedding import embed_rows
from reid_sparse.errors import InputError
from reid_sparse.evaluation import read_images
from reid_sparse.model import ATTRIBUTES, TwoStreamModel, load_model, weights_hash
from reid_sparse.processes import World
from reid_sparse.training.config import describe_data
from reid_sparse.training.engine.monitoring import LogPoint
from reid_sparse.training.initialization import new_model
from reid_sparse.training.recipe.recipes import Recipe
from reid_sparse.training.run_folder import ActiveRun
from reid_sparse.training.tasks.attribute_labels import AttributeTask
from reid_sparse.training.tasks.moco import MocoSettings, MocoTask

_CANDIDATES_PER_PICK = 16  # images looked at for each one that is picked


def attribute_model(
    recipe: Recipe, device: torch.device, attributes: Mapping[str, Sequence[str]], start: TwoStreamModel | None = None
) -> TwoStreamModel:
    """Returns a model of one stream, with new classifiers: `start`'s attribute stream, or else the recipe's."""
    if start is not None and not start.has_attribute_stream:
        raise InputError("the model to start from has no attribute stream")
    architecture = replace((start or recipe).architecture, fusion="attributes", shared_stages=0)
    model = new_model(replace(recipe, architecture=architecture), 0, attributes, with_weights=start is None)
    if start is not None:
        for stage, start_stage in zip(model.attribute_stream, start.stages_of(ATTRIBUTES), strict=True):
            stage.load_state_dict(start_stage.state_dict())
        model.provenance = replace(start.provenance, whitened=False, labelled_by="")
    model.freeze(recipe.frozen_stages)
    return model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def pick_images(paths: Sequence[Path], model: TwoStreamModel, count: int, seed: int = 0) -> list[Path]:
    """Returns images that are typical and unlike each other: the nearest to the centres of `count` clusters."""
    if count >= len(paths):
        return list(paths)
    pool = [paths[row] for row in np.random.default_rng(seed).permutation(len(paths))[: count * _CANDIDATES_PER_PICK]]
    images = ImageStore(pool, model.architecture.image_size)
    features = embed_rows(model.for_inference(), images, range(len(pool)), World()).flat.cpu()
    points = functional.normalize(features - features.mean(0), dim=1).numpy()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of an empty cluster, which keeps its centre
        centres, _ = kmeans2(points, points[:count], minit="matrix")
    is_free = np.ones(len(pool), bool)
    for closeness in centres @ points.T:
        is_free[np.where(is_free, closeness, -np.inf).argmax()] = False
    return sorted(pool[row] for row in np.flatnonzero(~is_free))


def _read_training_images(dataset: Dataset, model: TwoStreamModel, world: World) -> ImageStore:
    """Decodes the training images, and records their hashes in `model.provenance`."""
    images = read_images([sample.path for sample in dataset.train], model.architecture.image_size, world)
    model.provenance = model.provenance.with_pictures(images.picture_keys())
    return images


def _epoch_losses(history: list[LogPoint]) -> list[float]:
    by_epoch = groupby(history, lambda point: ceil(point["epoch"]))
    return [fmean(sum(point["losses"].values()) for point in points) for _, points in by_epoch]


def pretrain_stream(
    paths: Sequence[Path], recipe: Recipe, moco: MocoSettings, device: torch.device, run: ActiveRun
) -> TwoStreamModel:
    """Trains the recipe's attribute stream on unlabelled crops. The model is written after each epoch."""
    world = run.world
    world.on_all(lambda: check_files(paths))
    crops = Dataset("crops", tuple(Sample(path, identity="") for path in paths), query=(), gallery=())
    config = run.make_config(recipe, describe_data(crops), moco=asdict(moco))
    run.check_unchanged(config)
    if run.is_finished:
        return load_model(run.folder.model_file)
    model = world.on_all(lambda: attribute_model(recipe, device, {}))
    images = _read_training_images(crops, model, world)

    def records() -> dict[str, Any]:
        return {"moco": asdict(moco) | {"epochs": recipe.epochs, "losses": _epoch_losses(trainer.history)}}

    with run.training(MocoTask(model, recipe, world, images, moco), config) as trainer:
        run.fit(after_epoch=lambda: run.write_model_so_far(records()))
        run.finish({}, records())
    return model


def finetune_stream(
    labelled: Dataset, recipe: Recipe, device: torch.device, run: ActiveRun, start: TwoStreamModel | None = None
) -> TwoStreamModel:
    """Trains the stream of `start`, or else the recipe's, with classifiers for the attributes of `labelled.train`."""
    world = run.world
    if len(labelled.train) < 2:
        raise InputError(f"{labelled.name}: fine-tuning needs at least 2 labelled images")
    world.on_all(lambda: check_files(labelled.paths))
    config = run.make_config(recipe, describe_data(labelled), start_model=start and weights_hash(start))
    run.check_unchanged(config)
    if run.is_finished:
        return load_model(run.folder.model_file)
    model = world.on_all(lambda: attribute_model(recipe, device, labelled.attribute_values, start))
    model.provenance = replace(model.provenance, labelled_by=labelled.labelled_by)
    images = _read_training_images(labelled, model, world)
    labels = label_matrix(labelled.train)
    model.start_attributes_at_prior(torch.from_numpy(labels))
    with run.training(AttributeTask(model, recipe, world, images, labels), config):
        run.fit()
        run.finish({}, records={"labelled_images": len(labels)})
    return model
