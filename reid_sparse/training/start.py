"""What `train` decides and checks before it decodes an image: the recipe as it will run, the model, whom to score."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from reid_sparse.data import Dataset
from reid_sparse.data.image_store import ImageStore
from reid_sparse.data.sampler import batches_per_epoch
from reid_sparse.data.unseen import Unseen, without_seen_people
from reid_sparse.errors import InputError
from reid_sparse.evaluation import unseen_test_set
from reid_sparse.model import ATTRIBUTES, IDENTITY, Provenance, TwoStreamModel, find_backbone, find_head
from reid_sparse.processes import World
from reid_sparse.setting import Command
from reid_sparse.training.config import describe_data
from reid_sparse.training.engine.memory import check_batch_fits
from reid_sparse.training.initialization import ParentModel, initial_model, start_provenance
from reid_sparse.training.recipe.overrides import changed_settings
from reid_sparse.training.recipe.recipes import Recipe
from reid_sparse.training.recipe.scope import training_conditions, warn_of_ignored
from reid_sparse.training.resuming import model_for_checkpoint
from reid_sparse.training.run_folder import ActiveRun
from reid_sparse.training.teacher import Teacher

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunStart:
    """A run that has passed the checks that need no training image to be decoded."""

    recipe: Recipe
    model: TwoStreamModel  # before the first step, with the provenance that it had then
    dataset: Dataset  # without the test people that the model had seen
    left_out_people: int  # how many those are
    data: dict[str, Any]  # describes the dataset as it was given
    parent: ParentModel | None  # None for a run that goes on from a checkpoint, too
    teacher: Teacher | None


def _shortened(recipe: Recipe, images: int) -> Recipe:
    """Returns the recipe with no more epochs than `enough_steps` needs."""
    if not recipe.enough_steps:
        return recipe
    steps_per_epoch = batches_per_epoch(images, recipe.batch_size)
    epochs = min(recipe.epochs, math.ceil(recipe.enough_steps / steps_per_epoch))
    return replace(recipe, epochs=epochs, enough_steps=0)


def fit_to_data(recipe: Recipe, dataset: Dataset) -> Recipe:
    """Returns the recipe with what the data changes in it."""
    architecture = recipe.architecture
    streams = find_head(architecture).streams
    if IDENTITY not in streams and not (dataset.has_attribute_labels and recipe.objective.attributes):
        raise InputError(
            f"fusion {architecture.fusion!r} learns from attribute labels alone, and there are none, "
            "or their weight is 0"
        )
    recipe = replace(recipe, batch_identities=min(recipe.batch_identities, len(dataset.train_identities)))
    recipe = _shortened(recipe, len(dataset.train))
    is_frozen = recipe.freezes_attribute_stream(dataset.has_attribute_labels)
    if recipe.attribute_weights or not is_frozen or streams != (IDENTITY, ATTRIBUTES):
        return recipe
    frozen = find_backbone(architecture).whole_frozen_stages(recipe.frozen_stages)
    shared = min(architecture.shared_stages, frozen)  # the attribute stream is frozen, so it shares nothing trained
    return replace(recipe, architecture=replace(architecture, shared_stages=shared))


def _log_changes(asked: Recipe, recipe: Recipe, model: TwoStreamModel) -> None:
    if recipe.epochs < asked.epochs:
        log.info("The run has %d epoch(s), since they make enough_steps, %d.", recipe.epochs, asked.enough_steps)
    if recipe.batch_identities < asked.batch_identities:
        counts = recipe.batch_identities, asked.batch_identities
        log.info("Batches hold %d identities, not %d: the data has no more.", *counts)
    if model.architecture.shared_stages < asked.architecture.shared_stages:
        counts = model.architecture.shared_stages, asked.architecture.shared_stages
        log.info("The streams share %d stages, not %d: the attribute stream keeps its own.", *counts)
    is_as_named = {"backbone", "shared_stages"}.isdisjoint(changed_settings(asked))
    if len(model.streams) > 1 and len(model.shared) == model.backbone.stage_count and not is_as_named:
        log.info("Both streams share the whole backbone. With shared_stages=0 each has its own.")
    ranks = model.fusion.describe()["ranks"]
    if ranks and tuple(ranks[::2]) != asked.architecture.ranks[::2]:
        log.info("The core is %s, since the streams give no more numbers.", " x ".join(map(str, ranks)))


def start_model(
    asked: Recipe,
    dataset: Dataset,
    parent: ParentModel | None = None,
    fingerprint: str = "",
    teacher: Teacher | None = None,
) -> tuple[Recipe, TwoStreamModel]:
    """Returns the recipe as it will run, and the model. It logs where that differs. `fingerprint` is the dataset's."""
    recipe = fit_to_data(asked, dataset)
    model = initial_model(recipe, dataset, parent, fingerprint, teacher)
    _log_changes(asked, recipe, model)
    return replace(recipe, architecture=model.architecture), model


def _people_to_score(given: Dataset, provenance: Provenance) -> Unseen:
    unseen = unseen_test_set(given, provenance)
    if unseen.left_out:
        log.warning(unseen.explain())
    return unseen


def prepare_start(given: Dataset, recipe: Recipe, run: ActiveRun, device: torch.device) -> RunStart:
    """Chooses whom to score, and makes the model on the device. Refuses a batch that cannot be trained there."""
    data = run.stored_config["data"] if run.stored_config else describe_data(given)
    parent = None
    teacher = Teacher(recipe, device) if recipe.teacher else None
    if run.checkpoint:
        model = model_for_checkpoint(run.checkpoint, recipe, given)
        unseen = _people_to_score(given, model.provenance)
    else:
        parent = ParentModel.of(recipe)
        unseen = _people_to_score(given, start_provenance(given, parent, teacher))
        recipe, model = start_model(recipe, unseen.dataset, parent, data["fingerprint"], teacher)
    conditions = training_conditions(recipe, model, unseen.dataset.has_attribute_labels)
    warn_of_ignored(changed_settings(recipe), Command.TRAIN, conditions)
    if recipe.batch_size < run.world.size:
        raise InputError(
            f"a batch of {recipe.batch_size} images cannot be shared by {run.world.size} processes; "
            "raise batch_identities"
        )
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    check_batch_fits(model, recipe, run.world)
    return RunStart(recipe, model, unseen.dataset, unseen.left_out, data, parent, teacher)


def without_copied_people(start: RunStart, training_images: ImageStore) -> RunStart:
    """Leaves out each test person with a copy of a training image: that is a training person under another name."""
    unseen = without_seen_people(start.dataset, training_images.picture_keys(), redraw=False)
    if unseen.left_out:
        log.warning(unseen.explain())
    return replace(start, dataset=unseen.dataset, left_out_people=start.left_out_people + unseen.left_out)


def log_start(start: RunStart, out: Path, world: World) -> None:
    """Logs the sizes of the data, the recipe, the device and the backend."""
    dataset = start.dataset
    log.info(
        "%s: %d training images of %d people, %d queries, %d gallery images, %d attributes.",
        dataset.name,
        len(dataset.train),
        len(dataset.train_identities),
        len(dataset.query),
        len(dataset.gallery),
        len(dataset.attributes),
    )
    where = f"{start.model.device} in {world.size} processes" if world.size > 1 else start.model.device
    backend = start.model.fusion.describe()["backend"]
    log.info("Recipe %s on %s. Fusion backend: %s. Writing to %s.", start.recipe.name, where, backend, out)
