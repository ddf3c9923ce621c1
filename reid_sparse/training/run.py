"""One run, from a dataset and a recipe to a saved and scored model."""

import json
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from reid_sparse.data import Dataset
from reid_sparse.data.mixture import named_apart
from reid_sparse.data.store import check_files
from reid_sparse.devices import pick_device
from reid_sparse.errors import InputError
from reid_sparse.evaluation import Evaluation, describe, read_images, read_test_images, unseen_test_set
from reid_sparse.files import write_json
from reid_sparse.model import TwoStreamModel, load_model, save_model
from reid_sparse.processes import World
from reid_sparse.training import run_files
from reid_sparse.training.config import Config, make_config
from reid_sparse.training.engine.checkpoint import Checkpoint
from reid_sparse.training.engine.memory import explaining_lack_of_memory
from reid_sparse.training.finish import finish_model, search_records
from reid_sparse.training.fitting import Fitting
from reid_sparse.training.recipe.recipes import Recipe
from reid_sparse.training.resuming import StoredRun
from reid_sparse.training.side_scores import OtherSet, start_scores, validation_set
from reid_sparse.training.start import log_start, make_plan, place_model, without_copied_people
from reid_sparse.training.tasks.identities import IdentityTask, Loss, TrainingSet

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """What `train` returns: the trained model, and what metrics.json and config.json hold."""

    model: TwoStreamModel
    metrics: dict[str, Any]
    config: Config
    evaluate: Callable[[], Evaluation | None] = field(repr=False)

    @property
    def evaluation(self) -> Evaluation | None:
        """The embedded test set, or None if there is none. For a run that was finished before, it is made on demand."""
        return self.evaluate()


def _metrics(model: TwoStreamModel, dataset: Dataset, evaluation: Evaluation | None, recipe: Recipe) -> dict[str, Any]:
    metrics = evaluation.metrics() if evaluation else describe(model, dataset)
    metrics["recipe"] = recipe.name
    metrics["sparsity_source"] = "steered" if metrics["sparsity"] and recipe.sparsity is not None else "learned"
    return metrics


def _progress_in_checkpoint(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {"history": []}
    header = Checkpoint.read(path).header
    return header["start"]["scores"] | {"seconds": header["seconds"], "history": header["history"]}


def _finished_run(
    stored: StoredRun, dataset: Dataset, tests: Sequence[Dataset], recipe: Recipe, device: torch.device, world: World
) -> Run:
    """Nothing is written but a metrics.json that is missing."""
    log.info("The run in %s is finished, and stays as it is.", stored.out)
    model = load_model(stored.out / run_files.MODEL).to(device)
    alone = World()

    @cache
    def evaluate() -> Evaluation | None:
        provenance = model.provenance
        if not (recipe.finetune or recipe.attribute_weights):  # then it has seen nothing but `dataset.train`
            provenance = replace(provenance, has_unrecorded_pictures=False)
        unseen = unseen_test_set(dataset, provenance).dataset
        return Evaluation(model, unseen, read_test_images(unseen, model, alone), alone) if unseen.test else None

    def read_metrics() -> dict[str, Any]:
        path = stored.out / run_files.METRICS
        if not path.exists():
            metrics = _metrics(model, dataset, evaluate(), recipe)
            metrics["other_sets"] = [OtherSet.read(test, model, model.provenance, alone).metrics() for test in tests]
            write_json(path, metrics | _progress_in_checkpoint(stored.out / run_files.CHECKPOINT))
        return json.loads(path.read_bytes())

    return Run(model, world.by_leader(read_metrics), stored.config, evaluate)


def train(
    dataset: Dataset,
    recipe: Recipe,
    out: str | Path,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    source: dict[str, Any] | None = None,
    streams: bool = False,
    tests: Sequence[Dataset] = (),
    losses: Mapping[str, Loss] | None = None,
) -> Run:
    """Trains, scores, and writes the config, checkpoints, the model and the metrics to `out`.

    Every check, the reading of every image included, comes before anything in `out` is touched. Where a process group
    has been set up, all its processes call this together.

    Args:
        resume: go on with the run in `out`. One that is finished is only returned.
        overwrite: replace the run in `out`, once the new one has its model.
        source: a record of where the dataset came from, which is kept in the config.
        streams: score f and g too.
        tests: other datasets, whose test sets are scored too.
        losses: terms to add to the loss, by name. Each takes the model's `Outputs` and the batch's people as numbers,
            and returns one number. A module's parameters are trained too.
    """
    if resume and overwrite:
        raise InputError("resume goes on with a run, and overwrite replaces it; choose one")
    started = time.monotonic()
    out = Path(out)
    own_device = pick_device(device)
    world = World.current()
    loss_names = list(losses or ())
    tests = named_apart([dataset, *tests])[1:]
    world.by_leader(lambda: run_files.check_free(out, may_hold_a_run=overwrite or resume))
    world.together(lambda: check_files([*dataset.paths, *(sample.path for test in tests for sample in test.test)]))
    stored = world.by_leader(lambda: StoredRun.read(run_files.last_started(out))) if resume else None
    if stored:
        dataset, recipe = world.together(lambda: stored.as_it_ran(dataset, recipe, loss_names))
        if stored.is_finished:
            return _finished_run(stored, dataset, tests, recipe, own_device, world)
        source = source or stored.config["source"]

    plan = world.together(lambda: make_plan(dataset, recipe, out, stored, tests))
    world.together(lambda: place_model(plan, own_device, world))
    if world.by_leader(lambda: plan.data) != plan.data:
        raise InputError(f"process {world.rank} finds other data than the first process")
    recipe = plan.recipe
    model = plan.model
    config = make_config(recipe, plan.data, source=source or {}, losses=loss_names)
    log_start(plan, out, world)

    images = read_images([sample.path for sample in plan.dataset.train], recipe.architecture.image_size, world)
    final_provenance = model.provenance.with_pictures(images.picture_keys())
    plan = without_copied_people(plan, images)
    test_images = read_test_images(plan.dataset, model, world)
    other_sets = [OtherSet.read(test, model, final_provenance, world) for test in tests]
    validation = validation_set(plan, test_images, final_provenance, world)

    checkpoint = stored.checkpoint if stored else None
    scores_before = checkpoint.header["start"]["scores"] if checkpoint else start_scores(plan, test_images, world)
    training_set = TrainingSet.of(plan.dataset, images)
    task = IdentityTask(model, recipe, world, training_set, losses, validation)
    fitting = Fitting(task, config, started, checkpoint, scores_before)
    with run_files.claimed(out, config, world, resume, overwrite) as work:
        with explaining_lack_of_memory(recipe):
            fitting.run(work)
        cohort = finish_model(model, recipe, training_set, world)
        model.provenance = model.provenance.with_pictures(images.picture_keys())

        if plan.dataset.test or other_sets:
            log.info("Scoring.")
        evaluation = Evaluation(model, plan.dataset, test_images, world, streams) if plan.dataset.test else None
        metrics = _metrics(model, plan.dataset, evaluation, recipe) | scores_before
        metrics["other_sets"] = [other.metrics() for other in other_sets]
        metrics["left_out_people"] = plan.left_out
        metrics["history"] = fitting.trainer.history
        records = {"recipe": recipe.shareable(), "data": plan.data, **search_records(evaluation, cohort)}
        metrics["seconds"] = fitting.seconds
        world.by_leader(lambda: save_model(model, work / run_files.MODEL, **records))
        world.by_leader(lambda: write_json(work / run_files.METRICS, metrics))
    return Run(model, metrics, config, lambda: evaluation)
