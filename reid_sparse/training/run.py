"""One run, from a dataset and a recipe to a saved and scored model."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import torch

from reid_sparse.data import Dataset
from reid_sparse.data.earlier import with_test_cameras
from reid_sparse.data.store import ImageStore, check_files
from reid_sparse.devices import pick_device
from reid_sparse.errors import InputError
from reid_sparse.files import write_json
from reid_sparse.model import TwoStreamModel, load_model, save_model
from reid_sparse.ops import describe_choice
from reid_sparse.training import folder, held_out
from reid_sparse.training.batches import TrainingSet
from reid_sparse.training.board import board
from reid_sparse.training.checkpoint import CHECKPOINT_FORMAT, restore_checkpoint, save_checkpoint
from reid_sparse.training.finish import finish_model, search_records
from reid_sparse.training.loop import Trainer
from reid_sparse.training.memory import explaining_lack_of_memory
from reid_sparse.training.plan import Plan, log_start, make_plan, place_model, without_copied_people
from reid_sparse.training.recipes import Recipe
from reid_sparse.training.resuming import StoredRun
from reid_sparse.training.scoring import Evaluation, describe, read_images
from reid_sparse.training.world import World

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    model: TwoStreamModel
    metrics: dict[str, Any]  # as in metrics.json
    config: dict[str, Any]  # as in config.json
    evaluate: Callable[[], Evaluation | None] = field(repr=False)

    @property
    def evaluation(self) -> Evaluation | None:
        """The embedded test set, or None if there is none. For a run that was finished before, it is made on demand."""
        return self.evaluate()


def _test_paths(dataset: Dataset) -> list[Path]:
    return [sample.path for sample in dataset.test]


def _evaluation(model: TwoStreamModel, dataset: Dataset, world: World) -> Evaluation | None:
    if not dataset.test:
        return None
    return Evaluation(model, dataset, read_images(_test_paths(dataset), model.architecture.image_size, world), world)


def _start_scores(plan: Plan, test_images: ImageStore, world: World) -> dict[str, Any]:
    """What the result is set beside: the model that is fine-tuned; or on generated data, the untrained one."""
    if plan.dataset.test and plan.recipe.finetune:
        start = load_model(plan.recipe.finetune).to(plan.model.device)
        if start.architecture.image_size != plan.model.architecture.image_size:
            test_images = read_images(_test_paths(plan.dataset), start.architecture.image_size, world)
        return {"before": Evaluation(start, plan.dataset, test_images, world).metrics()}
    if plan.dataset.test and plan.dataset.synthetic:
        return {"untrained_mAP": Evaluation(plan.model, plan.dataset, test_images, world).two_part.mAP}
    return {}


def _metrics(
    model: TwoStreamModel, dataset: Dataset, evaluation: Evaluation | None, recipe: Recipe, progress: dict[str, Any]
) -> dict[str, Any]:
    metrics = evaluation.metrics() if evaluation else describe(model, dataset)
    metrics["recipe"] = recipe.name
    metrics["backend"] = describe_choice("auto", model.device) if model.fusion else "none"
    metrics["sparsity_source"] = "steered" if model.fusion and recipe.sparsity is not None else "learned"
    return metrics | progress


def _finished_run(stored: StoredRun, dataset: Dataset, recipe: Recipe, device: torch.device, world: World) -> Run:
    """Nothing is written but a metrics.json that is missing."""
    log.info("The run in %s is finished, and stays as it is.", stored.out)
    model = load_model(stored.out / folder.MODEL).to(device)

    @cache
    def evaluate() -> Evaluation | None:
        given = with_test_cameras(dataset) if stored.is_earlier else dataset
        provenance = held_out.completed(model.provenance, given)
        return _evaluation(model, held_out.unseen_part(given, provenance).dataset, World())

    def read_metrics() -> dict[str, Any]:
        path = stored.out / folder.METRICS
        if not path.exists():
            progress: dict[str, Any] = {"history": []}
            if (stored.out / folder.CHECKPOINT).exists():
                _, header = CHECKPOINT_FORMAT.read(stored.out / folder.CHECKPOINT)
                progress = header["start"]["scores"] | {key: header[key] for key in ("seconds", "history")}
            write_json(path, _metrics(model, dataset, evaluate(), recipe, progress))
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
) -> Run:
    """Trains, scores, and writes the config, checkpoints, the model and the metrics to `out`.

    Every check, the reading of every image included, comes before anything in `out` is touched. With `resume`, a run
    that is finished is only returned. `source` is kept in the config as a record of where the dataset came from. With
    `streams`, f and g are scored too. Where a process group has been set up, all its processes call this together.
    """
    if resume and overwrite:
        raise InputError("resume goes on with a run, and overwrite replaces it; choose one")
    started = time.monotonic()
    out = Path(out)
    where = pick_device(device)
    world = World.current()
    world.by_leader(lambda: folder.check_free(out, overwrite or resume))
    world.together(lambda: check_files(dataset.paths))
    stored = world.by_leader(lambda: StoredRun.read(out)) if resume else None
    if stored:
        dataset = stored.own_dataset(dataset)
        recipe = world.together(lambda: stored.own_recipe(recipe, dataset))
        if stored.is_finished:
            return _finished_run(stored, dataset, recipe, where, world)
    plan = world.together(lambda: make_plan(dataset, recipe, out, stored))
    world.together(lambda: place_model(plan, where, world))
    if world.by_leader(lambda: plan.data) != plan.data:
        raise InputError(f"process {world.rank} finds other data than the first process")
    recipe = plan.recipe
    model = plan.model
    source = source or (stored.config["source"] if stored else {})
    config = json.loads(json.dumps({"recipe": asdict(recipe), "data": plan.data, "source": source}))

    log_start(plan, out, world)
    images = read_images([sample.path for sample in plan.dataset.train], recipe.architecture.image_size, world)
    plan = without_copied_people(plan, images)
    test_images = read_images(_test_paths(plan.dataset), recipe.architecture.image_size, world)
    training_set = TrainingSet.of(plan.dataset, images)
    checkpoint = stored and stored.checkpoint
    start_scores = checkpoint[1]["start"]["scores"] if checkpoint else _start_scores(plan, test_images, world)
    trainer = Trainer(model, training_set, recipe, world)
    if checkpoint:
        restore_checkpoint(out / folder.CHECKPOINT, trainer, *checkpoint)
        started -= checkpoint[1]["seconds"]
        log.info("Resuming after step %d of %d.", trainer.steps, trainer.total_steps)
        checkpoint[0].clear()

    def save() -> None:
        seconds = time.monotonic() - started
        world.by_leader(lambda: save_checkpoint(out / folder.CHECKPOINT, trainer, config, seconds, start_scores))

    with ExitStack() as stack:
        world.by_leader(lambda: stack.enter_context(folder.claimed(out, config, resume, overwrite)))
        with (
            explaining_lack_of_memory(recipe),
            board(out / folder.BOARD if world.leads else None, trainer.steps) as logged,
        ):
            trainer.fit(save, logged)
        cohort = finish_model(model, recipe, training_set, world)
        model.provenance = model.provenance.with_pictures(images.picture_keys())
        evaluation = None
        if plan.dataset.test:
            log.info("Scoring.")
            evaluation = Evaluation(model, plan.dataset, test_images, world, streams)
        records = {"recipe": recipe.shareable(), "data": plan.data, **search_records(evaluation, cohort)}
        progress = start_scores | {"left_out_people": plan.left_out, "history": trainer.history}
        metrics = _metrics(model, plan.dataset, evaluation, recipe, progress)
        metrics["seconds"] = time.monotonic() - started
        world.by_leader(lambda: save_model(model, out / folder.MODEL, **records))
        world.by_leader(lambda: write_json(out / folder.METRICS, metrics))
    return Run(model, metrics, config, lambda: evaluation)
