"""All that is decided and checked before the first step of a run."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from reid_sparse.data import Dataset
from reid_sparse.data.checks import check
from reid_sparse.data.store import ImageStore
from reid_sparse.data.unseen import Unseen, without_seen_people
from reid_sparse.errors import InputError
from reid_sparse.evaluation import unseen_test_set
from reid_sparse.model import Provenance, TwoStreamModel
from reid_sparse.processes import World
from reid_sparse.training import run_files
from reid_sparse.training.config import describe_data
from reid_sparse.training.engine.memory import check_batch_fits
from reid_sparse.training.initialization import Source, start_model
from reid_sparse.training.recipe.recipes import Recipe
from reid_sparse.training.recipe.scope import unused_settings
from reid_sparse.training.resuming import StoredRun

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """A run that has passed the checks that need no training image to be decoded."""

    recipe: Recipe
    model: TwoStreamModel  # at its start, with the provenance that it had then
    dataset: Dataset  # without the test people that it had seen
    left_out: int  # how many those are
    data: dict[str, Any]  # describes the dataset as it was given
    source: Source | None  # None for a run that goes on from a checkpoint, too


def _refuse_start_as_result(recipe: Recipe, out: Path) -> None:
    for name in filter(None, (recipe.finetune, recipe.attribute_weights, recipe.weights)):
        if Path(name).resolve() == (out / run_files.MODEL).resolve():
            raise InputError(f"{name} is this run's start, so it cannot be its result too; name another --out")


def _people_to_score(given: Dataset, provenance: Provenance) -> Unseen:
    unseen = unseen_test_set(given, provenance)
    if unseen.left_out:
        log.warning(unseen.explain())
    return unseen


def make_plan(given: Dataset, recipe: Recipe, out: Path, stored: StoredRun | None, tests: Sequence[Dataset]) -> Plan:
    """Checks the data, chooses whom to score, and makes the model. `stored` is the run that is resumed, if any."""
    _refuse_start_as_result(recipe, out)
    check(given)
    for test in tests:
        check(test, training=False)
    data = stored.config["data"] if stored else describe_data(given)
    source = None
    if stored and stored.checkpoint:
        model = stored.empty_model(recipe, given)
        unseen = _people_to_score(given, model.provenance)
    else:
        source = Source.of(recipe)
        provenance = source.provenance if source else Provenance()
        unseen = _people_to_score(given, provenance)
        recipe, model = start_model(recipe, unseen.dataset, source, data["fingerprint"])
        model.provenance = provenance
    for note in unused_settings(recipe, unseen.dataset, model):
        log.warning(note)
    return Plan(recipe, model, unseen.dataset, unseen.left_out, data, source)


def place_model(plan: Plan, device: torch.device, world: World) -> None:
    """Moves the model to the device, and refuses a batch that cannot be trained there."""
    images = plan.recipe.batch_identities * plan.recipe.batch_images
    if images < world.size:
        raise InputError(
            f"a batch of {images} images cannot be shared by {world.size} processes; raise batch_identities"
        )
    plan.model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    check_batch_fits(plan.model, plan.recipe, world)


def without_copied_people(plan: Plan, training_images: ImageStore) -> Plan:
    """A test person with a copy of a training picture is a training person under another name."""
    unseen = without_seen_people(plan.dataset, training_images.picture_keys(), redraw=False)
    if unseen.left_out:
        log.warning(unseen.explain())
    return replace(plan, dataset=unseen.dataset, left_out=plan.left_out + unseen.left_out)


def log_start(plan: Plan, out: Path, world: World) -> None:
    dataset = plan.dataset
    log.info(
        "%s: %d training images of %d people, %d queries, %d gallery images, %d attributes.",
        dataset.name,
        len(dataset.train),
        len(dataset.train_identities),
        len(dataset.query),
        len(dataset.gallery),
        len(dataset.attributes),
    )
    where = f"{plan.model.device} in {world.size} processes" if world.size > 1 else plan.model.device
    backend = plan.model.fusion.describe()["backend"]
    log.info("Recipe %s on %s. Fusion backend: %s. Writing to %s.", plan.recipe.name, where, backend, out)
