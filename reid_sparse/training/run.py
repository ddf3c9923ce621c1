"""One run, from a dataset and a recipe to a saved and scored model."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from reid_sparse.data import Dataset
from reid_sparse.data.checks import check
from reid_sparse.data.image_store import ImageStore, check_files
from reid_sparse.data.mixture import named_apart
from reid_sparse.devices import pick_device
from reid_sparse.errors import InputError
from reid_sparse.evaluation import Evaluation, describe, read_images, read_test_images, unseen_test_set
from reid_sparse.files import write_json
from reid_sparse.model import TwoStreamModel, load_model
from reid_sparse.processes import World
from reid_sparse.setting import Command
from reid_sparse.training import resuming
from reid_sparse.training.config import Config
from reid_sparse.training.engine.memory import explaining_lack_of_memory
from reid_sparse.training.finish import finish_model, search_records
from reid_sparse.training.recipe.recipes import Recipe
from reid_sparse.training.run_files import CHECKPOINT, METRICS
from reid_sparse.training.run_folder import ActiveRun
from reid_sparse.training.side_scores import OtherSet, start_scores, validation_set
from reid_sparse.training.start import RunStart, fit_to_data, log_start, prepare_start, without_copied_people
from reid_sparse.training.tasks.distillation import DistillationTask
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


def _resumed(run: ActiveRun, given: Dataset, recipe: Recipe, loss_names: list[str]) -> tuple[Dataset, Recipe]:
    """Returns the data and the recipe as the stored run had them. Refuses other data, settings or names of losses."""
    if run.stored_config is None:
        return given, recipe
    dataset, data = resuming.dataset_as_stored(run.stored_config, given)
    recipe = resuming.with_stored_architecture(run.stored_config, fit_to_data(recipe, dataset))
    teacher_hash = run.stored_config.get("teacher_model")  # compared once the teacher is loaded, if it is needed
    run.check_unchanged(run.make_config(recipe, data, losses=loss_names, teacher_model=teacher_hash))
    return dataset, recipe


def _finished_run(
    run: ActiveRun, dataset: Dataset, tests: Sequence[Dataset], recipe: Recipe, device: torch.device
) -> Run:
    """Loads a finished run. Nothing is written but a metrics.json that is missing."""
    model = load_model(run.folder.model_file).to(device)
    alone = World()

    @cache
    def evaluate() -> Evaluation | None:
        provenance = model.provenance
        if not (recipe.parent_file or recipe.teacher):  # then it has seen nothing but `dataset.train`
            provenance = replace(provenance, has_unrecorded_pictures=False)
        unseen = unseen_test_set(dataset, provenance).dataset
        return Evaluation(model, unseen, read_test_images(unseen, model, alone), alone) if unseen.test else None

    def read_metrics() -> dict[str, Any]:
        path = run.folder.path / METRICS
        if not path.exists():
            metrics = _metrics(model, dataset, evaluate(), recipe)
            metrics["other_sets"] = [OtherSet.read(test, model, model.provenance, alone).metrics() for test in tests]
            write_json(path, metrics | resuming.progress_in_checkpoint(run.folder.path / CHECKPOINT))
        return run.stored_metrics()

    assert run.stored_config is not None
    return Run(model, run.world.on_main(read_metrics), run.stored_config, evaluate)


def _check_data(dataset: Dataset, tests: Sequence[Dataset]) -> None:
    check(dataset)
    for test in tests:
        check(test, training=False)


def _make_task(
    start: RunStart,
    world: World,
    data: TrainingSet,
    losses: Mapping[str, Loss] | None,
    validation: tuple[Dataset, ImageStore] | None,
) -> IdentityTask:
    if start.teacher is None:
        return IdentityTask(start.model, start.recipe, world, data, losses, validation)
    teacher_images = read_images([sample.path for sample in start.dataset.train], start.teacher.image_size, world)
    return DistillationTask(start.model, start.recipe, world, data, start.teacher, teacher_images, losses, validation)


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
    run = ActiveRun(Command.TRAIN, recipe, out, resume, overwrite, source)
    world = run.world
    torch_device = pick_device(device)
    loss_names = list(losses or ())
    _, *tests = named_apart([dataset, *tests])
    world.on_all(lambda: check_files([*dataset.paths, *(sample.path for test in tests for sample in test.test)]))
    dataset, recipe = world.on_all(lambda: _resumed(run, dataset, recipe, loss_names))
    if run.is_finished:
        return _finished_run(run, dataset, tests, recipe, torch_device)

    world.on_all(lambda: _check_data(dataset, tests))
    start = world.on_all(lambda: prepare_start(dataset, recipe, run, torch_device))
    if world.on_main(lambda: start.data) != start.data:
        raise InputError(f"process {world.rank} finds other data than the first process")
    recipe = start.recipe
    model = start.model
    teacher_record = {"teacher_model": start.teacher.hash} if start.teacher else {}
    config = run.make_config(recipe, start.data, losses=loss_names, **teacher_record)
    if start.teacher and run.checkpoint:
        run.check_unchanged(config)
    log_start(start, run.folder.path, world)

    images = read_images([sample.path for sample in start.dataset.train], recipe.architecture.image_size, world)
    final_provenance = model.provenance.with_pictures(images.picture_keys())
    start = without_copied_people(start, images)
    test_images = read_test_images(start.dataset, model, world)
    other_sets = [OtherSet.read(test, model, final_provenance, world) for test in tests]
    validation = validation_set(start, test_images, final_provenance, world)
    checkpoint = run.checkpoint
    scores_before = checkpoint.header["start"]["scores"] if checkpoint else start_scores(start, test_images, world)

    training_set = TrainingSet.of(start.dataset, images)
    task = _make_task(start, world, training_set, losses, validation)
    with run.training(task, config):
        with explaining_lack_of_memory(recipe):
            run.fit(scores_before)
        cohort = finish_model(model, recipe, training_set, world)
        model.provenance = model.provenance.with_pictures(images.picture_keys())

        if start.dataset.test or other_sets:
            log.info("Scoring.")
        evaluation = Evaluation(model, start.dataset, test_images, world, streams) if start.dataset.test else None
        scores = _metrics(model, start.dataset, evaluation, recipe) | scores_before
        scores["other_sets"] = [other.metrics() for other in other_sets]
        scores["left_out_people"] = start.left_out_people
        metrics = run.finish(scores, records={"data": start.data, **search_records(evaluation, cohort)})
    return Run(model, metrics, config, lambda: evaluation)
